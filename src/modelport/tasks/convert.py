"""Writes a model in another format, and checks the result against the source before it appears."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from modelport.data.comparison import Difference, compare, difference
from modelport.data.inputs import as_input, dequantized
from modelport.data.randomness import randomness
from modelport.data.samples import candidate_inputs
from modelport.errors import InputError, LimitError, ModelportError, UnsupportedError, listing
from modelport.formats.base import Format
from modelport.formats.bookkeeping import without_bookkeeping
from modelport.formats.package import Package, ReadOptions
from modelport.formats.table import choose_format, read_package
from modelport.formats.writing import export
from modelport.graph.dtypes import Array
from modelport.graph.quantization import rounds_activations
from modelport.graph.signatures import choose_signature
from modelport.graph.weights import WeightArrays
from modelport.limits import Limits
from modelport.loaded import LoadedModel
from modelport.model import load, unwrap
from modelport.storage import open_source
from modelport.tasks.trial import trial_run

_REAL_INPUTS = "Give real inputs with --input, or skip the check with --no-verify."

Arrays = Mapping[str, Array]


@dataclass
class ConversionReport:
    """What a conversion wrote, and how far the copy is from its source."""

    written_bytes: int = 0
    differences: list[Difference] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    runtime: str | None = None
    """What ran the copy, if anything did."""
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
    inputs: Arrays | None,
) -> ConversionReport:
    """Write `model` to `target`. With `verify`, a copy that differs from its source is discarded."""
    format, graph = choose_format(target, format_name), model.package.graph
    rounds = graph is not None and format.holds != "weights" and rounds_activations(graph)
    report = ConversionReport(is_quantized=bool(options.get("quantize")) or rounds)

    def measure(package: Package, path: Path) -> None:
        report.written_bytes = sum(file.stat().st_size for file in path.parent.rglob("*") if file.is_file())
        report.notes += _notes(package, path, format, model.options.limits)
        if not verify:
            return
        if format.holds != "weights":
            _compare_runs(LoadedModel(package, model.options), path, format, options, inputs, report)
        else:
            report.differences += _compare_weights(package, path, format, model.options.limits)
        for found in report.differences:
            # Quantization is meant to change numbers, but not shapes, nor numbers into NaN.
            if not (found.agrees or (found.is_measurable and report.is_quantized)):
                raise ModelportError(
                    f"the written model differs from its source, so it was discarded: {found.name!r} is off by "
                    f"{found.largest:.3g}, and {found.allowed:.3g} is allowed",
                    place=repr(found.name),
                    remedy=f"Sample inputs can cause this in a model that ranks or thresholds. {_REAL_INPUTS}",
                )

    export(
        model.current_package(),
        target,
        format.name,
        signature,
        input_shapes,
        overwrite,
        options,
        model.options,
        measure,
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
    given: Arrays | None,
    report: ConversionReport,
) -> None:
    only_one = given is not None or format.holds == "one signature"
    for name in [choose_signature(source.signatures, None)] if only_one else source.signatures:
        if not source.signatures[name].outputs:
            continue
        inputs, expected = _first_run(source, name, given)
        specs = source.signatures[name].inputs
        feeds = {key: as_input(key, spec, inputs[key]) for key, spec in specs.items() if key in inputs}
        runtime = format.target_runtime(source.package, path, options)
        report.runtime = runtime.name if runtime else "modelport"
        results = runtime.run(name, feeds) if runtime else _run_copy(source, path, name, inputs)
        prefix = "" if only_one or len(source.signatures) == 1 else f"{name}/"
        outputs = source.signatures[name].outputs
        for found in compare(dequantized(expected, outputs), dequantized(results, outputs)):
            if not found.agrees and _is_random(source, name, inputs, found.name, expected[found.name]):
                report.notes.append(f"{prefix + found.name!r} is random, so its values were not compared")
            else:
                report.differences.append(replace(found, name=prefix + found.name))


def _is_random(source: LoadedModel, signature: str, inputs: Arrays, key: str, before: Array) -> bool:
    """Whether an output changes between runs. Two are made, in case each new engine starts from the same seed."""
    again = LoadedModel(source.package, source.options)
    for _ in range(2):
        again.reset()
        if not difference(key, before, again.run(inputs, signature)[key], 0).agrees:
            return True
    return False


def _first_run(source: LoadedModel, name: str, given: Arrays | None) -> tuple[Arrays, Arrays]:
    """Inputs that the signature takes, and the source's outputs for them."""
    samples = candidate_inputs(source.graph, source.signatures[name], varied=True)
    trial = trial_run(source, name, samples if given is None else [given])
    if (error := trial.error) is None:
        return trial.inputs, trial.outputs
    if isinstance(error, UnsupportedError):
        remedy = f"{error.remedy} The result cannot be verified; --no-verify writes it anyway."
        raise UnsupportedError(error.cause, place=error.place, remedy=remedy.lstrip())
    if given is None and isinstance(error, InputError | LimitError):
        symptom = f"takes none of the sample inputs that were to verify it ({error.cause})"
        raise InputError.at(f"signature {name!r}", symptom, _REAL_INPUTS)
    raise error


def _run_copy(source: LoadedModel, path: Path, name: str, inputs: Arrays) -> Arrays:
    copy = LoadedModel(unwrap(load(path, limits=source.options.limits)).package, source.options)
    return copy.run(inputs, name if name in copy.signatures else None, list(source.signatures[name].outputs))
