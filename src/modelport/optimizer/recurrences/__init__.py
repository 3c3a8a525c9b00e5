"""Turns loops over recurrent cells into ONNX's LSTM, GRU and RNN, and takes from other loops what needs no state.

A cell is recognised by what it computes, so every library's spelling is the same to it:

- `sequences.py` computes a value of the body for all iterations at once, unless it depends on the loop's state.
- `algebra.py` reads a value as sums and products of activations of linear functions.
- `cells.py` matches those against the three cells.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from modelport.lowering.builder import Builder
from modelport.optimizer.facts import constant_list
from modelport.optimizer.recurrences.cells import resolve_cell
from modelport.optimizer.recurrences.sequences import NeedsStateError, Sequences
from modelport.optimizer.rewriter import Replacement, Rewriter, operands, rewrite, rule
from modelport.steps.values import Block, Step, Value


def shorten_loops(b: Builder, block: Block) -> None:
    if any(step.op == "Loop" for step in block.walk()):
        rewrite(b, block, [])  # A mask that each gate computes anew becomes one value.
        _visit(b, block)
        rewrite(b, block, [_without_identity, _gather_from_one_part])


def _visit(b: Builder, block: Block) -> None:
    steps, block.steps = block.steps, []
    for step in steps:
        for inner in step.blocks:
            _visit(b, inner)
        b.origin = step.origin
        block.steps += (_without_loop(b, step) or [*_hoisted(b, step), step]) if step.op == "Loop" else [step]


def _without_loop(b: Builder, loop: Step) -> list[Step] | None:
    """The steps that replace a loop, if it holds a cell and all of its other state follows from cells."""
    if not any(step.op == "MatMul" for step in loop.attrs["body"].steps):
        return None
    with b.inner_block() as replacement:
        try:
            results = _results(Sequences(b, loop))
        except NeedsStateError:
            return None
    for result, output in zip(results, loop.outputs, strict=True):
        output.step = Step("Identity", [result], [output], {}, loop.origin)
        replacement.steps.append(output.step)
    return replacement.steps


def _results(s: Sequences) -> list[Value]:
    # One loop may hold a stack of layers, each of which reads the one below.
    while any(resolve_cell(s, state) for state in s.open_states()):
        pass
    if not s.finals:
        raise NeedsStateError
    stacks = [state for state in s.open_states() if _assume_stack(s, state)]
    for state in s.open_states():
        (_resolve_stack if state in stacks else _resolve_plain)(s, state)
    for step in s.body.steps:
        if step.effect:
            s.repeat_check(step)
    return [*(s.final(state) for state in s.states), *map(s.stacked, s.body.outputs[1 + len(s.states) :])]


def _resolve_plain(s: Sequences, state: Value) -> None:
    """A state that only remembers a value: the latest, or the latest that a mask let through."""
    b, following, first = s.b, s.following[state], s.first[state]
    if (choice := s.masked(following, state)) is None:
        return s.resolve(state, s.stacked(following))
    mask, new = choice
    # Keras repeats its last output where it is masked, which is the cell's own state if both start alike.
    for other in s.finals:
        own, theirs = first.const, s.first[other].const
        is_alike = first is s.first[other] or (own is not None and theirs is not None and np.array_equal(own, theirs))
        if is_alike and s.masked(s.following[other], other) == choice and s.is_free(other):
            return s.resolve(state, s.stacked(s.following[other]), s.finals[other])
    numbers = b.where(s.row_mask(mask, b.dim(first, 0)), b.unsqueeze(b.arange(s.count) + 1, 1), 0)
    return s.resolve(state, s.latest(first, s.stacked(new, mask), numbers))


def _stack_parts(s: Sequences, state: Value) -> tuple[Step, Value, Step] | None:
    """TFLite has no lists, so it spells `stack[i] = item` as `concat(stack[:i], [item], stack[i + 1:])`."""
    joined = s.following[state].step
    if joined is None or joined.op != "Concat" or len(joined.inputs) != 3 or joined.attrs["axis"] != 0:
        return None
    before, item, after = operands(joined)
    cuts = [cut for x in (before, after) if (cut := x.step) and cut.op == "Slice" and len(cut.inputs) == 4]
    is_cut = [cut.inputs[0] is state and constant_list(cut, 3) == [0] for cut in cuts] == [True, True]
    return (cuts[0], item, cuts[1]) if is_cut and item.shape and item.shape[0] == 1 else None


def _assume_stack(s: Sequences, state: Value) -> bool:
    """It keeps its shape if it is written at each place in turn, which `_resolve_stack` goes on to show."""
    if is_stack := _stack_parts(s, state) is not None:
        s.shapes[state] = s.b.shape(s.first[state])
    return is_stack


def _resolve_stack(s: Sequences, state: Value) -> None:
    parts, first, b = _stack_parts(s, state), s.first[state], s.b
    assert parts is not None
    before, item, after = parts
    start, place, following, end = (s.stacked(bound).const for cut in (before, after) for bound in operands(cut)[1:3])
    if start is None or place is None or following is None or end is None or (length := first.dims[0]) is None:
        raise NeedsStateError
    places = np.arange(len(place))[:, None]
    if start.any() or (place != places).any() or (following != places + 1).any() or (end < length).any():
        raise NeedsStateError
    items = b.squeeze(s.stacked(item), 1)
    s.finals[state] = items if len(place) == length else b.concat([items, b.slice(first, 0, len(place))], 0)


def _hoisted(b: Builder, loop: Step) -> Iterator[Step]:
    """The steps that move out of a loop which is sure to run: invariant ones, and products of its inputs' rows."""
    body: Block = loop.attrs["body"]
    with b.inner_block() as before:
        try:
            s = Sequences(b, loop)
        except NeedsStateError:
            return
        if s.count.const is None or not s.count.const:
            return
        kept = []
        for step in body.steps:
            if step.outputs and s.is_invariant(step.outputs[0]):
                before.steps.append(step)
                s.note_outside(step)
                continue
            if step.op == "MatMul" and s.is_invariant(operands(step)[1]) and s.is_free(step.outputs[0]):
                step.inputs = [s.stacked(step.outputs[0]), body.inputs[0]]
                step.op, step.attrs = "Gather", {}
            kept.append(step)
    body.steps = kept
    yield from before.steps


@rule("Identity")
def _without_identity(r: Rewriter, step: Step) -> Replacement:
    source = operands(step)[0]
    return source if source.shape is not None else None


@rule("Gather")
def _gather_from_one_part(r: Rewriter, step: Step) -> Replacement:
    """A list's stack takes a loop's items from behind a row of zeros, which is needless if all were written."""
    joined, places = r.made_by(step.inputs[0], "Concat"), operands(step)[1].const
    if joined is None or places is None or joined.attrs["axis"] or step.attrs.get("axis") or len(joined.inputs) != 2:
        return None
    head, items = operands(joined)
    if head.shape is None or items.shape is None or (skipped := head.shape[0]) is None or (places < skipped).any():
        return None
    places = places - skipped
    is_whole = places.shape == items.shape[:1] and (places == np.arange(len(places))).all()
    return items if is_whole else r.b.emit("Gather", items, places)
