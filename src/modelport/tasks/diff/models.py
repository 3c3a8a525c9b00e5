"""Compares two models of any formats: their signatures, weights, outputs and inner tensors."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from modelport.data.comparison import difference
from modelport.data.inputs import as_input, dequantized
from modelport.errors import InputError, ModelportError, listing
from modelport.formats.bookkeeping import without_bookkeeping
from modelport.formats.table import format_of
from modelport.graph.dtypes import VARIANT
from modelport.graph.ir import DEFAULT_SIGNATURE, Ref, Signature
from modelport.graph.signatures import choose_signature
from modelport.graph.weights import prefetch
from modelport.loaded import LoadedModel
from modelport.tasks.diff.inner import compare_tensors, first_readers, first_to_part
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
from modelport.tasks.diff.report import ChangedWeight, DiffReport, TensorDifference

_NOISE_SHARE = 0.01
"""Between formats, a tensor has not parted while its error is below this share of the outputs'."""


def compare_models(
    first: LoadedModel,
    second: LoadedModel,
    runs: Iterable[Arrays] | None,
    signature: str | None,
    tolerance: float,
    *,
    traces: bool = False,
) -> DiffReport:
    """`runs` has the first model's inputs. With `traces`, inner tensors are compared even where all agrees."""
    if not tolerance >= 0:
        raise InputError(f"a tolerance cannot be {tolerance!r}")
    # Copies, so that the callers' models keep their state.
    first, second = (LoadedModel(x.current_package(), x.options).opened() for x in (first, second))
    report = DiffReport(measured_on=SEEDED)
    pairs = _signature_pairs(first, second, signature, report, only_one=runs is not None)
    pairings = {names: Pairing(_real_ends(first, names[0]), _real_ends(second, names[1])) for names in pairs}
    are_twins = _compare_weights(first, second, pairs[0][0], tolerance, report)
    if None not in (first.package.labels, second.package.labels) and list(first.package.labels or ()) != list(
        second.package.labels or ()
    ):
        report.signatures.append("Their labels differ.")
        report.same = False
    same_classes = []
    for names, pairing in pairings.items():
        prefix = f"{names[0]}/" if len(pairs) > 1 else ""
        report.signatures += (f"{names[0]}: " * bool(prefix) + sentence for sentence in pairing.differences())
        extra = [key for key in pairing.second.outputs if key not in pairing.outputs.values()]
        extra += [key for key in pairing.first.outputs if key not in pairing.outputs]
        found = _measure(first, second, names, pairing, runs, tolerance)
        report.outputs += named_differences(found, prefix)
        report.notes += (
            f"{prefix + key!r} is random, so its values were not compared." for key in sorted(found.random)
        )
        same_classes += found.same_classes
        # An ONNX export gives its state as further outputs.
        agrees = all(x.agrees for x in found.differences.values()) and all(key.endswith("_next") for key in extra)
        report.same &= agrees
        if runs is not None:
            report.measured_on = given_text(found)
        if (traces or not report.same) and not report.first_tensor and found.differences:
            try:
                report.tensors, parted = trace(first, second, names, pairing, found, tolerance, are_twins=are_twins)
                report.first_tensor = None if report.same else parted
            except ModelportError as error:
                report.notes.append(f"Inner tensors were not compared: {error.cause}")
    if not report.outputs:
        report.same = False
        report.notes.append("No output could be compared.")
    report.top1_agreement = sum(same_classes) / len(same_classes) if same_classes else None
    return report


def trace(
    first: LoadedModel,
    second: LoadedModel,
    names: tuple[str, str],
    pairing: Pairing,
    found: Measurement,
    tolerance: float,
    *,
    are_twins: bool = False,
) -> tuple[list[TensorDifference], TensorDifference | None]:
    """Return the differences of two opened models' inner tensors on the worst inputs, and the first that matters."""
    inputs = found.worst_inputs, pairing.for_second(found.worst_inputs)
    tensors = compare_tensors(first, second, names, inputs, tolerance)
    if are_twins:  # They compute alike to the last bit.
        return tensors, next((each for each in tensors if each.largest), None)
    worst = max(found.differences.values(), key=lambda each: each.relative)
    noise = min(tolerance, _NOISE_SHARE * worst.relative)
    return tensors, first_to_part(first.graph, [Ref.parse(pairing.first.outputs[worst.name].name).node], tensors, noise)


def _real_ends(model: LoadedModel, name: str) -> Signature:
    """The signature, with the scales that an export recorded."""
    signature, stated = model.signatures[name], model.package.preparation
    return replace(
        signature, inputs=stated.with_scales(signature.inputs), outputs=stated.with_scales(signature.outputs)
    )


def _measure(
    first: LoadedModel,
    second: LoadedModel,
    names: tuple[str, str],
    pairing: Pairing,
    runs: Iterable[Arrays] | None,
    tolerance: float,
) -> Measurement:
    def run_second(inputs: Arrays) -> Arrays:
        second.reset()
        specs = pairing.first.inputs
        arrays = {key: as_input(key, specs[key], x) if key in specs else x for key, x in inputs.items()}
        results = dequantized(second.run(pairing.for_second(arrays), names[1]), pairing.second.outputs)
        return {key: results[other] for key, other in pairing.outputs.items()}

    if runs is None:
        runs = [seeded_inputs(first, names[0], pairing.common(), "Give real ones with --input, or inputs= in Python.")]
    return measure(first, names[0], runs, run_second, tolerance)


def _signature_pairs(
    first: LoadedModel, second: LoadedModel, asked: str | None, report: DiffReport, *, only_one: bool
) -> list[tuple[str, str]]:
    own, others = ([name for name, x in model.signatures.items() if x.outputs] for model in (first, second))
    shared = sorted((name for name in own if name in others), key=lambda name: name != DEFAULT_SIGNATURE)
    holds_one = "one signature" in (format_of(first.package).holds, format_of(second.package).holds)
    if asked is None and (shared or len(own) + len(others) > 2):
        for names, which in ((own, "first"), (others, "second")):
            if alone := [name for name in names if name not in shared]:
                report.signatures.append(f"Only the {which} has the signature {listing(alone)}.")
                report.same &= holds_one
    if shared and asked is None and not only_one:
        return [(name, name) for name in shared]
    one, two = (choose_signature(x.signatures, asked if len(x.signatures) > 1 else None) for x in (first, second))
    if asked not in (None, one, two):
        raise InputError(f"neither model has the signature {asked!r}")
    return [(one, two)]


def _compare_weights(first: LoadedModel, second: LoadedModel, name: str, tolerance: float, report: DiffReport) -> bool:
    """Return whether the models are twins, with one format and the same weights' names.

    Only then does a weight count by itself, since a converter may fold or transpose one and keep its name.
    """
    own, others = (without_bookkeeping(model.package.weights) for model in (first, second))
    report.removed, report.added = [key for key in own if key not in others], [key for key in others if key not in own]
    shared = [key for key in own if key in others and VARIANT not in (own[key].dtype, others[key].dtype)]
    prefetch(weights[key] for weights in (own, others) for key in shared)
    changed = [x for key in shared if (x := difference(key, own[key].read(), others[key].read(), tolerance)).largest]
    ends = first.signatures[name]
    outputs = [Ref.parse(spec.name).node for spec in ends.outputs.values()]
    readers = (
        first_readers(first.graph, outputs, {Ref.parse(spec.name) for spec in ends.inputs.values()}) if changed else {}
    )
    report.changed = [ChangedWeight(**vars(each), read_by=readers.get(id(own[each.name]))) for each in changed]
    are_twins = first.format == second.format and not (report.added or report.removed)
    are_twins &= len(first.graph.nodes) == len(second.graph.nodes)
    report.same &= not are_twins or all(each.agrees for each in changed)
    return are_twins
