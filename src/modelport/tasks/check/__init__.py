"""`check` finds everything that is wrong with a model, at once."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from modelport.data.randomness import randomness
from modelport.errors import ModelportError
from modelport.formats.package import ReadOptions, as_tags
from modelport.formats.table import format_of, known_names, read_package
from modelport.limits import Limits
from modelport.loaded import LoadedModel
from modelport.model import ModelSource
from modelport.runtime.options import EngineOptions
from modelport.storage import open_source
from modelport.storage.names import is_url, without_secrets
from modelport.tasks.check.contents import check_weights
from modelport.tasks.check.report import Findings, Report
from modelport.tasks.check.structure import check_edges, check_ops
from modelport.tasks.check.trial import try_signature

__all__ = ["Report", "check"]


def check(
    source: ModelSource,
    *,
    weights: Any = None,
    tags: str | Collection[str] | None = None,
    ops: Mapping[str, Callable[..., Any]] | None = None,
    layers: Mapping[str, Callable[..., Any]] | None = None,
    threads: int | None = None,
    providers: Sequence[Any] | None = None,
    headers: Mapping[str, str] | None = None,
    fetch: Callable[[str], bytes] | None = None,
    progress: Callable[[float], None] | None = None,
    limits: Limits | Mapping[str, int] | None = None,
    run: bool = True,
    timeout: float | None = 30.0,
) -> Report:
    """Read all of a model and report its faults, however bad they are, in place of raising the first.

    The keywords are those of `load`. With `run`, each signature is tried once, for at most `timeout` seconds.
    """
    bounds = Limits.of(limits)
    engine_options = EngineOptions.checked(ops=ops, threads=threads, providers=providers, limits=bounds)
    named = os.fsdecode(source) if isinstance(source, str | os.PathLike) else "the model"
    findings = Findings(without_secrets(named) if is_url(named) else named)
    try:
        opened = open_source(
            source, known_names(), weights=weights, headers=headers, fetch=fetch, progress=progress, limits=bounds
        )
        options = ReadOptions(limits=bounds, tags=as_tags(tags), layers=layers or {}, on_damage=findings.caught)
        package = read_package(opened, options)
    except ModelportError as error:
        findings.caught(error)
        return findings.report()
    findings.extend(package.warnings)
    check_weights(package, findings)
    is_sound = not findings.has_errors  # What the format's own checks find does not keep the model from running.
    try:
        findings.extend(format_of(package).check(opened, package))
    except ModelportError as error:
        findings.caught(error)
    opened.progress.finish()
    tried = []
    if package.graph is not None:
        is_whole = check_edges(package.graph, findings) and is_sound
        if is_whole and not any(signature.outputs for signature in package.signatures.values()):
            remedy = "Export it with a signature, or name tensors with `run --output`."
            findings.error("signatures", "there is none with an output, so nothing was found to run", remedy)
        runnable = check_ops(package, engine_options.ops, findings)
        findings.extend(filter(None, (randomness(package, name, bounds) for name in runnable)))
        if run and is_whole:
            model = LoadedModel(package, engine_options)
            tried = [name for name in runnable if try_signature(model, name, timeout, findings)]
    return findings.report(package.format, tried)
