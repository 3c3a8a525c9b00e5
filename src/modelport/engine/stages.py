"""Splits a block around its NumPy steps, and runs the pieces."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from modelport.engine.session import Session
from modelport.engine.strings import StringPool
from modelport.errors import InputError, LimitError, ModelportError
from modelport.graph.dtypes import FLOAT32, STRING, Array
from modelport.ops.values import HOST, Block, Step, Value

if TYPE_CHECKING:
    import onnxruntime


@dataclass
class Run:
    strings: StringPool
    control: onnxruntime.RunOptions | None

    def check(self) -> None:
        if self.control is not None and self.control.terminate:
            raise LimitError("the run was stopped")


Arrays: TypeAlias = dict[Value, Array]
Stage: TypeAlias = Callable[[Arrays, Run], None]
SessionMaker: TypeAlias = Callable[[Block], Session]


def needs_python(step: Step) -> bool:
    return step.op == HOST or any(needs_python(inner) for block in step.blocks for inner in block.steps)


class Plan:
    """A block as stages: as few sessions as its NumPy steps allow, with those steps between them."""

    def __init__(self, block: Block, make_session: SessionMaker) -> None:
        self._inputs, self._outputs = block.inputs, block.outputs
        self._stages: list[Stage] = []
        groups = _in_rounds(block.steps)
        last_use = {value: index for index, group in enumerate(groups) for step in group for value in step.reads()}
        last_use.update(dict.fromkeys(block.outputs, len(groups)))
        for index, group in enumerate(groups):
            if index % 2:
                self._stages += [_python_stage(step, make_session) for step in group]
            elif group:
                kept = [value for step in group for value in step.outputs if last_use.get(value, index) > index]
                self._stages.append(_session_stage(group, kept, make_session))

    def run(self, arguments: Sequence[Array], arrays: Arrays, run: Run) -> list[Array]:
        """`arrays` holds the values of the blocks around this one, and gains this one's."""
        arrays.update(zip(self._inputs, arguments, strict=True))
        for stage in self._stages:
            stage(arrays, run)
        return _gather(self._outputs, arrays)


def _gather(values: Sequence[Value | None], arrays: Arrays) -> list[Array]:
    return [arrays[value] if value.const is None else value.const for value in values if value is not None]


def _in_rounds(steps: list[Step]) -> list[list[Step]]:
    """Each step in the earliest group that it can join: even groups are sessions, odd ones Python."""
    groups: list[list[Step]] = []
    made_in: dict[Value, int] = {}
    last_effect = 0
    for step in steps:
        index = max((made_in.get(value, 0) for value in step.reads()), default=0)
        index = max(index, last_effect) if step.effect else index
        index += index % 2 != needs_python(step)
        last_effect = index if step.effect else last_effect
        groups += [[] for _ in range(index + 1 - len(groups))]
        groups[index].append(step)
        made_in.update(dict.fromkeys(step.outputs, index))
    return groups


def _session_stage(steps: list[Step], outputs: list[Value], make_session: SessionMaker) -> Stage:
    inputs = [value for value in Block([], steps, outputs).captured() if value.const is None]
    # A session needs an output, even one that only checks something.
    block = _without_bfloat16(Block(inputs, steps, outputs or steps[-1].outputs))
    session = make_session(block)

    def carried(array: Array, value: Value, run: Run) -> Array:
        return run.strings.handles(array) if value.dtype == STRING else array.astype(value.dtype, copy=False)

    def stage(arrays: Arrays, run: Run) -> None:
        feeds = [carried(arrays[value], carrier, run) for value, carrier in zip(inputs, block.inputs, strict=True)]
        for value, array in zip(outputs, session.run(feeds, run.control), strict=False):
            arrays[value] = (
                run.strings.strings(array) if value.dtype == STRING else array.astype(value.dtype, copy=False)
            )

    return stage


def _without_bfloat16(block: Block) -> Block:
    """ONNX Runtime's Python side has no bfloat16 arrays, so they cross as float32."""
    wide = {v: Value(v.builder, FLOAT32, v.shape) for v in (*block.inputs, *block.outputs) if v.dtype.kind == "V"}
    before = [Step("Cast", [wide[v]], [v], {"to": v.dtype}, "") for v in block.inputs if v in wide]
    after = [Step("Cast", [v], [wide[v]], {"to": FLOAT32}, "") for v in block.outputs if v in wide]
    inputs, outputs = ([wide.get(v, v) for v in values] for values in (block.inputs, block.outputs))
    return Block(inputs, [*before, *block.steps, *after], outputs)


def _python_stage(step: Step, make_session: SessionMaker) -> Stage:
    if step.op == "If":
        compute = _branches(step, make_session)
    else:
        compute = _loop(step, make_session) if step.op == "Loop" else _function(step)

    def stage(arrays: Arrays, run: Run) -> None:
        run.check()
        arrays.update(zip(step.outputs, compute(arrays, run), strict=True))

    return stage


def _function(step: Step) -> Callable[[Arrays, Run], Sequence[Array]]:
    def compute(arrays: Arrays, _: Run) -> Sequence[Array]:
        assert step.function is not None
        try:
            return step.function(*_gather(step.inputs, arrays))
        except ModelportError as error:
            raise type(error)(f"node {step.origin!r}: {error}") from error.__cause__
        except (ArithmeticError, LookupError, TypeError) as error:
            raise InputError(f"node {step.origin!r}: its inputs do not fit together ({error})") from error

    return compute


def _branches(step: Step, make_session: SessionMaker) -> Callable[[Arrays, Run], Sequence[Array]]:
    then, otherwise = (Plan(step.attrs[key], make_session) for key in ("then_branch", "else_branch"))
    return lambda arrays, run: (then if _gather(step.inputs, arrays)[0].all() else otherwise).run((), arrays, run)


def _loop(step: Step, make_session: SessionMaker) -> Callable[[Arrays, Run], Sequence[Array]]:
    body = Plan(step.attrs["body"], make_session)

    def compute(arrays: Arrays, run: Run) -> Sequence[Array]:
        going, *carried = _gather(step.inputs[1:], arrays)
        count = _gather(step.inputs[:1], arrays)
        scans: list[list[Array]] = [[] for _ in step.outputs[len(carried) :]]
        for number in range(count[0].item()) if count else itertools.count():
            if not going.all():
                break
            run.check()
            going, *results = body.run([np.array(number, np.int64), going, *carried], arrays, run)
            carried, scanned = results[: len(carried)], results[len(carried) :]
            for scan, array in zip(scans, scanned, strict=True):
                scan.append(array)
        return [*carried, *map(_stacked, scans, step.outputs[len(carried) :], itertools.repeat(step))]

    return compute


def _stacked(arrays: list[Array], value: Value, step: Step) -> Array:
    if not arrays:
        return np.empty([0, *(size or 0 for size in (value.shape or ())[1:])], value.dtype)
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise InputError(
            f"node {step.origin!r}: the loop's results cannot be stacked: their shapes are {sorted(shapes)}"
        )
    return np.stack(arrays)
