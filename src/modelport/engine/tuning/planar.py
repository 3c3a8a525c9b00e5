"""Respells convolutions as the kind that is fastest: mostly plain two-dimensional ones, which have blocked kernels."""

from __future__ import annotations

import numpy as np

from modelport.engine.tuning.convolutions import constant_parameters
from modelport.engine.tuning.rewriter import Replacement, Rewriter, rule
from modelport.ops.values import Step

_FEW_OUTPUTS = 4
_MANY_INPUTS = 16
_MOST_WASTE = 2
"""How many times as many multiplications may be done, the added ones being by zero."""


@rule("ConvTranspose")
def transposed_as_subpixel(r: Rewriter, step: Step) -> Replacement:
    """Each position within a stride is a convolution of its own, and DepthToSpace interleaves them."""
    parameters, shape = constant_parameters(step), step.outputs[0].shape
    if parameters is None or shape is None or len(shape) != 4 or step.attrs.get("group", 1) != 1:
        return None
    x, weights, bias = parameters
    stride, across = step.attrs.get("strides", [1, 1])
    if None in (*shape[2:], *x.dims[2:]) or stride != across or max(step.attrs.get("dilations", [1])) > 1:
        return None
    inputs, outputs, *kernel = weights.shape
    if outputs * stride**2 <= _FEW_OUTPUTS:
        return None
    taps = [-(-size // stride) for size in kernel]
    if np.prod(taps) * stride**2 > _MOST_WASTE * np.prod(kernel) or {"auto_pad", "output_shape"} & step.attrs.keys():
        return None

    whole = np.zeros((inputs, outputs, taps[0] * stride, taps[1] * stride), weights.dtype)
    whole[..., : kernel[0], : kernel[1]] = weights
    phases = whole.reshape(inputs, outputs, taps[0], stride, taps[1], stride)[:, :, ::-1, :, ::-1]
    stacked = phases.transpose(3, 5, 1, 0, 2, 4).reshape(-1, inputs, *taps)
    before, after, starts, stops = [], [], [], []
    for axis, (count, cropped) in enumerate(zip(taps, step.attrs.get("pads", [0, 0]), strict=False), 2):
        skipped = min(cropped // stride, count - 1)
        end = cropped + step.outputs[0].known_dim(axis)
        before.append(count - 1 - skipped)
        after.append(max(-(-end // stride) - x.known_dim(axis), 0))
        starts.append(cropped - skipped * stride)
        stops.append(end - skipped * stride)
    b = r.b
    y = b.emit("Conv", x, stacked, np.tile(bias, stride**2), pads=[*before, *after])
    y = y if stride == 1 else b.emit("DepthToSpace", y, blocksize=stride, mode="DCR")
    return y if y.dims[2:] == shape[2:] else b.emit("Slice", y, *map(b.vector, (starts, stops, [2, 3])))


@rule("Conv")
def volume_as_images(r: Rewriter, step: Step) -> Replacement:
    """Each output plane is a convolution of the input planes under the kernel, taken together as channels."""
    parameters, shape = constant_parameters(step), step.outputs[0].static_shape
    if parameters is None or shape is None or len(shape) != 5 or 0 in shape or step.attrs.get("group", 1) != 1:
        return None
    x, weights, bias = parameters
    if x.static_shape is None or "auto_pad" in step.attrs:
        return None
    b, (batch, outputs, depth, *plane) = r.b, shape
    strides, dilations = (list(step.attrs.get(key, [1] * 3)) for key in ("strides", "dilations"))
    pads = list(step.attrs.get("pads", [0] * 6))
    planes = b.transpose(x, [0, 2, 1, 3, 4])
    if pads[0] or pads[3]:
        planes = b.emit("Pad", planes, b.vector([0, pads[0], 0, 0, 0, 0, pads[3], 0, 0, 0]))
    under_kernel = np.arange(depth)[:, None] * strides[0] + np.arange(weights.shape[2]) * dilations[0]
    images = b.reshape(
        b.emit("Gather", planes, b.const(under_kernel), axis=1), [batch * depth, -1, *x.static_shape[3:]]
    )
    kernel = weights.transpose(0, 2, 1, 3, 4).reshape(outputs, -1, *weights.shape[3:])
    y = b.emit("Conv", images, kernel, bias, strides=strides[1:], dilations=dilations[1:], pads=pads[1:3] + pads[4:])
    return b.transpose(b.reshape(y, [batch, depth, outputs, *plane]), [0, 2, 1, 3, 4])


@rule("Conv")
def few_outputs_as_transposed(r: Rewriter, step: Step) -> Replacement:
    """A last layer of one to four channels would fill a block with zeros. ConvTranspose is one matrix product."""
    parameters = constant_parameters(step)
    if parameters is None or parameters[1].ndim != 4 or parameters[0].static_shape is None:
        return None
    x, weights, bias = parameters
    outputs, inputs, *kernel = weights.shape
    plain = max([step.attrs.get("group", 1), *step.attrs.get("strides", ()), *step.attrs.get("dilations", ())]) == 1
    crops = [size - 1 - pad for size, pad in zip(kernel * 2, step.attrs.get("pads", [0] * 4), strict=True)]
    if outputs > _FEW_OUTPUTS or inputs < _MANY_INPUTS or not plain or "auto_pad" in step.attrs:
        return None
    if kernel == [1, 1] or min(crops) < 0 or not step.outputs[0].size:
        return None
    return r.b.emit("ConvTranspose", x, weights.transpose(1, 0, 2, 3)[:, :, ::-1, ::-1], bias, pads=crops)


RULES = (transposed_as_subpixel, few_outputs_as_transposed, volume_as_images)
