"""ONNX's own LSTM, GRU and RNN, for sequences that may be empty or masked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from modelport.graph.dtypes import INT32, INT64
from modelport.lowering.builder import Builder
from modelport.steps.values import Value

Results = tuple[Value, list[Value]]
"""The first state after each step, and the last states."""
Activation = tuple[Any, ...]
"""ONNX's name, with its alpha and beta if it takes them."""


def emit_recurrence(
    b: Builder,
    op: str,
    x: Value,
    weights: Sequence[Value],
    states: Sequence[Value],
    mask: Value | None,
    activations: Sequence[Activation],
    *,
    reset_after: bool = False,
) -> Results:
    """`x` and `mask` have time first. `weights` are ONNX's W, R and B. A masked step changes no state."""
    attrs: dict[str, Any] = {"hidden_size": weights[1].known_dim(1), "activations": [each[0] for each in activations]}
    if scaled := [each for each in activations if len(each) > 1]:
        attrs |= {"activation_alpha": [each[1] for each in scaled], "activation_beta": [each[2] for each in scaled]}
    if op == "GRU":
        attrs["linear_before_reset"] = int(reset_after)

    def run(x: Value, lengths: Value | None, states: Sequence[Value]) -> Results:
        inputs = [x, *(b.unsqueeze(weight, 0) for weight in weights), lengths, *(b.unsqueeze(s, 0) for s in states)]
        steps, *finals = b.emit_many(op, 1 + len(states), *inputs, **attrs)
        return b.squeeze(steps, 1), [b.squeeze(final, 0) for final in finals]

    # ONNX Runtime aborts the process on an empty input, so that is given one step or row, which is cut off again.
    count, rows, (extra_step, extra_row) = b.dim(x, 0), b.dim(x, 1), (_one_if_empty(b, x, axis) for axis in (0, 1))
    x, firsts = _extended(b, x, [extra_step, extra_row]), [_extended(b, state, [extra_row]) for state in states]
    mask = None if mask is None else _extended(b, mask, [extra_step, extra_row])
    steps, finals = run(x, None, firsts) if mask is None else _masked(b, run, x, mask, firsts)
    if op != "RNN" and not all(map(_is_finite, (x, *firsts))):
        nans = _nans(b, x, mask, firsts)
        steps, finals = steps + nans, [final + b.emit("Gather", nans, -1) for final in finals]
    if extra_row.const != 0:
        steps, finals = b.slice(steps, 1, 0, rows), [b.slice(final, 0, 0, rows) for final in finals]
    if extra_step.const != 0:
        steps = b.slice(steps, 0, 0, count)
        finals = [b.where(b.equal(count, 0), *pair) for pair in zip(states, finals, strict=True)]
    return steps, finals


def _is_finite(x: Value) -> bool:
    """Whether it is sure to be, as the rows of an embedding are."""
    while (
        x.step and x.step.op in ("Expand", "Gather", "Reshape", "Slice", "Transpose") and x.step.inputs[0] is not None
    ):
        x = x.step.inputs[0]
    return x.const is not None and bool(np.isfinite(x.const).all())


def _nans(b: Builder, x: Value, mask: Value | None, states: Sequence[Value]) -> Value:
    """NaN for each row from its first NaN on, and else zero. ONNX Runtime's gates clip a NaN to a plausible number."""

    def found(values: Value) -> Value:
        return b.emit("IsNaN", b.emit("ReduceSum", values, b.vector([-1])))

    flags = found(x)
    for state in (state for state in states if not _is_finite(state)):
        flags |= found(state)
    if mask is not None:
        flags &= b.unsqueeze(mask, 2)
    return b.emit("CumSum", b.where(flags, b.const(np.nan, x.dtype), 0), 0)


def _one_if_empty(b: Builder, x: Value, axis: int) -> Value:
    return b.cast(b.equal(b.dim(x, axis), 0), INT64)


def _extended(b: Builder, x: Value, amounts: Sequence[Value]) -> Value:
    """With zeros at the end of its first axes."""
    if all(amount.const == 0 for amount in amounts):
        return x
    return b.emit("Pad", x, b.vector([*[0] * x.rank, *amounts, *[0] * (x.rank - len(amounts))]))


def _masked(b: Builder, run: Callable[..., Results], x: Value, mask: Value, states: Sequence[Value]) -> Results:
    """ONNX can only stop a sequence early, so each row's real steps are moved to its front, and the results back."""
    counts = b.emit("CumSum", b.cast(mask, INT64), b.const(0, INT64))
    lengths = b.emit("Gather", counts, -1, axis=0)
    times = b.expand(b.unsqueeze(b.arange(b.dim(mask, 0)), 1), b.shape(mask))
    destinations = b.where(mask, counts - 1, lengths + times - counts)
    packed = _at_times(b, x, b.emit("ScatterElements", times, destinations, times, axis=0))
    steps, finals = run(packed, b.cast(lengths, INT32), states)
    started = b.unsqueeze(lengths > 0, 1)
    finals = [b.where(started, final, state) for final, state in zip(finals, states, strict=True)]
    return _at_times(b, b.concat([b.unsqueeze(states[0], 0), steps], 0), counts), finals


def _at_times(b: Builder, x: Value, times: Value) -> Value:
    """`x[times[t, row], row]` for every `t` and `row`."""
    rows = b.dim(x, 1)
    return b.emit("Gather", b.reshape(x, [-1, b.dim(x, 2)]), times * rows + b.arange(rows), axis=0)
