"""The `Quantized*` ops that TensorFlow's graph tools wrote, with the conversions around them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from modelport.errors import UnsupportedError
from modelport.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT8, DType
from modelport.lowering.builder import Builder
from modelport.lowering.helpers.indexing import along, target_size, with_rank
from modelport.lowering.helpers.levels import LevelRange, plain, plain_type, round_away
from modelport.lowering.helpers.numerics import rounded, type_info
from modelport.lowering.registry import op
from modelport.steps.values import Value

Ints = Sequence[int]

_FRACTION = 2**16
"""One level, in the fixed-point numbers with which 32 bits are brought to 8."""


def _given(b: Builder, x: Value, low: Value, high: Value) -> tuple[Value, LevelRange]:
    x = plain(b, x)
    return x, LevelRange(b, x.dtype, b.reshape(low, []), b.reshape(high, []))


@op("QuantizeV2")
def quantize(
    b: Builder,
    x: Value,
    low: Value,
    high: Value,
    *,
    T: DType,
    mode: str,
    round_mode: str,
    narrow_range: bool,
    axis: int,
    ensure_minimum_range: float,
) -> list[Value]:
    b.require(low <= high, "min_range must not be above max_range")
    if axis == -1:
        low, high = b.reshape(low, []), b.reshape(high, [])
    least = b.maximum(b.maximum(b.emit("Abs", low), b.emit("Abs", high)), 1) * ensure_minimum_range
    low = b.minimum(low, 0)
    high = b.maximum(b.maximum(high, low + least), 0)
    dtype, limits = plain_type(T), np.iinfo(plain_type(T))
    if mode == "SCALED":
        first, last = float(limits.min + narrow_range), float(limits.max)
        ends = ((low, first), (high, last))
        scale = b.minimum(
            *(b.where(end * level > 0, level / end, float(type_info(FLOAT32).max)) for end, level in ends)
        )
        low, high = first / scale, last / scale

    def spread(vector: Value) -> Value:
        return vector if axis == -1 else along(b, vector, b.axis(axis, x.rank), x.rank)

    bounds = LevelRange(b, dtype, spread(low), spread(high))
    inside = b.maximum(b.minimum(x, bounds.high), bounds.low)
    if mode == "SCALED":
        scaled = inside * spread(scale)
        levels = b.emit("Round", scaled) if round_mode == "HALF_TO_EVEN" else round_away(b, scaled)
    elif mode == "MIN_COMBINED":
        scaled = (inside - bounds.low) * b.cast(bounds.steps / bounds.span, FLOAT32)
        levels = round_away(b, scaled + float(limits.min)) if limits.min else scaled + 0.5
    elif mode == "MIN_FIRST":
        levels = bounds.levels(x)
    else:
        raise UnsupportedError(f"its mode {mode!r} is not supported")
    return [b.cast(levels, dtype), low, high]


@op("Dequantize")
def dequantize(
    b: Builder, x: Value, low: Value, high: Value, *, mode: str, narrow_range: bool, axis: int, dtype: DType
) -> Value:
    x = plain(b, x)
    levels, limits = b.cast(x, FLOAT32), np.iinfo(x.dtype)
    if axis != -1:
        low, high = (along(b, bound, b.axis(axis, x.rank), x.rank) for bound in (low, high))
    if mode == "SCALED":
        step = high / limits.max
        return b.cast(levels * (b.maximum(step, low / (limits.min + narrow_range)) if limits.min else step), dtype)
    step = (high - low) / (limits.max - limits.min)
    if mode == "MIN_FIRST":
        low = b.where(b.equal(step, 0), low, round_away(b, low / step) * step)
        return b.cast((low - step * limits.min) + levels * step, dtype)
    if mode != "MIN_COMBINED":
        raise UnsupportedError(f"its mode {mode!r} is not supported")
    return b.cast((levels - limits.min) * step + low, dtype)


@op("RequantizationRange")
def used_range(b: Builder, x: Value, low: Value, high: Value) -> list[Value]:
    x, bounds = _given(b, x, low, high)
    least, most = (bounds.real(b.emit(reduction, x, keepdims=0)) for reduction in ("ReduceMin", "ReduceMax"))
    return [b.minimum(least, 0), most]


def _floor_div(b: Builder, x: Value, divisor: int) -> Value:
    return (x - b.emit("Mod", x, divisor)) / divisor


@op("Requantize", ignoring=("out_type",))
def requantize(b: Builder, x: Value, low: Value, high: Value, new_low: Value, new_high: Value) -> list[Value]:
    """From qint32 to quint8, the only kernel there is."""
    x, old = _given(b, x, low, high)
    new = LevelRange(b, UINT8, b.reshape(new_low, []), b.reshape(new_high, []))
    b.require((new.low <= 0) & (new.low <= new.high), "the new range must start at or below zero")

    def per_level(real: Value) -> Value:
        return b.where(new.is_empty, 0, real / new.span)

    centre = b.cast(b.cast(old.low + old.high, FLOAT64) / 2, FLOAT32)
    scale = b.cast(per_level(old.span * (255.0 * _FRACTION)), INT64)
    start = b.cast(centre * b.cast(per_level(b.const(255.0, FLOAT64)), FLOAT32) * _FRACTION, INT64)
    offset = start - rounded(b, per_level(b.cast(new.low, FLOAT64) * (255.0 * _FRACTION))) + _FRACTION // 2
    return new.with_bounds(
        new.clamped(_floor_div(b, _floor_div(b, b.cast(x, INT64) * scale, 2**32) + offset, _FRACTION))
    )


@op("QuantizeDownAndShrinkRange", ignoring=("out_type",))
def shrink_range(b: Builder, x: Value, low: Value, high: Value) -> list[Value]:
    return requantize(b, x, low, high, *used_range(b, x, low, high))


def _product(b: Builder, name: str, x: Value, y: Value, bounds: Sequence[Value], **attrs: Any) -> list[Value]:
    """The op `name` on the distances from each zero. Float64 holds their sums exactly, and has fast kernels."""
    (x, of_x), (y, of_y) = _given(b, x, *bounds[:2]), _given(b, y, *bounds[2:])
    factors = (b.cast(z, FLOAT64) - b.cast(own.unclamped_level(0), FLOAT64) for z, own in ((x, of_x), (y, of_y)))
    step = ((of_x.high - of_x.low) / of_x.steps) * ((of_y.high - of_y.low) / of_y.steps)
    return [b.cast(b.op(name, *factors, **attrs), INT32), step * -(2.0**31), step * 2.0**31]


@op("QuantizedConv2D", ignoring=("out_type",))
def conv(
    b: Builder, x: Value, filters: Value, *bounds: Value, strides: Ints, padding: str, dilations: Ints
) -> list[Value]:
    return _product(b, "Conv2D", x, filters, bounds, strides=strides, padding=padding, dilations=dilations)


@op("QuantizedMatMul", ignoring=("Toutput", "Tactivation"))
def matmul(b: Builder, x: Value, y: Value, *bounds: Value, transpose_a: bool, transpose_b: bool) -> list[Value]:
    return _product(b, "MatMul", x, y, bounds, transpose_a=transpose_a, transpose_b=transpose_b)


@op("QuantizedMul")
def multiply(b: Builder, x: Value, y: Value, *bounds: Value) -> list[Value]:
    return _product(b, "Mul", x, y, bounds)


def _room_for(b: Builder, ranges: Sequence[LevelRange], factor: int) -> LevelRange:
    widest = reduce(b.maximum, (end for own in ranges for end in (own.high, -own.low))) * factor
    return LevelRange(b, INT32, -widest, widest)


@op("QuantizedBiasAdd", ignoring=("out_type",))
def bias_add(b: Builder, x: Value, bias: Value, *bounds: Value) -> list[Value]:
    terms = [_given(b, x, *bounds[:2]), _given(b, bias, *bounds[2:])]
    total = _room_for(b, [own for _, own in terms], 2**17)
    first, second = (total.levels(own.reals(term)) for term, own in terms)
    return total.with_bounds(first + second + b.cast(total.level(0), INT32))


@op("QuantizedAdd")
def add(b: Builder, x: Value, y: Value, *bounds: Value) -> list[Value]:
    terms = [_given(b, x, *bounds[:2]), _given(b, y, *bounds[2:])]
    total, parts = _room_for(b, [own for _, own in terms], 2**14), []
    for term, own in terms:
        zero, one = (total.unclamped_level(own.real(b.const(level))) for level in (0, 1))
        parts.append(total.clamped(zero + b.cast(term, INT64) * (one - zero)))
    return total.with_bounds(parts[0] + parts[1])


@op("QuantizedRelu", "QuantizedRelu6", ignoring=("out_type",))
def relu(b: Builder, x: Value, low: Value, high: Value) -> list[Value]:
    x, bounds = _given(b, x, low, high)
    result = b.maximum(x, b.cast(bounds.level(0), x.dtype))
    return bounds.with_bounds(b.minimum(result, b.cast(bounds.level(6), x.dtype)) if "6" in b.node.op else result)


@op("QuantizedMaxPool", "QuantizedAvgPool")
def pool(b: Builder, x: Value, low: Value, high: Value, *, ksize: Ints, strides: Ints, padding: str) -> list[Value]:
    x, bounds = _given(b, x, low, high)
    name = b.node.op.removeprefix("Quantized")
    # An average is rounded down, so it must be exact where it is whole.
    wide = b.cast(x, FLOAT64 if name == "AvgPool" else FLOAT32)
    return bounds.with_bounds(b.op(name, wide, ksize=ksize, strides=strides, padding=padding))


@op("QuantizedReshape")
def reshape(b: Builder, x: Value, shape: Value, low: Value, high: Value) -> list[Value]:
    x, bounds = _given(b, x, low, high)
    return bounds.with_bounds(b.op("Reshape", x, shape))


@op("QuantizedConcat")
def concat(b: Builder, axis: Value, parts: list[Value], lows: list[Value], highs: list[Value]) -> list[Value]:
    given = [_given(b, *entry) for entry in zip(parts, lows, highs, strict=True)]
    low = b.minimum(reduce(b.minimum, (own.low for _, own in given)), 0)
    high = reduce(b.maximum, (own.high for _, own in given))
    joined = LevelRange(b, given[0][0].dtype, low, high)
    if joined.lowest:
        joined = _room_for(b, [joined], 1)._replace(dtype=joined.dtype)
    moved = [
        b.where(b.equal(own.low, joined.low) & b.equal(own.high, joined.high), part, joined.levels(own.reals(part)))
        for part, own in given
    ]
    return joined.with_bounds(b.op("ConcatV2", moved, axis))


@op("QuantizedResizeBilinear")
def resize(
    b: Builder, x: Value, size: Value, low: Value, high: Value, *, align_corners: bool, half_pixel_centers: bool
) -> list[Value]:
    x = with_rank(b, plain(b, x), 4, "its input")
    if x.dtype == FLOAT32:
        sampling = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
        return [b.op("ResizeBilinear", x, size, **sampling), low, high]
    y, one = b.cast(x, INT64), 2**7 if x.dtype == UINT8 else 2**30
    for axis, count in zip((2, 1), target_size(b, size)[::-1], strict=True):
        length, shift = b.dim(x, axis), 0.5 * half_pixel_centers
        corner = b.cast((count > 1) & align_corners, INT64)
        scale = b.cast(length - corner, FLOAT32) / b.cast(count - corner, FLOAT32)
        places = (b.cast(b.arange(count), FLOAT32) + shift) * scale - shift
        sides = (b.emit("Clip", b.cast(b.emit(way, places), INT64), 0, length - 1) for way in ("Floor", "Ceil"))
        first, second = (b.emit("Gather", y, side, axis=axis) for side in sides)
        share = along(b, b.cast((places - b.emit("Floor", places)) * one, INT64), axis, 4)
        y = first * one + (second - first) * share if axis == 2 else first + (second - first) / one * share
    return [b.cast((y + one // 2) / one, x.dtype), low, high]


@op("QuantizedBatchNormWithGlobalNormalization", ignoring=("out_type",))
def batch_norm(b: Builder, *inputs: Value, variance_epsilon: float, scale_after_normalization: bool) -> list[Value]:
    given = (_given(b, *inputs[start : start + 3]) for start in range(0, len(inputs), 3))
    x, mean, variance, offset, gain = (own.real(levels) for levels, own in given)
    scale = 1 / b.emit("Sqrt", variance + variance_epsilon)
    scale = scale * gain if scale_after_normalization else scale
    result = LevelRange(b, INT32, b.const(-(2.0**20)), b.const(2.0**20))
    products = b.cast(result.level(x) * result.level(scale), INT32)
    return result.with_bounds(b.cast(products, INT64) / result.level(1) + result.level(-mean * scale + offset))


@op("QuantizedInstanceNorm")
def instance_norm(
    b: Builder,
    x: Value,
    low: Value,
    high: Value,
    *,
    output_range_given: bool,
    given_y_min: float,
    given_y_max: float,
    variance_epsilon: float,
    min_separation: float,
) -> list[Value]:
    x, bounds = _given(b, x, low, high)
    wide, axes = b.cast(x, FLOAT32), b.vector([1, 2])
    centred = (wide - b.emit("ReduceMean", wide, axes)) * bounds.step
    normal = centred / b.emit("Sqrt", b.emit("ReduceMean", centred * centred, axes) + variance_epsilon)
    if output_range_given:
        low, high = b.const(given_y_min, FLOAT32), b.const(given_y_max, FLOAT32)
    else:
        low, high = (b.emit(reduction, normal, keepdims=0) for reduction in ("ReduceMin", "ReduceMax"))
    result = LevelRange(b, x.dtype, low, b.where(high - low < min_separation, low + min_separation, high))
    return result.with_bounds(result.levels(normal))
