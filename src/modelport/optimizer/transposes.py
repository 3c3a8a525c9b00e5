"""Lowering wraps each image op in transposes. Pushing them downstream makes them meet and cancel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from modelport.optimizer.rewriter import Replacement, Rewriter, operands, rule
from modelport.steps.values import Step, Value

UNARY = (
    *("Abs", "Cast", "Ceil", "Clip", "Cos", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "Identity"),
    *("IsNaN", "LeakyRelu", "Log", "Neg", "Not", "Reciprocal", "Relu", "Round", "Selu", "Sigmoid", "Sign", "Sin"),
    *("Softplus", "Softsign", "Sqrt", "Tanh"),
)
_WITH_SCALARS = ("BitwiseXor", "DequantizeLinear", "QuantizeLinear")
"""These are unary in effect where their other inputs are scalars."""
_BROADCASTING = (
    *("Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "Mul", "Or"),
    *("Pow", "Sub", "Sum", "Where"),
)


def _permutation(step: Step) -> list[int]:
    return list(step.attrs["perm"])


def _to_channels_last(r: Rewriter, value: Value | None) -> tuple[Value, list[int]] | None:
    """The source and permutation of a transpose that moves axis 1 to the end."""
    step = r.made_by(value, "Transpose")
    if step is None or len(order := _permutation(step)) < 3 or order != [0, *range(2, len(order)), 1]:
        return None
    return operands(step)[0], order


def _before(r: Rewriter, value: Value, order: Sequence[int]) -> Value:
    """What gives `value`, broadcast to full rank, when transposed by `order`."""
    if value.rank == 0:
        return value
    if (found := _to_channels_last(r, value)) and found[1] == list(order):
        return found[0]
    return r.b.transpose(r.b.unsqueeze(value, *range(len(order) - value.rank)), np.argsort(order).tolist())


def _worth_moving(r: Rewriter, values: Sequence[Value]) -> list[int] | None:
    """The permutation to move past a step with these inputs, unless more data would then be transposed than now."""
    if not any(r.made_by(value, "Transpose") for value in values) or any(value.shape is None for value in values):
        return None
    rank = max(value.rank for value in values)
    moved, unmoved, order = 0, 0, None
    for value in values:
        weight = int(np.prod([64 if size is None else size for size in value.dims], dtype=float))
        if value.rank == rank and (found := _to_channels_last(r, value)):
            moved, order = moved + weight, found[1]
        elif value.const is None:
            unmoved += weight
    # At rank 3 the permutation is its own inverse, so a tie would be moved back and forth.
    return order if moved > unmoved or (moved == unmoved and rank > 3) else None


@rule("Transpose")
def merge_transposes(r: Rewriter, step: Step) -> Replacement:
    inner = r.made_by(step.inputs[0], "Transpose")
    if inner is None:
        return None
    return r.b.transpose(operands(inner)[0], [_permutation(inner)[axis] for axis in _permutation(step)])


@rule("Identity")
def drop_identity(r: Rewriter, step: Step) -> Replacement:
    return step.inputs[0] if operands(step)[0].shape == step.outputs[0].shape else None


@rule(*UNARY, *_WITH_SCALARS)
def past_unary(r: Rewriter, step: Step) -> Replacement:
    if step.op in _WITH_SCALARS and any(value.shape != () for value in operands(step)[1:]):
        return None
    if not (found := _to_channels_last(r, step.inputs[0])):
        return None
    return r.b.transpose(r.b.emit(step.op, found[0], *step.inputs[1:], **step.attrs), found[1])


@rule(*_BROADCASTING)
def past_broadcasting(r: Rewriter, step: Step) -> Replacement:
    if (order := _worth_moving(r, operands(step))) is None:
        return None
    return r.b.transpose(r.b.emit(step.op, *(_before(r, x, order) for x in operands(step)), **step.attrs), order)


@rule("Concat")
def past_concat(r: Rewriter, step: Step) -> Replacement:
    if (order := _worth_moving(r, operands(step))) is None:
        return None
    return r.b.transpose(r.b.concat([_before(r, x, order) for x in operands(step)], order[step.attrs["axis"]]), order)


@rule("Split")
def past_split(r: Rewriter, step: Step) -> Replacement:
    if not (found := _to_channels_last(r, step.inputs[0])):
        return None
    attrs = {**step.attrs, "axis": found[1][step.attrs.get("axis", 0)]}
    parts = r.b.emit_many("Split", len(step.outputs), found[0], *step.inputs[1:], **attrs)
    return [r.b.transpose(part, found[1]) for part in parts]


@rule("Slice")
def past_slice(r: Rewriter, step: Step) -> Replacement:
    x, starts, stops, axes, *strides = [*step.inputs, None][: max(len(step.inputs), 4)]
    if not (found := _to_channels_last(r, x)) or axes is None or axes.const is None:
        return None
    moved = r.b.const(np.array(found[1])[axes.const], axes.dtype)
    return r.b.transpose(r.b.emit("Slice", found[0], starts, stops, moved, *strides), found[1])


@rule("Pad")
def past_pad(r: Rewriter, step: Step) -> Replacement:
    if not (found := _to_channels_last(r, step.inputs[0])) or len(step.inputs) > 3:
        return None
    source, order = found
    inverse = np.argsort(order)
    amounts = r.b.emit("Gather", step.inputs[1], r.b.const(np.concatenate([inverse, inverse + len(order)])))
    return r.b.transpose(r.b.emit("Pad", source, amounts, *step.inputs[2:], **step.attrs), order)


@rule("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
def past_spatial_reduction(r: Rewriter, step: Step) -> Replacement:
    x, axes = [*step.inputs, None][:2]
    if not (found := _to_channels_last(r, x)) or axes is None or axes.const is None or not axes.size:
        return None
    source, order = found
    reduced = sorted(int(axis) % len(order) for axis in axes.const)
    if len(order) - 1 in reduced:  # Over the channels it is fastest where they come last.
        return None
    kept = r.b.emit(step.op, source, r.b.vector([order[axis] for axis in reduced]), **{**step.attrs, "keepdims": 1})
    return r.b.squeeze(r.b.transpose(kept, order), *([] if step.attrs.get("keepdims", 1) else reduced))


@rule("Squeeze", "Unsqueeze")
def past_unit_axis(r: Rewriter, step: Step) -> Replacement:
    """One-dimensional convolutions are two-dimensional ones with a unit axis around them."""
    x, axes = [*step.inputs, None][:2]
    if not (found := _to_channels_last(r, x)) or axes is None or axes.const is None or axes.size != 1:
        return None
    rank = step.outputs[0].rank
    axis = int(axes.const.flat[0]) % max(rank, len(found[1]))
    if rank < 3 or not 0 < axis < max(rank, len(found[1])) - 1:
        return None
    return r.b.transpose(r.b.emit(step.op, found[0], r.b.vector([axis + 1])), [0, *range(2, rank), 1])


@rule("Shape")
def shape_of_transposed(r: Rewriter, step: Step) -> Replacement:
    inner = r.made_by(step.inputs[0], "Transpose")
    if inner is None or step.attrs:
        return None
    return r.b.emit("Gather", r.b.emit("Shape", inner.inputs[0]), r.b.vector(_permutation(inner)))


@rule("Transpose")
def transpose_as_reshape(r: Rewriter, step: Step) -> Replacement:
    """Moving only unit axes moves no data."""
    x, shape = operands(step)[0], step.outputs[0].shape
    if x.shape is None or shape is None or shape.count(None) > 1 or 0 in shape:
        return None
    long_axes = [axis for axis in _permutation(step) if x.shape[axis] != 1]
    return r.b.reshape(x, [-1 if size is None else size for size in shape]) if long_axes == sorted(long_axes) else None


@rule("Reshape")
def merge_reshapes(r: Rewriter, step: Step) -> Replacement:
    inner = r.made_by(step.inputs[0], "Reshape", "Squeeze", "Unsqueeze")
    if inner is None or not step.attrs.get("allowzero"):
        return None
    return r.b.reshape(operands(inner)[0], operands(step)[1])


RULES = (
    merge_transposes,
    drop_identity,
    past_unary,
    past_broadcasting,
    past_concat,
    past_split,
    past_slice,
    past_pad,
    past_spatial_reduction,
    past_unit_axis,
    shape_of_transposed,
)
LAST_RULES = (merge_transposes, transpose_as_reshape, merge_reshapes)
