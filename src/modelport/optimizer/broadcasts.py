"""Reshapes broadcasts and sums for ONNX Runtime, which takes one run of the last axis at a time, however short."""

from __future__ import annotations

import math

import numpy as np

from modelport.graph.dtypes import FLOAT32
from modelport.optimizer.facts import constant_list
from modelport.optimizer.rewriter import Replacement, Rewriter, operands, per_channel, rule, with_constant, with_scalar
from modelport.steps.values import Step

_SHORT, _LONG = 16, 512
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")


@rule(*_ARITHMETIC)
def uniform_as_scalar(r: Rewriter, step: Step) -> Replacement:
    if (found := with_scalar(step)) is None:
        return None
    x, number = found
    if number == 1 and step.op in ("Mul", "Div"):
        return x
    is_scalar = any(value is not None and value.const is not None and value.size == 1 for value in step.inputs)
    return None if is_scalar else r.b.emit(step.op, x, number)


@rule(*_ARITHMETIC)
def broadcast_whole_rows(r: Rewriter, step: Step) -> Replacement:
    if (found := with_constant(step)) is None or found[1].size == 1:
        return None
    x, shape = found[0], found[0].static_shape
    if shape is None or len(shape) < 3 or not 0 < shape[-1] < _SHORT <= shape[-2]:
        return None
    if (constant := per_channel(found[1], x, -1)) is None:
        return None
    rows = r.b.reshape(x, [*shape[:-2], shape[-2] * shape[-1]])
    return r.b.reshape(r.b.emit(step.op, rows, np.tile(constant, shape[-2])), shape)


@rule(*_ARITHMETIC, "Max", "Min", "Pow")
def column_as_vector(r: Rewriter, step: Step) -> Replacement:
    """With a last axis of 1, as a grey image has, even a scalar is broadcast one element at a time."""
    shape, size = step.outputs[0].static_shape, step.outputs[0].size or 0
    if shape is None or shape[-1:] != (1,) or size < _LONG or {x.size for x in operands(step)} != {1, size}:
        return None
    return r.b.reshape(r.b.emit(step.op, *(r.b.reshape(x, [-1]) for x in operands(step))), shape)


@rule("ReduceMean", "ReduceSum")
def sum_of_rows(r: Rewriter, step: Step) -> Replacement:
    """Pooling the tokens of a batch of one takes ten times as long as adding the rows of the same matrix."""
    x, axes, shape = operands(step)[0], constant_list(step, 1), step.outputs[0].static_shape
    if not axes or shape is None or x.static_shape is None or x.dtype != FLOAT32 or x.rank < 3:
        return None
    last, columns = max(int(axis) % x.rank for axis in axes), math.prod(shape)
    if math.prod(x.static_shape[last + 1 :]) != columns or columns < _SHORT or (x.size or 0) < _LONG * _SHORT:
        return None
    return r.b.reshape(r.b.emit(step.op, r.b.reshape(x, [-1, columns]), r.b.vector([0])), shape)


RULES = (uniform_as_scalar, broadcast_whole_rows, column_as_vector, sum_of_rows)
