"""Brings quantized layers into the form that runtimes turn into integer kernels.

That form is a Conv or a Gemm whose data, weights and bias each come straight from a DequantizeLinear.
"""

from __future__ import annotations

import numpy as np

from modelport.graph.dtypes import FLOAT32, INT32, Array
from modelport.graph.quantization import QuantParams
from modelport.optimizer.activations import bounds_of
from modelport.optimizer.rewriter import Replacement, Rewriter, operands, per_channel, rule, with_constant
from modelport.steps.values import Step, Value

_REARRANGING = ("Reshape", "Squeeze", "Transpose", "Unsqueeze")


def _dequantized(r: Rewriter, value: Value | None) -> tuple[Value, QuantParams] | None:
    """The levels that `value` is dequantized from, and how."""
    if (step := r.made_by(value, "DequantizeLinear")) is None:
        return None
    levels, scale, zero_point = operands(step)
    if scale.const is None or zero_point.const is None:
        return None
    return levels, QuantParams(scale.const, zero_point.const, step.attrs.get("axis"))


def _emit(r: Rewriter, levels: Value | Array, params: QuantParams) -> Value:
    constants = map(r.b.const, (levels, params.scale, params.zero_point))
    return r.b.emit("DequantizeLinear", *constants, axis=params.axis)


@rule(*_REARRANGING)
def rearrange_levels(r: Rewriter, step: Step) -> Replacement:
    """Rearrange levels in place of their real numbers, which for a weight is then done only once."""
    if (found := _dequantized(r, step.inputs[0])) is None:
        return None
    source, params = found
    if params.axis is None:
        return _emit(r, r.b.emit(step.op, source, *step.inputs[1:], **step.attrs), params)
    levels, shape = source.const, step.outputs[0].static_shape
    if levels is None or shape is None or not levels.size:
        return None

    def moved(array: Array) -> Array:
        return array.transpose(step.attrs["perm"]) if step.op == "Transpose" else array.reshape(shape)

    channels = np.arange(params.scale.size, dtype=INT32).reshape(params.along(levels.ndim)[0].shape)
    channels = moved(np.broadcast_to(channels, levels.shape))
    for axis in range(len(shape)):
        line = channels[tuple(slice(None) if other == axis else slice(1) for other in range(len(shape)))]
        if (channels == line).all():
            return _emit(
                r, moved(levels), QuantParams(params.scale[line.ravel()], params.zero_point[line.ravel()], axis)
            )
    return None


@rule("Add")
def fold_bias(r: Rewriter, step: Step) -> Replacement:
    """A bias after a quantized layer. The kernel adds it to its integer sums, so it takes their scale."""
    found = with_constant(step)
    layer = r.only_use_of(found[0], "Conv", "MatMul") if found else None
    if found is None or layer is None or len(layer.inputs) != 2:
        return None
    data, weights = (_dequantized(r, value) for value in layer.inputs)
    if data is None or weights is None or (bias := per_channel(found[1], found[0])) is None:
        return None
    is_product = layer.op == "MatMul"
    if weights[1].axis not in (None, int(is_product)) or (is_product and found[0].rank != 2):
        return None
    scale = np.asarray(data[1].scale * weights[1].scale)
    with np.errstate(all="ignore"):
        levels = np.rint(bias.astype(np.float64) / scale)
    if not (np.abs(levels) < 2**31).all():
        return None
    params = QuantParams(scale, np.zeros(scale.shape, INT32), 0 if scale.ndim else None)
    r.b.origin = layer.origin
    return r.b.emit(
        "Gemm" if is_product else "Conv", *layer.inputs, _emit(r, levels.astype(INT32), params), **layer.attrs
    )


@rule("QuantizeLinear")
def quantize_before_rearranging(r: Rewriter, step: Step) -> Replacement:
    if (move := r.only_use_of(step.inputs[0], *_REARRANGING)) is None:
        return None
    levels = r.b.emit("QuantizeLinear", move.inputs[0], *step.inputs[1:])
    return r.b.emit(move.op, levels, *move.inputs[1:], **move.attrs)


@rule("QuantizeLinear")
def clamp_levels(r: Rewriter, step: Step) -> Replacement:
    """Rounding keeps the order of numbers, so an activation can follow it. Mostly the levels' range is the same."""
    bounds, (_, scale, zero_point) = (
        bounds_of(r.only_use_of(step.inputs[0], "Clip", "Max", "Min", "Relu")),
        operands(step),
    )
    if bounds is None or scale.const is None or zero_point.const is None or not bounds[1] <= bounds[2]:
        return None
    low, high = QuantParams(scale.const, zero_point.const).quantize(np.array(bounds[1:], FLOAT32), zero_point.dtype)
    levels, whole = r.b.emit("QuantizeLinear", bounds[0], scale, zero_point), np.iinfo(zero_point.dtype)
    return levels if (low, high) == (whole.min, whole.max) else r.b.emit("Clip", levels, low, high)


@rule("QuantizeLinear")
def drop_round_trip(r: Rewriter, step: Step) -> Replacement:
    found = _dequantized(r, step.inputs[0])
    return found[0] if found and _has_params(step, found[1]) else None


def _has_params(step: Step, params: QuantParams) -> bool:
    pairs = zip(operands(step)[1:], (params.scale, params.zero_point), strict=True)
    return all(value.const is not None and np.array_equal(value.const, array) for value, array in pairs)


@rule("QuantizeLinear")
def pad_levels(r: Rewriter, step: Step) -> Replacement:
    """Zeros around a quantized tensor are its zero point around its levels."""
    padding = r.made_by(step.inputs[0], "Pad")
    found = _dequantized(r, padding.inputs[0]) if padding else None
    if padding is None or found is None or padding.attrs.get("mode", "constant") != "constant":
        return None
    _, amounts, *rest = operands(padding)
    pads_zeros = not rest or (len(rest) == 1 and rest[0].const is not None and not rest[0].const.any())
    return r.b.emit("Pad", found[0], amounts, step.inputs[2]) if pads_zeros and _has_params(step, found[1]) else None


RULES = (rearrange_levels, fold_bias, quantize_before_rearranging, clamp_levels, drop_round_trip, pad_levels)
