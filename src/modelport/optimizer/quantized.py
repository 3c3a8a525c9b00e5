"""Brings quantized layers into the form that runtimes turn into integer kernels.

That form is a Conv or a Gemm whose data, weights and bias each come straight from a DequantizeLinear.
"""

from __future__ import annotations

import numpy as np

from modelport.graph.dtypes import INT32, Array
from modelport.graph.quantization import QuantParams
from modelport.optimizer.rewriter import Replacement, Rewriter, operands, per_channel, rule, with_constant
from modelport.steps.values import Step, Value


def _dequantized(r: Rewriter, value: Value | None) -> tuple[Value, QuantParams] | None:
    """The levels that `value` is dequantized from, and how."""
    if (step := r.made_by(value, "DequantizeLinear")) is None:
        return None
    levels, scale, zero_point = operands(step)
    if scale.const is None or zero_point.const is None:
        return None
    return levels, QuantParams(scale.const, zero_point.const, step.attrs.get("axis"))


def _emit(r: Rewriter, levels: Array, params: QuantParams) -> Value:
    constants = map(r.b.const, (levels, params.scale, params.zero_point))
    return r.b.emit("DequantizeLinear", *constants, axis=params.axis)


@rule("Transpose", "Reshape")
def rearrange_levels(r: Rewriter, step: Step) -> Replacement:
    """Rearrange a weight's levels once, in place of its real numbers in every run."""
    found, shape = _dequantized(r, step.inputs[0]), step.outputs[0].static_shape
    if found is None or (levels := found[0].const) is None or shape is None or not levels.size:
        return None
    params = found[1]

    def moved(array: Array) -> Array:
        return array.transpose(step.attrs["perm"]) if step.op == "Transpose" else array.reshape(shape)

    if params.axis is None:
        return _emit(r, moved(levels), params)
    channels = np.arange(params.scale.size, dtype=INT32).reshape(params.along(levels.ndim)[0].shape)
    channels = moved(np.broadcast_to(channels, levels.shape))
    for axis in range(len(shape)):
        line = channels[tuple(slice(None) if other == axis else slice(1) for other in range(len(shape)))]
        if (channels == line).all():
            return _emit(r, moved(levels), QuantParams(params.scale[line.ravel()], params.zero_point[line.ravel()], axis))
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
    return r.b.emit("Gemm" if is_product else "Conv", *layer.inputs, _emit(r, levels.astype(INT32), params), **layer.attrs)


@rule("QuantizeLinear")
def pad_levels(r: Rewriter, step: Step) -> Replacement:
    """Zeros around a quantized tensor are its zero point around its levels."""
    padding = r.made_by(step.inputs[0], "Pad")
    found = _dequantized(r, padding.inputs[0]) if padding else None
    if padding is None or found is None or padding.attrs.get("mode", "constant") != "constant":
        return None
    _, amounts, *rest = operands(padding)
    _, scale, zero_point = operands(step)
    pads_zeros = not rest or (len(rest) == 1 and rest[0].const is not None and not rest[0].const.any())
    is_alike = np.array_equal(found[1].scale, scale.const) and np.array_equal(found[1].zero_point, zero_point.const)
    return r.b.emit("Pad", found[0], amounts, zero_point) if pads_zeros and is_alike else None


RULES = (rearrange_levels, fold_bias, pad_levels)
