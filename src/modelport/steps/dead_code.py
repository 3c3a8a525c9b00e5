"""Removes what no output needs: steps, the results of branches, and the variables and scans of loops.

Ops rely on this. A list, for one, is lowered in two forms at once, and its readers decide which survives.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from modelport.graph.dtypes import BOOL
from modelport.steps.values import Block, Step, Value


def drop_dead_code(block: Block) -> None:
    has_blocks = any(step.attrs and step.blocks for step in block.steps)
    _sweep(block, _live_with_blocks(block) if has_blocks else _live_in_line(block))


def _live_in_line(block: Block) -> set[Value]:
    live = set(block.outputs)
    for step in reversed(block.steps):
        if step.effect or not live.isdisjoint(step.outputs):
            live.update(operand for operand in step.inputs if operand is not None)
    return live


def _live_with_blocks(block: Block) -> set[Value]:
    live: set[Value] = set()
    # A worklist over values, so that a loop variable which only feeds itself never becomes live.
    feeds: dict[Value, list[Value]] = {}
    pending = list(block.outputs)
    for step in block.walk():
        controls = list(_controls(step))
        if step.effect:
            pending += controls
        for value in step.outputs:
            feeds[value] = list(controls)
        for value, sources in wiring(step):
            feeds.setdefault(value, []).extend(sources)
    while pending:
        value = pending.pop()
        if value not in live:
            live.add(value)
            pending += feeds.get(value, ())
    return live


def _controls(step: Step) -> Iterator[Value]:
    """What a step needs in order to run at all."""
    yield from (value for value in (step.inputs[:2] if step.op == "Loop" else step.inputs) if value is not None)
    if step.op == "Loop":
        yield step.attrs["body"].outputs[0]


def wiring(step: Step) -> Iterator[tuple[Value, Iterable[Value]]]:
    """Yield each result or argument of an If or a Loop, with the values that it can come from."""
    if step.op == "If":
        for index, value in enumerate(step.outputs):
            yield value, [block.outputs[index] for block in step.blocks]
    elif step.op == "Loop":
        body: Block = step.attrs["body"]
        yield from ((value, [result]) for value, result in zip(step.outputs, body.outputs[1:], strict=True))
        for first, argument, last in zip(step.inputs[2:], body.inputs[2:], step.outputs, strict=False):
            assert first is not None
            yield last, [argument]
            yield argument, [first, last]


def _sweep(block: Block, live: set[Value]) -> None:
    block.steps = [step for step in block.steps if step.effect or not live.isdisjoint(step.outputs)]
    for step in block.steps:
        if step.blocks:
            _narrow(step, [index for index, value in enumerate(step.outputs) if value in live])
            for inner in step.blocks:
                _sweep(inner, live)


def _narrow(step: Step, kept: list[int]) -> None:
    emitter = next(_controls(step)).emitter
    skipped = int(step.op == "Loop")
    if step.op == "Loop":
        body: Block = step.attrs["body"]
        carried = [index + 2 for index in kept if index + 2 < len(body.inputs)]
        step.inputs = [step.inputs[index] for index in (0, 1, *carried)]
        body.inputs = [body.inputs[index] for index in (0, 1, *carried)]
    # ONNX wants an output even of a step that is there for its effect.
    token = Value(emitter, BOOL, (), np.array(True))
    for inner in step.blocks:
        inner.outputs = inner.outputs[:skipped] + ([inner.outputs[skipped + index] for index in kept] or [token])
    step.outputs = [step.outputs[index] for index in kept] or [Value(emitter, BOOL, (None,) * skipped)]
