"""Elementwise ops, activations, reductions and random numbers."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from modelport.formats.tflite.counterparts import ELEMENTWISE, MOVING, OTHERS, REDUCERS
from modelport.formats.tflite.read.activations import activate
from modelport.formats.tflite.read.registry import Operation, scalar, translates
from modelport.graph.building.builder import Tensor
from modelport.graph.dtypes import Array, is_float


def _renamed(op: str, o: Operation, *inputs: Tensor) -> Tensor:
    return o.one(op, *inputs)


for _builtin, _op in (ELEMENTWISE | OTHERS | MOVING).items():
    translates(_builtin, reading="moved" if _builtin in MOVING else "real")(partial(_renamed, _op))


@translates("DEQUANTIZE", "QUANTIZE", "DENSIFY")
def convert(o: Operation, x: Tensor) -> Tensor:
    """Every op takes and gives real numbers, so the tensors' own types say all."""
    return x


@translates("CAST", reading="stored", ignoring="in_data_type out_data_type")
def cast(o: Operation, x: Tensor) -> Tensor:
    return x.cast(o.result_type())


@translates("BITCAST", reading="stored")
def bitcast(o: Operation, x: Tensor) -> Tensor:
    return o.one("Bitcast", x, type=o.result_type())


@translates("DIV")
def divide(o: Operation, x: Tensor, y: Tensor) -> Tensor:
    return o.one("RealDiv" if is_float(x.dtype) else "Div", x, y)


@translates("ADD_N")
def add_n(o: Operation, first: Tensor, *rest: Tensor) -> Tensor:
    return o.one("AddN", [first, *rest])


@translates("REAL", "IMAG", "COMPLEX_ABS")
def complex_part(o: Operation, z: Tensor) -> Tensor:
    return o.one(o.entry.name.title().replace("_", ""), z, Tout=np.finfo(z.dtype).dtype)


@translates("RFFT2D")
def fourier(o: Operation, x: Tensor, lengths: Tensor) -> Tensor:
    return o.one("RFFT2D", x, lengths)


@translates("RELU_N1_TO_1", "RELU_0_TO_1")
def clamp(o: Operation, x: Tensor) -> Tensor:
    return activate(x, o.entry.name)


@translates("LEAKY_RELU")
def leaky_relu(o: Operation, x: Tensor, *, alpha: float) -> Tensor:
    return o.one("LeakyRelu", x, alpha=alpha)


@translates("PRELU")
def prelu(o: Operation, x: Tensor, alpha: Tensor) -> Tensor:
    """This is Keras's spelling, which optimizers and writers recognise."""
    return o.one("Relu", x) + -alpha * o.one("Relu", -x)


@translates("HARD_SWISH")
def hard_swish(o: Operation, x: Tensor) -> Tensor:
    return x * (o.one("Relu6", x + 3) * (1 / 6))


@translates("GELU")
def gelu(o: Operation, x: Tensor, *, approximate: bool) -> Tensor:
    if approximate:
        return 0.5 * x * (1 + o.one("Tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * o.one("Pow", x, 3))))
    return 0.5 * x * (1 + o.one("Erf", x * math.sqrt(0.5)))


@translates("SOFTMAX")
def softmax(o: Operation, x: Tensor, *, beta: float) -> Tensor:
    if not beta:  # LiteRT would give every class the same score.
        raise o.entry.record.fault("builtin_options.beta", "is missing or zero")
    return o.one("Softmax", x if beta == 1 else x * beta)


@translates("FAKE_QUANT")
def fake_quant(o: Operation, x: Tensor, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Tensor:
    return o.one("FakeQuantWithMinMaxArgs", x, min=min, max=max, num_bits=num_bits, narrow_range=narrow_range)


@translates(*REDUCERS)
def reduce(o: Operation, x: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
    distinct = axes if axes.const is None else np.unique(axes.const)  # TensorFlow refuses an axis that is named twice.
    return o.one(REDUCERS[o.entry.name], x, distinct, keep_dims=keep_dims)


@translates("ARG_MAX", "ARG_MIN", ignoring="output_type")
def arg_extreme(o: Operation, x: Tensor, axis: Tensor) -> Tensor:
    return o.one(o.entry.name.title().replace("_", ""), x, scalar(axis), output_type=o.result_type())


@translates("CUMSUM")
def cumsum(o: Operation, x: Tensor, axis: Tensor, *, exclusive: bool, reverse: bool) -> Tensor:
    return o.one("Cumsum", x, scalar(axis), exclusive=exclusive, reverse=reverse)


@translates(*(f"UNSORTED_SEGMENT_{how}" for how in ("SUM", "PROD", "MAX", "MIN")))
def unsorted_segments(o: Operation, x: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    return o.one(o.entry.name.title().replace("_", ""), x, ids, scalar(count))


@translates("BUCKETIZE")
def bucketize(o: Operation, x: Tensor, *, boundaries: Array) -> Tensor:
    return o.one("Bucketize", x, boundaries=boundaries.tolist())


@translates("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def random(o: Operation, shape: Tensor, *, seed: int, seed2: int) -> Tensor:
    return o.one(o.entry.name.title().replace("_", ""), shape, dtype=o.result_type(), seed=seed, seed2=seed2)


@translates("MULTINOMIAL")
def multinomial(o: Operation, logits: Tensor, count: Tensor, *, seed: int, seed2: int) -> Tensor:
    return o.one("Multinomial", logits, scalar(count), output_dtype=o.result_type(), seed=seed, seed2=seed2)
