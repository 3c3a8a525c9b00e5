"""Rules that give convolutions and pools their plainest form. Apply them in this order.

- `LAYOUT` puts the channels last, and spells out batch normalization in training mode.
- `WINDOWS` leaves only SAME and VALID padding, no dilation beside strides, and no transposed convolution in 3D.
- `GROUPS` makes a grouped convolution a depthwise one, or one convolution for each group.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from modelport.graph.building.builder import Tensor
from modelport.graph.building.facts import InexpressibleError
from modelport.graph.building.rewriter import Rewrite, RuleSet
from modelport.graph.dtypes import FLOAT32, INT32, Array, is_float

LAYOUT, WINDOWS, GROUPS = RuleSet(), RuleSet(), RuleSet()

_TRANSPOSED = ("Conv2DBackpropInput", "Conv3DBackpropInputV2")
_POOLS = ("AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D")
_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")


@LAYOUT.rule(*_CONVOLUTIONS, *_POOLS, *_TRANSPOSED, "DepthToSpace", "SpaceToDepth")
def channels_last(r: Rewrite, *given: Tensor) -> Tensor | None:
    layout = r.attrs["data_format"]
    if not layout.startswith("NC"):
        return None
    if layout not in ("NCHW", "NCDHW"):
        raise InexpressibleError(f"in the layout {layout}")
    order = [0, *range(2, len(layout)), 1]
    attrs: dict[str, Any] = {"data_format": "".join(layout[axis] for axis in order)}
    for name in ("strides", "dilations", "ksize"):
        if name in r.attrs:
            attrs[name] = tuple(r.attrs[name][axis] for axis in order)
    if pads := r.attrs.get("explicit_paddings"):
        attrs["explicit_paddings"] = tuple(pads[2 * axis + side] for axis in order for side in (0, 1))
    inputs = list(given)
    if r.node.op in _TRANSPOSED:
        inputs[0], inputs[2] = r.one("GatherV2", inputs[0], order, 0), inputs[2].transpose(order)
    else:
        inputs[0] = inputs[0].transpose(order)
    return r.again(*inputs, **attrs).transpose(np.argsort(order).tolist())


@LAYOUT.rule("BiasAdd")
def bias_add(r: Rewrite, x: Tensor, bias: Tensor) -> Tensor | None:
    return x + bias.reshape([-1] + [1] * (x.rank - 2)) if r.attrs["data_format"] == "NCHW" else None


@LAYOUT.rule("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(r: Rewrite, x: Tensor, *parameters: Tensor) -> Tensor | None:
    layout = r.attrs["data_format"]
    if (layout == "NHWC" and not r.attrs["is_training"]) or set(r.used_outputs) != {0}:
        return None
    shape = [-1 if axis == "C" else 1 for axis in layout]
    scale, offset, *moments = (parameter.reshape(shape) for parameter in parameters)
    wide = x.cast(scale.dtype)
    if r.attrs["is_training"]:
        axes = [index for index, axis in enumerate(layout) if axis != "C"]
        mean = r.one("Mean", wide, axes, keep_dims=True)
        moments = [mean, r.one("Mean", r.one("SquaredDifference", wide, mean), axes, keep_dims=True)]
    return ((wide - moments[0]) * (r.one("Rsqrt", moments[1] + r.attrs["epsilon"]) * scale) + offset).cast(x.dtype)


def _pads(r: Rewrite) -> Array:
    return np.array(r.attrs["explicit_paddings"], INT32).reshape(-1, 2)


def _dilated(r: Rewrite, kernel: Tensor) -> Tensor:
    """Return the kernel with its gaps filled by zeros, which makes the node's dilations needless."""
    rates = r.attrs["dilations"][1:-1]
    if set(rates) == {1}:
        return kernel
    values = kernel.constant("weights and dilations")
    extents = [(size - 1) * rate + 1 for size, rate in zip(values.shape, rates, strict=False)]
    spread = np.zeros([*extents, *values.shape[-2:]], values.dtype)
    spread[tuple(slice(None, None, rate) for rate in rates)] = values
    return r.tensor(spread)


def _reached_part(r: Rewrite, x: Tensor, window: Sequence[int]) -> Tensor | None:
    """Return the volume up to the end of the last window, if strides skip so much that SAME would pad by under 0."""
    strides, rates = r.attrs["strides"][1:4], r.attrs.get("dilations", (1,) * 5)[1:4]
    extents = [(size - 1) * rate + 1 for size, rate in zip(window, rates, strict=True)]
    if r.attrs["padding"] != "SAME" or all(map(int.__le__, strides, extents)):
        return None
    ends = [(x.size(axis + 1) - 1) // strides[axis] * strides[axis] + extents[axis] for axis in range(3)]
    return r.one("StridedSlice", x, [0] * 4, [0, *ends], [1] * 4, end_mask=1)


@WINDOWS.rule(*_CONVOLUTIONS)
def convolution(r: Rewrite, x: Tensor, kernel: Tensor) -> Tensor | None:
    changes: dict[str, Any] = {}
    if r.attrs["padding"] == "EXPLICIT":
        x = r.one("Pad", x, _pads(r))
        changes |= {"padding": "VALID", "explicit_paddings": ()}
    if r.node.op == "Conv3D" and (reached := _reached_part(r, x, [kernel.known_size(axis) for axis in range(3)])):
        x, changes["padding"] = reached, "SAME"
    if max(r.attrs["strides"]) > 1 and max(r.attrs["dilations"]) > 1:
        kernel = _dilated(r, kernel)
        changes["dilations"] = (1,) * len(r.attrs["dilations"])
    return r.again(x, kernel, **changes) if changes else None


@WINDOWS.rule(*_POOLS)
def pool(r: Rewrite, x: Tensor) -> Tensor | None:
    if any(r.attrs[name][axis] != 1 for name in ("ksize", "strides") for axis in (0, -1)):
        raise InexpressibleError("across the batch or the channels")
    if r.node.op.endswith("3D") and (reached := _reached_part(r, x, r.attrs["ksize"][1:4])):
        return r.again(reached)
    if r.attrs["padding"] != "EXPLICIT":
        return None
    lowest = np.finfo(FLOAT32).min if is_float(x.dtype) else max(np.iinfo(x.dtype).min, np.iinfo(INT32).min)
    return r.again(r.one("PadV2", x, _pads(r), lowest), padding="VALID", explicit_paddings=())


@WINDOWS.rule("Conv2DBackpropInput")
def transposed_2d(r: Rewrite, shape: Tensor, kernel: Tensor, x: Tensor) -> Tensor | None:
    channels = None if shape.const is None or shape.const.size != 4 else shape.const[3]
    if channels is not None and kernel.shape is not None and kernel.shape[2] not in (None, channels):
        raise InexpressibleError("in groups")
    is_spatial_only = shape.shape == (2,)
    if is_spatial_only:
        shape = r.concat([x.size(0)], shape, [kernel.size(2)])
    plain = {"dilations": (1, 1, 1, 1), "explicit_paddings": ()}
    if r.attrs["padding"] == "EXPLICIT":
        whole = r.again(shape + _pads(r).sum(1, INT32), _dilated(r, kernel), x, padding="VALID", **plain)
        return r.one("Slice", whole, _pads(r)[:, 0], shape)
    return r.again(shape, _dilated(r, kernel), x, **plain) if is_spatial_only or max(r.attrs["dilations"]) > 1 else None


@WINDOWS.rule("Conv3DBackpropInputV2")
def transposed_3d(r: Rewrite, shape: Tensor, kernel: Tensor, x: Tensor) -> Tensor:
    """Put zeros between the input's elements, and convolve that with the mirrored kernel."""
    shape = shape.cast(INT32)
    pads: list[Sequence[Any]] = []
    sizes, spread = [x.size(axis) for axis in range(5)], x
    for axis in (1, 2, 3):
        stride = r.attrs["strides"][axis]
        extent = (kernel.known_size(axis - 1) - 1) * r.attrs["dilations"][axis] + 1
        overhang = r.one("Maximum", (sizes[axis] - 1) * stride + extent - shape.item(axis), 0)
        pads.append([extent - 1 - (overhang // 2 if r.attrs["padding"] == "SAME" else 0), extent - 1])
        if stride > 1:
            sizes[axis] *= stride
            gaps = [[0, stride - 1 if index == axis + 1 else 0] for index in range(6)]
            spread = r.one("Pad", spread.expand(axis + 1), gaps).reshape(sizes)
    mirrored = r.one("ReverseV2", kernel, [0, 1, 2]).transpose([0, 1, 2, 4, 3])
    padded = r.one("Pad", spread, [[0, 0], *pads, [0, 0]])
    whole = r.one("Conv3D", padded, mirrored, strides=(1,) * 5, dilations=r.attrs["dilations"], padding="VALID")
    return r.one("Slice", whole, [0] * 5, shape)


@GROUPS.rule("Conv2D", "Conv3D")
def grouped(r: Rewrite, x: Tensor, kernel: Tensor) -> Tensor | None:
    channels = x.shape[-1] if x.shape else None
    per_group = kernel.shape[-2] if kernel.shape else None
    if not channels or not per_group or channels == per_group:
        return None
    if per_group == 1 and r.node.op == "Conv2D":
        attrs = {name: r.attrs[name] for name in ("strides", "dilations", "padding")}
        return r.one(
            "DepthwiseConv2dNative", x, kernel.reshape([kernel.size(0), kernel.size(1), channels, -1]), **attrs
        )
    count, last = channels // per_group, x.rank - 1
    parts, kernels = (r.op("Split", last, whole, num_split=count) for whole in (x, kernel))
    return r.concat(*(r.again(*group) for group in zip(parts, kernels, strict=True)), axis=last)
