"""The gradients of pools, and those of convolutions with respect to their filters."""

from __future__ import annotations

from collections.abc import Sequence

from modelport.graph.dtypes import INT64
from modelport.lowering.builder import Builder
from modelport.lowering.helpers.indexing import entries, known_ints, product, quotient, require_same_shape, sizes_of
from modelport.lowering.helpers.numerics import type_info
from modelport.lowering.helpers.windows import DataFormat, Window
from modelport.lowering.ops.pooling import without_nans
from modelport.lowering.registry import op
from modelport.steps.values import Value

Ints = Sequence[int]

_MISFIT = "the gradient does not have the shape of the result"


def _places(b: Builder, window: Window, lengths: Sequence[int | Value]) -> Value:
    """Each window element's position in an image, from 1, as [1, *windows, elements, 1]. Padding is at 0."""
    return window.patches(b, b.reshape(b.arange(product(lengths)) + 1, [1, 1, *lengths]))


def _summed_at(b: Builder, layout: DataFormat, sizes: Sequence[int | Value], places: Value, parts: Value) -> Value:
    """A tensor of `sizes`, with channels last, that holds the sum of the `parts` for each of its positions."""
    batch, *lengths, channels = sizes
    flat = [batch, product(sizes_of(b, parts)[1:-1]), channels]
    places, parts = b.reshape(b.expand(places, b.shape(parts)), flat), b.reshape(parts, flat)
    zeros = b.zeros([batch, product(lengths) + 1, channels], parts.dtype)
    sums = b.slice(b.emit("ScatterElements", zeros, places, parts, axis=1, reduction="add"), 1, 1)
    return layout.from_onnx(b, DataFormat(layout.rank).to_onnx(b, b.reshape(sums, sizes)))


def _channels_last(b: Builder, layout: DataFormat, x: Value) -> Value:
    return DataFormat(layout.rank).from_onnx(b, layout.to_onnx(b, x))


@op("MaxPoolGrad", "MaxPool3DGrad")
def max_pool(
    b: Builder,
    x: Value,
    y: Value,
    dy: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    data_format: str,
    explicit_paddings: Ints = (),
) -> Value:
    """Of several largest elements in a window, the first gets the gradient."""
    layout = DataFormat.named(data_format, len(ksize))
    window = layout.window(layout.spatial(ksize, "ksize"), strides, padding, (), explicit_paddings)
    sizes, dy = sizes_of(b, _channels_last(b, layout, x)), _channels_last(b, layout, dy)
    patches = window.patches(b, without_nans(b, layout.to_onnx(b, x)), fill=float(type_info(x.dtype).min))
    axis = patches.rank - 2
    best = b.op("ArgMax", patches, b.const(axis))
    require_same_shape(b, b.shape(best), b.shape(dy), _MISFIT)
    places = b.expand(_places(b, window, sizes[1:-1]), b.shape(patches))
    chosen = b.squeeze(b.emit("GatherElements", places, b.unsqueeze(best, axis), axis=axis), axis)
    return _summed_at(b, layout, sizes, chosen, dy)


@op("MaxPoolGradV2")
def max_pool_v2(b: Builder, *inputs: Value, padding: str, data_format: str) -> Value:
    x, y, dy, ksize, strides = inputs
    window = {"ksize": known_ints(ksize, "ksize"), "strides": known_ints(strides, "strides")}
    return max_pool(b, x, y, dy, padding=padding, data_format=data_format, **window)


@op("MaxPoolGradWithArgmax", ignoring=("ksize", "strides", "padding"))
def max_pool_by_index(b: Builder, x: Value, dy: Value, places: Value, *, include_batch_in_index: bool) -> Value:
    places = b.cast(places, INT64)
    if not include_batch_in_index:
        places += b.unsqueeze(b.arange(b.dim(x, 0)) * product(sizes_of(b, x)[1:]), 1, 2, 3)
    b.require(places >= 0, "an index is negative")
    sums = b.emit("ScatterElements", b.zeros([b.size(x)], dy.dtype), b.flatten(places), b.flatten(dy), reduction="add")
    return b.reshape(sums, b.shape(x))


@op("AvgPoolGrad", "AvgPool3DGrad")
def average_pool(
    b: Builder, shape: Value, dy: Value, *, ksize: Ints, strides: Ints, padding: str, data_format: str
) -> Value:
    layout = DataFormat.named(data_format, len(ksize))
    window = layout.window(layout.spatial(ksize, "ksize"), strides, padding)
    given, dy = entries(b, shape, layout.rank), _channels_last(b, layout, dy)
    sizes = [given[axis] for axis in (0, *layout.spatial_axes, layout.channel_axis)]
    places = _places(b, window, sizes[1:-1])
    require_same_shape(b, b.vector(sizes_of(b, places)[1:-2]), b.vector(sizes_of(b, dy)[1:-1]), _MISFIT)
    inside = b.cast(places > 0, dy.dtype)
    shares = b.unsqueeze(dy, -2) * (inside / b.emit("ReduceSum", inside, b.vector([-2])))
    return _summed_at(b, layout, sizes, places, shares)


@op(
    *("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter"),
    ignoring=("use_cudnn_on_gpu",),
)
def conv_filter(
    b: Builder,
    x: Value,
    shape: Value,
    dy: Value,
    *,
    strides: Ints,
    padding: str,
    data_format: str,
    dilations: Ints,
    explicit_paddings: Ints = (),
) -> Value:
    layout, sizes = DataFormat.named(data_format, len(strides)), known_ints(shape, "filter's shape")
    window = layout.window(sizes[:-2], strides, padding, dilations, explicit_paddings)
    patches, dy = window.patches(b, layout.to_onnx(b, x)), _channels_last(b, layout, dy)
    *positions, elements, channels = sizes_of(b, patches)
    require_same_shape(b, b.vector(positions), b.vector(sizes_of(b, dy)[:-1]), _MISFIT)
    depth = 1 if b.node.op.startswith("Depthwise") else sizes[-2]
    rows, groups = product(positions), quotient(channels, depth)
    inputs = b.reshape(patches, [rows, elements, groups, depth])
    outputs = b.reshape(dy, [rows, groups, quotient(sizes_of(b, dy)[-1], groups)])
    return b.reshape(b.op("Einsum", [inputs, outputs], equation="regd,rgo->edgo"), sizes)
