"""Runs a model and another on the same inputs, and measures how far apart their outputs are."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from modelport.data.answers.interpreter import Interpreter
from modelport.data.comparison import Difference, compare, difference
from modelport.data.inputs import dequantized
from modelport.data.samples import candidate_inputs
from modelport.errors import InputError, LimitError
from modelport.graph.dtypes import Array
from modelport.graph.ir import Signature
from modelport.loaded import LoadedModel
from modelport.tasks.trial import trial_run

Arrays = Mapping[str, Array]
SEEDED = "seeded noise"


@dataclass
class Measurement:
    """The worst of some runs."""

    differences: dict[str, Difference] = field(default_factory=dict)
    random: set[str] = field(default_factory=set)
    """The outputs that change from run to run, which are left out."""
    worst_inputs: Arrays = field(default_factory=dict)
    runs: int = 0
    same_classes: list[bool] = field(default_factory=list)


def seeded_inputs(model: LoadedModel, name: str, signature: Signature, remedy: str) -> Arrays:
    """Return sample inputs in the shapes of `signature` that the model takes."""
    trial = trial_run(model, name, candidate_inputs(model.graph, signature, varied=True))
    if isinstance(trial.error, InputError | LimitError):
        raise InputError.at(f"signature {name!r}", f"takes none of the sample inputs ({trial.error.cause})", remedy)
    if trial.error:
        raise trial.error
    return trial.inputs


def measure(
    model: LoadedModel, name: str, runs: Iterable[Arrays], other: Callable[[Arrays], Arrays], tolerance: float
) -> Measurement:
    """`other` gives real numbers under the model's keys. Each run starts from the first state."""
    found, worst = Measurement(), -1.0
    specs = model.package.preparation.with_scales(model.signatures[name].outputs)
    interpreter = Interpreter(model.package, model.options, name)
    for inputs in runs:
        model.reset()
        raw = model.run(inputs, name)
        expected, results = dequantized(raw, specs), other(inputs)
        found.runs += 1
        for each in compare({key: expected[key] for key in expected if key in results}, results, tolerance):
            before = found.differences.get(each.name)
            if not each.agrees and before is None and _is_random(model, name, inputs, each.name, raw[each.name]):
                found.random.add(each.name)
            if each.name in found.random:
                continue
            if before is None or each.relative > before.relative:
                found.differences[each.name] = each
            if each.relative > worst:
                worst, found.worst_inputs = each.relative, inputs
            scores = expected[each.name]
            is_rows = each.is_measurable and scores.ndim in (1, 2) and scores.size
            if is_rows and (classes := interpreter.scores(each.name, {each.name: np.atleast_2d(raw[each.name])[0]})):
                is_binary = len(classes.values) > scores.shape[-1]
                first, second = (x > 0.5 if is_binary else x.argmax(-1) for x in (scores, results[each.name]))
                found.same_classes += np.ravel(first == second).tolist()
    return found


def given_text(found: Measurement) -> str:
    return f"{found.runs:,} given input{'s' * (found.runs != 1)}"


def named_differences(found: Measurement, prefix: str) -> list[Difference]:
    return [replace(each, name=prefix + each.name) for each in found.differences.values()]


def _is_random(model: LoadedModel, signature: str, inputs: Arrays, key: str, before: Array) -> bool:
    """Whether an output changes between runs. Two are made, in case the second starts from the same seed."""
    for _ in range(2):
        model.reset()
        if not difference(key, before, model.run(inputs, signature)[key], 0).agrees:
            return True
    return False
