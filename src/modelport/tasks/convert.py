"""Writes a model in another format, and checks the result against the source before it appears."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from modelport.data.comparison import TOLERANCE, Difference, difference
from modelport.data.inputs import as_input, dequantized
from modelport.data.randomness import randomness
from modelport.errors import ModelportError, UnsupportedError, listing
from modelport.formats.base import Format
from modelport.formats.bookkeeping import without_bookkeeping
from modelport.formats.package import Package, ReadOptions
from modelport.formats.table import choose_format, read_package
from modelport.formats.writing import export, require_loadable
from modelport.graph.quantization import rounds_activations
from modelport.graph.signatures import choose_signature
from modelport.graph.weights import WeightArrays
from modelport.limits import Limits
from modelport.loaded import LoadedModel
from modelport.model import load, unwrap
from modelport.storage import open_source
from modelport.tasks.diff.models import trace
from modelport.tasks.diff.outputs import (
    SEEDED,
    Arrays,
    Measurement,
    given_text,
    measure,
    named_differences,
    seeded_inputs,
)
from modelport.tasks.diff.pairing import Pairing

_REAL_INPUTS = "Give real inputs with --input, or skip the check with --no-verify."


@dataclass
class ConversionReport:
    """What a conversion wrote, and how far the copy is from its source."""

    written_bytes: int = 0
    differences: list[Difference] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    runtime: str | None = None
    """What ran the copy, if anything did."""
    measured_on: str = ""
    top1_agreement: float | None = None
    is_quantized: bool = False
    """Whether the copy's weights are rounded, or both models' activations. Differences are then only reported."""


def convert(
    model: LoadedModel,
    target: Path,
    format_name: str,
    *,
    signature: str | None,
    input_shapes: Mapping[str, Sequence[int | None]],
    overwrite: bool,
    options: Mapping[str, Any],
    verify: bool,
    inputs: Iterable[Arrays] | None,
) -> ConversionReport:
    """Write `model` to `target`. With `verify`, a copy that differs from its source is discarded."""
    format, graph = choose_format(target, format_name), model.package.graph
    rounds = graph is not None and format.holds != "weights" and rounds_activations(graph)
    report = ConversionReport(is_quantized=bool(options.get("quantize")) or rounds)

    def examine(package: Package, path: Path) -> None:
        report.written_bytes = sum(file.stat().st_size for file in path.parent.rglob("*") if file.is_file())
        report.notes += _notes(package, path, format, model.options.limits)
        if not verify:
            require_loadable(path, format, model.options.limits)
            return
        if format.holds != "weights":
            _compare_runs(LoadedModel(package, model.options), path, format, options, inputs, report)
        else:
            report.differences += _compare_weights(package, path, format, model.options.limits)
            _require_agreement(report, lambda: "")

    export(
        model.current_package(),
        target,
        format.name,
        signature,
        input_shapes,
        overwrite,
        options,
        model.options,
        examine,
    )
    return report


def _notes(package: Package, path: Path, format: Format, limits: Limits) -> Iterator[str]:
    """Notes on what the source holds and the target has no place for, and on random outputs."""
    if format.holds == "one signature" and len(package.signatures) > 1:
        others = package.signatures.keys() - {choose_signature(package.signatures, None)}
        yield f"left out, because {format.name} holds one signature (see --signature): {listing(sorted(others))}"
    for name in package.signatures if format.holds != "weights" else ():
        if found := randomness(package, name, limits):
            yield f"{found.place}: {found.message}. {found.remedy}"
    yield from format.conversion_notes(package, path, limits)


def _compare_weights(package: Package, path: Path, format: Format, limits: Limits) -> Iterator[Difference]:
    written = format.read_back(package, path)
    if written is None:
        options = ReadOptions(limits=limits, weights_only=True)
        written = WeightArrays(read_package(open_source(path, limits=limits), options).weights)
    for name, weight in without_bookkeeping(package.weights).items():
        try:
            expected = weight.read()
        except UnsupportedError:  # No array can hold it, so it was copied as bytes under their checksum.
            continue
        yield difference(name, expected, written.get(name), 0)


def _compare_runs(
    source: LoadedModel,
    path: Path,
    format: Format,
    options: Mapping[str, Any],
    given: Iterable[Arrays] | None,
    report: ConversionReport,
) -> None:
    only_one = given is not None or format.holds == "one signature"
    runtime = format.target_runtime(source.package, path, options)
    report.runtime = runtime.name if runtime else "modelport"
    open_copy = cache(lambda: LoadedModel(unwrap(load(path, limits=source.options.limits)).package, source.options))

    def run_copy(name: str, inputs: Arrays) -> Arrays:
        signature = source.signatures[name]
        if runtime:
            feeds = {key: as_input(key, spec, inputs[key]) for key, spec in signature.inputs.items() if key in inputs}
            results = runtime.run(name, feeds)
        else:
            (copy := open_copy()).reset()
            results = copy.run(inputs, name if name in copy.signatures else None, list(signature.outputs))
        return dequantized(
            {key: results[key] for key in signature.outputs}, source.package.preparation.with_scales(signature.outputs)
        )

    same_classes = []
    for name in [choose_signature(source.signatures, None)] if only_one else source.signatures:
        if not source.signatures[name].outputs:
            continue
        found = measure(source, name, _runs(source, name, given), partial(run_copy, name), TOLERANCE)
        prefix = "" if only_one or len(source.signatures) == 1 else f"{name}/"
        report.differences += named_differences(found, prefix)
        report.notes += (f"{prefix + key!r} is random, so its values were not compared" for key in sorted(found.random))
        report.measured_on = SEEDED if given is None else given_text(found)
        same_classes += found.same_classes
        _require_agreement(report, partial(_where_they_part, source, open_copy, name, found))
    report.top1_agreement = sum(same_classes) / len(same_classes) if same_classes else None


def _runs(source: LoadedModel, name: str, given: Iterable[Arrays] | None) -> Iterable[Arrays]:
    try:
        return [seeded_inputs(source, name, source.signatures[name], _REAL_INPUTS)] if given is None else given
    except UnsupportedError as error:
        remedy = f"{error.remedy} The result cannot be verified; --no-verify writes it anyway."
        raise UnsupportedError(error.cause, place=error.place, remedy=remedy.lstrip()) from None


def _require_agreement(report: ConversionReport, locate: Callable[[], str]) -> None:
    for found in report.differences:
        # Quantization is meant to change numbers, but not shapes, nor numbers into NaN.
        if not (found.agrees or (found.is_measurable and report.is_quantized)):
            raise ModelportError(
                f"the written model differs from its source, so it was discarded: {found.name!r} is off by "
                f"{found.largest:.3g}, and {found.allowed:.3g} is allowed{locate()}",
                place=repr(found.name),
                remedy=f"Sample inputs can cause this in a model that ranks or thresholds. {_REAL_INPUTS}",
            )


def _where_they_part(source: LoadedModel, open_copy: Callable[[], LoadedModel], name: str, found: Measurement) -> str:
    with suppress(ModelportError):  # The mismatch is the error to report.
        copy = open_copy().opened()
        names = name, choose_signature(copy.signatures, name if name in copy.signatures else None)
        pairing = Pairing(source.signatures[name], copy.signatures[names[1]])
        if first := trace(source.opened(), copy, names, pairing, found, TOLERANCE)[1]:
            return f". They part at {first.name!r} ({first.op})"
    return ""
