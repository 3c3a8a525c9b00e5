"""Simulated and stored quantization. A last bit decides a whole step, so formulas round in TensorFlow's order."""

from __future__ import annotations

import numpy as np

from modelport.errors import InputError, UnsupportedError
from modelport.graph.dtypes import FLOAT32, INT8, INT64, UINT8, DType
from modelport.graph.quantization import DEQUANTIZE_OP, QUANTIZE_OP, STORED_OP, QuantParams
from modelport.lowering.builder import Builder
from modelport.lowering.helpers.indexing import along, known_int
from modelport.lowering.helpers.numerics import rounded, type_info
from modelport.lowering.registry import op
from modelport.steps.values import Value


def _fake_quant(b: Builder, x: Value, low: Value, high: Value, bits: int, narrow: bool, *, divides: bool) -> Value:
    if not 2 <= bits <= 16:
        raise InputError(f"num_bits must be from 2 to 16, not {bits}")
    first, last = int(narrow), 2**bits - 1
    unused = b.equal(low, 0) & b.equal(high, 0)
    span = b.where(unused, 1, high - low)
    step, inverse = span / (last - first), (last - first) / span
    # The range moves until zero is one of its levels.
    zero = b.cast(rounded(b, b.emit("Clip", first - low / step, first, last)), FLOAT32)
    low, high = (first - zero) * step, (last - zero) * step
    if low.shape == high.shape == ():
        shifted = b.emit("Clip", x, low, high) - low
    else:
        shifted = b.maximum(b.minimum(x, high), low) - low
    levels = (shifted / step if divides else shifted * inverse) - b.emit("Floor", 0.5 - low * inverse)
    return b.emit("Floor", levels + 0.5) * b.where(unused, 0, step)


@op("FakeQuantWithMinMaxArgs")
def fake_quant_fixed(b: Builder, x: Value, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Value:
    if not min < max:
        raise InputError(f"min must be below max, but they are {min} and {max}")
    return _fake_quant(b, x, b.const(min, FLOAT32), b.const(max, FLOAT32), num_bits, narrow_range, divides=False)


@op("FakeQuantWithMinMaxVars")
def fake_quant(b: Builder, x: Value, low: Value, high: Value, *, num_bits: int, narrow_range: bool) -> Value:
    return _fake_quant(b, x, b.reshape(low, []), b.reshape(high, []), num_bits, narrow_range, divides=True)


@op("FakeQuantWithMinMaxVarsPerChannel")
def fake_quant_channels(b: Builder, x: Value, low: Value, high: Value, *, num_bits: int, narrow_range: bool) -> Value:
    for bound in (low, high):
        b.require(b.equal(b.size(bound), b.dim(x, -1)), "it needs one min and one max for each channel")
    return _fake_quant(b, x, low, high, num_bits, narrow_range, divides=False)


@op("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    b: Builder,
    x: Value,
    low: Value,
    high: Value,
    bits: Value | None = None,
    *,
    signed_input: bool,
    range_given: bool,
    narrow_range: bool = False,
    axis: int = -1,
    num_bits: int = 8,
    round_mode: str = "HALF_TO_EVEN",
) -> Value:
    if round_mode not in ("HALF_TO_EVEN", "HALF_UP"):
        raise UnsupportedError(f"its round_mode {round_mode!r} is not supported")
    num_bits = num_bits if bits is None else known_int(bits, "num_bits")
    if not 0 < num_bits < 63 - signed_input:
        raise InputError(f"num_bits must be from 1 to {62 - signed_input}, not {num_bits}")
    first, last = (
        (narrow_range - 2 ** (num_bits - 1), 2 ** (num_bits - 1) - 1) if signed_input else (0, 2**num_bits - 1)
    )
    if not range_given:
        others = b.const([other for other in range(x.rank) if other != axis], INT64)
        low, high = b.op("Min", x, others), b.op("Max", x, others)
    elif axis == -1:
        b.require(low <= high, "input_min must not be above input_max")
    if axis != -1:
        low, high = (along(b, bound, b.axis(axis, x.rank), x.rank) for bound in (low, high))
    # Whichever end needs the coarser steps decides them, and the other end moves out to its last level.
    unbounded = float(type_info(x.dtype).max)
    ends = ((low, float(first)), (high, float(last)))
    from_low, from_high = (b.where(end * level > 0, level / end, unbounded) for end, level in ends)
    by_low = from_low < from_high
    scale, step = b.where(by_low, from_low, from_high), b.where(by_low, low / float(first), high / float(last))
    if range_given:
        x = b.maximum(
            b.minimum(x, b.where(by_low, step * float(last), high)), b.where(by_low, low, step * float(first))
        )
    levels = b.emit("Round", x * scale) if round_mode == "HALF_TO_EVEN" else b.emit("Floor", x * scale + 0.5)
    return levels * step


@op("QuantizeAndDequantize")
def quantize_and_dequantize_fixed(
    b: Builder, x: Value, *, input_min: float, input_max: float, signed_input: bool, range_given: bool, num_bits: int
) -> Value:
    low, high = b.const(input_min, x.dtype), b.const(input_max, x.dtype)
    return quantize_and_dequantize(
        b, x, low, high, signed_input=signed_input, range_given=range_given, num_bits=num_bits
    )


# Between a QuantizeLinear and a DequantizeLinear, levels are always unsigned. On x86 processors without VNNI, ONNX
# Runtime's kernels for signed weights saturate, and give wrong sums.


def _unsigned(b: Builder, scale: Value, zero_point: Value, dtype: DType) -> tuple[Value, Value]:
    return scale, b.cast(zero_point + 128 * (dtype == INT8), UINT8)


@op(QUANTIZE_OP)
def quantize_linear(b: Builder, x: Value, scale: Value, zero_point: Value, *, dtype: DType) -> Value:
    meaning, argument = b.meanings.get(x, ("", x))
    if meaning == "Sigmoid":  # Its long spelling keeps digits that eight bits do not have, and has no integer kernel.
        x = b.emit("Sigmoid", argument)
    levels = b.emit("QuantizeLinear", x, *_unsigned(b, scale, zero_point, dtype))
    if dtype == UINT8:
        return levels
    signed = b.cast(b.emit("BitwiseXor", levels, 128), INT8)
    b.meanings[signed] = QUANTIZE_OP, levels
    return signed


@op(DEQUANTIZE_OP)
def dequantize_linear(b: Builder, x: Value, scale: Value, zero_point: Value) -> Value:
    meaning, levels = b.meanings.get(x, ("", x))
    if meaning != QUANTIZE_OP:
        levels = x if x.dtype == UINT8 else b.emit("BitwiseXor", b.cast(x, UINT8), 128)
    return b.emit("DequantizeLinear", levels, *_unsigned(b, scale, zero_point, x.dtype))


@op(STORED_OP)
def stored_levels(b: Builder, x: Value, *, params: QuantParams, dtype: DType) -> Value:
    """Give a constant as the levels that it was stored as, unless it has been replaced by other numbers."""
    if x.const is None or not np.array_equal(params.dequantize(levels := params.quantize(x.const, dtype)), x.const):
        return x
    shift = -np.iinfo(dtype).min
    zero_point = (params.zero_point + shift).astype(UINT8)
    unsigned = b.const((levels.astype(np.int16) + shift).astype(UINT8))
    return b.emit("DequantizeLinear", unsigned, b.const(params.scale), b.const(zero_point), axis=params.axis)
