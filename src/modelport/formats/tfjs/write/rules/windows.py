"""Rules for the windows that TF.js's wasm backend gets wrong. It starts three of its maxima at zero."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from modelport.graph.building.builder import Tensor
from modelport.graph.building.rewriter import Rewrite, RuleSet
from modelport.graph.dtypes import FLOAT32, INT32, is_float

AS_PATCHES, CHANNELS_LAST = RuleSet(), RuleSet()

_LOWEST = float(np.finfo(FLOAT32).min) / 2
"""Low enough to lose every comparison, with room for a filter to be added."""


def _same_padding(r: Rewrite, x: Tensor, spans: Sequence[int], strides: Sequence[int]) -> list[list[Tensor | int]]:
    """What `SAME` adds to each axis of images, for windows of these heights and widths."""
    paddings: list[list[Tensor | int]] = [[0, 0]]
    for axis, span, stride in zip((1, 2), spans, strides, strict=True):
        size = r.tensor(x.size(axis), INT32)
        total = r.one("Maximum", (size - 1) // stride * stride + span - size, 0)
        paddings.append([total // 2, total - total // 2])
    return [*paddings, [0, 0]]


def _patches(r: Rewrite, x: Tensor, window: Sequence[int], rates: Sequence[int], fill: float, like: Tensor) -> Tensor:
    """Return the windows of `x`, which has the sizes of `like`, as [batch, height, width, place, channel]."""
    strides = r.attrs["strides"]
    if r.attrs["padding"] == "SAME":
        spans = [(size - 1) * rate + 1 for size, rate in zip(window, rates[1:3], strict=True)]
        x = r.one("PadV2", x, _same_padding(r, like, spans, strides[1:3]), r.constant(fill, x.dtype))
    x = x.reshape([*(r.one("Shape", x).item(axis) for axis in range(3)), like.size(3)])
    flat = r.one("ExtractImagePatches", x, ksizes=(1, *window, 1), strides=strides, rates=rates, padding="VALID")
    return flat.reshape(
        r.concat(r.one("Shape", flat).rows(0, 3), r.tensor([window[0] * window[1], like.size(3)], INT32))
    )


@AS_PATCHES.rule("Dilation2D")
def dilation(r: Rewrite, x: Tensor, kernel: Tensor) -> Tensor | None:
    if not is_float(x.dtype):
        return None
    window = kernel.known_size(0), kernel.known_size(1)
    patches = _patches(r, x, window, r.attrs["rates"], _LOWEST, x)
    return r.one("Max", patches + kernel.reshape([window[0] * window[1], -1]), 3)


@AS_PATCHES.rule("MaxPoolWithArgmax")
def max_pool_with_argmax(r: Rewrite, x: Tensor) -> list[Tensor]:
    window, ones = r.attrs["ksize"][1:3], (1, 1, 1, 1)
    shape, count = r.one("Shape", x), r.one("Size", x)
    places = r.range(count).reshape(shape)
    patches = _patches(r, x.cast(FLOAT32), window, ones, _LOWEST, x)
    is_best = r.one("Equal", patches, r.one("Max", patches, 3, keep_dims=True))
    # Among equals TensorFlow takes the first, which has the lowest index.
    best = r.one("Min", r.select(is_best, _patches(r, places, window, ones, 0, x), count), 3)
    values = r.one("GatherV2", x.reshape([-1]), best, 0)
    index = best if r.attrs["include_batch_in_index"] else best % r.one("Prod", shape.rows(1), 0)
    return [values, index.cast(r.attrs["Targmax"])]


@CHANNELS_LAST.rule("MaxPool3D")
def max_pool_3d(r: Rewrite, x: Tensor) -> Tensor | None:
    """Pool each slice, and then across the slices."""
    window, strides, padding = r.attrs["ksize"], r.attrs["strides"], r.attrs["padding"]
    if (window[0], window[4], strides[0], strides[4]) != (1, 1, 1, 1):
        return None
    batch, depth, height, width, channels = x.sizes()
    slices = x.reshape([batch * depth, height, width, channels])
    flat = r.one("MaxPool", slices, ksize=(1, *window[2:]), strides=(1, *strides[2:]), padding=padding)
    height, width = (r.one("Shape", flat).item(axis) for axis in (1, 2))
    columns = flat.reshape([batch, depth, height * width, channels])
    pooled = r.one("MaxPool", columns, ksize=(1, window[1], 1, 1), strides=(1, strides[1], 1, 1), padding=padding)
    return pooled.reshape([batch, r.one("Shape", pooled).item(1), height, width, channels])


@CHANNELS_LAST.rule("Conv2D", "DepthwiseConv2dNative")
def convolution_with_gaps(r: Rewrite, x: Tensor, kernel: Tensor) -> Tensor | None:
    """Where a stride passes a window by more than one, `SAME` would need less than no padding, and wasm gives zeros."""
    if r.attrs["padding"] != "SAME" or kernel.shape is None or None in kernel.shape[:2]:
        return None
    strides, rates = r.attrs["strides"][1:3], r.attrs["dilations"][1:3]
    spans = [(kernel.known_size(axis) - 1) * rates[axis] + 1 for axis in (0, 1)]
    if all(stride <= span + 1 for stride, span in zip(strides, spans, strict=True)):
        return None
    return r.again(r.one("Pad", x, _same_padding(r, x, spans, strides)), kernel, padding="VALID")
