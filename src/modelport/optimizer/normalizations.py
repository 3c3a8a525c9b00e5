"""Recognises layer normalization, which `tf.nn.moments` and `tf.nn.batch_normalization` spell in a dozen ops."""

from __future__ import annotations

import math

import numpy as np

from modelport.graph.dtypes import FLOAT32, Array
from modelport.optimizer.activations import bounds_of
from modelport.optimizer.facts import constant_list
from modelport.optimizer.rewriter import Replacement, Rewriter, operands, per_channel, rule, with_constant, with_scalar
from modelport.steps.values import Step, Value


def _other(step: Step | None, known: Value) -> Value | None:
    """The operand of a commutative step that is not `known`, if one is."""
    if step is None or known not in step.inputs or len(step.inputs) != 2:
        return None
    return step.inputs[step.inputs[0] is known]


def _offset_and_mean(r: Rewriter, shift: Value, scale: Value) -> tuple[Value, Value] | None:
    """From `offset - mean * scale`, or Keras 3's `-mean * scale + offset`."""
    if difference := r.only_use_of(shift, "Sub"):
        offset, product = operands(difference)
        mean = _other(r.only_use_of(product, "Mul"), scale)
        return None if mean is None else (offset, mean)
    total = r.only_use_of(shift, "Add")
    for product, offset in (operands(total), operands(total)[::-1]) if total else ():
        if negation := r.made_by(_other(r.only_use_of(product, "Mul"), scale), "Neg"):
            return offset, operands(negation)[0]
    return None


@rule("Add")
def centre_before_scaling(r: Rewriter, step: Step) -> Replacement:
    """`x * s + (offset - mean * s)`, where `s = rsqrt(variance) * gain` is as large as x.

    As `(x - mean) * rsqrt(variance) * gain + offset` it takes three passes over x in place of five, since the
    variance needs `x - mean` anyway.
    """
    scaled = r.only_use_of(step.inputs[0], "Mul")
    if scaled is None or step.outputs[0].dtype != FLOAT32:
        return None
    for x, scale in (operands(scaled), operands(scaled)[::-1]):
        gained = r.made_by(scale, "Mul")
        found = _offset_and_mean(r, operands(step)[1], scale)
        if gained is None or found is None or with_constant(gained) is not None:
            continue
        average = r.made_by(found[1], "ReduceMean")
        if average is not None and average.inputs[0] is x:
            inverse, gain = operands(gained)
            return (x - found[1]) * inverse * gain + found[0]
    return None


def _mean_of(r: Rewriter, value: Value) -> Value | None:
    """What `value` is the mean of, along the last axis."""
    step = r.made_by(value, "ReduceMean")
    if step is None or not step.attrs.get("keepdims", 1) or (x := operands(step)[0]).shape is None:
        return None
    return x if constant_list(step, 1) in ([-1], [x.rank - 1]) else None


def _root_of_square(r: Rewriter, value: Value | None) -> Value | None:
    step = r.made_by(value, "Mul", "Pow")
    if step is None:
        return None
    x, other = operands(step)
    return x if (other is x if step.op == "Mul" else constant_list(step, 1) == [2]) else None


def _uncentred(r: Rewriter, value: Value | None) -> Value | None:
    """The `x` of `x - mean(x)`."""
    step = r.made_by(value, "Sub")
    return operands(step)[0] if step and _mean_of(r, operands(step)[1]) is step.inputs[0] else None


def _is_variance(r: Rewriter, value: Value, x: Value) -> bool:
    """`mean(d * d)` for the centred `d`, or `mean(y * y) - mean(y) ** 2` for `d` or `x`, perhaps clamped."""
    if (clamp := bounds_of(r.made_by(value, "Relu", "Max", "Clip"))) and clamp[1:] == (0, math.inf):
        value = clamp[0]
    if (difference := r.made_by(value, "Sub")) is None:
        return _uncentred(r, _root_of_square(r, _mean_of(r, value))) is x
    squares, square = operands(difference)
    y, mean = _root_of_square(r, _mean_of(r, squares)), _root_of_square(r, square)
    return y is not None and mean is not None and _mean_of(r, mean) is y and (y is x or _uncentred(r, y) is x)


def _along_last_axis(constant: Value, x: Value) -> Array | None:
    is_plain = constant.const is not None and constant.rank <= x.rank
    return per_channel(constant.known("gain"), x, -1) if is_plain else None


@rule("Mul", "Div")
def recognise_layer_norm(r: Rewriter, step: Step) -> Replacement:
    """`(x - mean) / sqrt(variance + epsilon)`, or that with a reciprocal which may carry the gain."""
    for centred, scale in (operands(step), operands(step)[::-1])[: 1 + (step.op == "Mul")]:
        x = _uncentred(r, centred)
        if x is None or x.dtype != FLOAT32 or not x.dims[-1] or 0 in x.dims:
            continue
        gain: Array | None = np.ones(x.known_dim(-1), FLOAT32)
        if step.op == "Mul":
            if gained := r.made_by(scale, "Mul"):
                scale, factor = sorted(operands(gained), key=lambda value: value.const is not None)
                gain = _along_last_axis(factor, x)
            if (inverse := r.made_by(scale, "Reciprocal")) is None:
                continue
            scale = operands(inverse)[0]
        root = r.made_by(scale, "Sqrt")
        padded = with_scalar(r.made_by(root.inputs[0], "Add")) if root else None
        if gain is not None and padded and _is_variance(r, padded[0], x):
            return r.b.emit("LayerNormalization", x, gain, axis=-1, epsilon=padded[1])
    return None


@rule("Mul", "Add")
def fold_into_layer_norm(r: Rewriter, step: Step) -> Replacement:
    normal, constant = sorted(operands(step), key=lambda value: value.const is not None)
    norm = r.only_use_of(normal, "LayerNormalization")
    if norm is None or len(norm.inputs) > 2 or (vector := _along_last_axis(constant, normal)) is None:
        return None
    x, gain = operands(norm)
    return r.b.emit("LayerNormalization", x, *([gain * vector] if step.op == "Mul" else [gain, vector]), **norm.attrs)


RULES = (centre_before_scaling,)
FUSING_RULES = (*RULES, recognise_layer_norm, fold_into_layer_norm)
"""Only for a runtime whose own op keeps its digits where the mean is far from zero."""
