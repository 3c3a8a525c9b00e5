"""Filters over sound have long kernels and few outputs, which leave most of a convolution kernel's registers idle."""

from __future__ import annotations

import numpy as np

from modelport.lowering.builder import Builder
from modelport.optimizer.convolutions import constant_parameters, may_copy
from modelport.optimizer.nonfinite import Kernel, is_finite
from modelport.steps.blocks import choose
from modelport.steps.values import Step, Value

_BLOCKS_AT_ONCE = 4
_MOST_ZEROS_FOR_EACH_TAP = 0.6
_LEAST_PRODUCTS = 1 << 22


def neighbours_as_channels(block_size: int, b: Builder, step: Step, x: Value, kernel: Kernel) -> Value | None:
    """A guard that computes a few neighbouring outputs as channels of one, from shifted copies of the weights.

    The copies are filled with zeros, which would spread a NaN, so an input that is not finite takes the plain kernel.
    """
    parameters, shape = constant_parameters(step), step.outputs[0].static_shape
    if parameters is None or shape is None or len(shape) != 4 or 0 in shape or "auto_pad" in step.attrs:
        return None
    _, weights, bias = parameters
    (batch, outputs, height, width), taps = shape, weights.shape[3]
    down, across = step.attrs.get("strides", [1, 1])
    count = min(_BLOCKS_AT_ONCE * block_size // outputs, int(taps * _MOST_ZEROS_FOR_EACH_TAP / across) + 1, width)
    if count < _BLOCKS_AT_ONCE or batch * height * width * block_size * weights[0].size < _LEAST_PRODUCTS:
        return None
    if max([step.attrs.get("group", 1), *step.attrs.get("dilations", ())]) > 1 or not may_copy(b, weights):
        return None
    margins = [[(0, 0)] * 3 + [(index * across, (count - 1 - index) * across)] for index in range(count)]
    shifted = np.concatenate([np.pad(weights, margin) for margin in margins])
    *pads, right = step.attrs.get("pads", [0] * 4)

    def together() -> list[Value]:
        attrs = {"strides": [down, count * across], "pads": [*pads, right + -width % count * across]}
        y = b.reshape(b.emit("Conv", x, shifted, np.tile(bias, count), **attrs), [batch, count, outputs * height, -1])
        return [b.slice(b.reshape(b.transpose(y, [0, 2, 3, 1]), [batch, outputs, height, -1]), 3, 0, width)]

    return choose(b, is_finite(b, x), together, lambda: [kernel(x)])[0]
