"""Convolutions, matrix products, pools, normalizations and resizing."""

from __future__ import annotations

import struct
from typing import Any

from modelport.formats.tflite.read.registry import Operation, positive, translates
from modelport.graph.building.builder import Tensor
from modelport.graph.dtypes import INT32

_SMALLEST_NORM = 1e-6


def _biased(o: Operation, x: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return x
    return o.one("BiasAdd", x, bias if bias.shape and len(bias.shape) == 1 else bias.reshape([-1]))


def _spatial(o: Operation, **options: int) -> tuple[int, ...]:
    return (1, *positive(o, **options), 1)


@translates("CONV_2D", "DEPTHWISE_CONV_2D", reading="weighted", ignoring="depth_multiplier")
def conv_2d(
    o: Operation,
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
) -> Tensor:
    attrs: dict[str, Any] = {
        "padding": padding,
        "strides": _spatial(o, stride_h=stride_h, stride_w=stride_w),
        "dilations": _spatial(o, dilation_h_factor=dilation_h_factor, dilation_w_factor=dilation_w_factor),
    }
    if o.entry.name == "DEPTHWISE_CONV_2D" and stride_h == stride_w:  # TensorFlow's op has only one stride.
        # LiteRT takes the multiplier from the shapes too, since converters have written wrong ones.
        source = o.entry.inputs[0]
        channels = (source.shape[3] if source and source.shape and len(source.shape) == 4 else None) or x.size(3)
        shaped = kernel.reshape([kernel.size(1), kernel.size(2), channels, -1])
        return _biased(o, o.one("DepthwiseConv2dNative", x, shaped, **attrs), bias)
    order = [1, 2, 3, 0] if o.entry.name == "CONV_2D" else [1, 2, 0, 3]
    return _biased(o, o.one("Conv2D", x, kernel.transpose(order), **attrs), bias)


@translates("TRANSPOSE_CONV", reading="weighted")
def transpose_conv(
    o: Operation,
    shape: Tensor,
    kernel: Tensor,
    x: Tensor,
    bias: Tensor | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
) -> Tensor:
    strides = _spatial(o, stride_h=stride_h, stride_w=stride_w)
    result = o.one("Conv2DBackpropInput", shape, kernel.transpose([1, 2, 0, 3]), x, padding=padding, strides=strides)
    return _biased(o, result, bias)


@translates("Convolution2DTransposeBias")
def mediapipe_transpose_conv(o: Operation, x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """Its options are a C struct: the padding, and the strides across and down."""
    options = o.entry.custom_options.tobytes()
    padding, stride_w, stride_h = struct.unpack_from("<3i", options) if len(options) >= 12 else (0, 0, 0)
    if padding not in (1, 2) or min(stride_h, stride_w) < 1:
        raise o.entry.record.fault("custom_options", "does not hold a padding and two strides")
    sizes = []
    for axis, stride in ((1, stride_h), (2, stride_w)):
        size, extent = o.builder.tensor(x.size(axis), INT32), kernel.size(axis)
        sizes.append(size * stride if padding == 1 else (size - 1) * stride + extent)
    shape = o.builder.tensor([x.size(0), *sizes, kernel.size(0)])
    spelled = "SAME" if padding == 1 else "VALID"
    return transpose_conv(o, shape, kernel, x, bias, padding=spelled, stride_h=stride_h, stride_w=stride_w)


@translates("CONV_3D", "CONV_3D_TRANSPOSE")
def conv_3d(
    o: Operation,
    first: Tensor,
    kernel: Tensor,
    *rest: Tensor | None,
    padding: str,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
) -> Tensor:
    strides = _spatial(o, stride_d=stride_d, stride_h=stride_h, stride_w=stride_w)
    dilations = _spatial(
        o, dilation_d_factor=dilation_d_factor, dilation_h_factor=dilation_h_factor, dilation_w_factor=dilation_w_factor
    )
    op, count = ("Conv3D", 0) if o.entry.name == "CONV_3D" else ("Conv3DBackpropInputV2", 1)
    result = o.one(op, first, kernel, *rest[:count], padding=padding, strides=strides, dilations=dilations)
    return _biased(o, result, rest[count] if len(rest) > count else None)


@translates("FULLY_CONNECTED", reading="weighted")
def fully_connected(
    o: Operation, x: Tensor, kernel: Tensor, bias: Tensor | None = None, *, keep_num_dims: bool
) -> Tensor:
    result = _biased(o, o.one("MatMul", x.reshape([-1, kernel.size(1)]), kernel, transpose_b=True), bias)
    if not keep_num_dims:
        return result
    return result.reshape(o.one("ConcatV2", [o.one("Shape", x).rows(0, -1), [kernel.size(0)]], 0))


@translates("BATCH_MATMUL")
def batch_matmul(o: Operation, x: Tensor, y: Tensor, *, adj_x: bool, adj_y: bool) -> Tensor:
    return o.one("BatchMatMulV2", x, y, adj_x=adj_x, adj_y=adj_y)


@translates("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D", reading="moved")
def pool(
    o: Operation, x: Tensor, *, padding: str, stride_h: int, stride_w: int, filter_height: int, filter_width: int
) -> Tensor:
    attrs: dict[str, Any] = {
        "padding": padding,
        "strides": _spatial(o, stride_h=stride_h, stride_w=stride_w),
        "ksize": _spatial(o, filter_height=filter_height, filter_width=filter_width),
    }
    if o.entry.name == "L2_POOL_2D":
        return o.one("Sqrt", o.one("AvgPool", x * x, **attrs))
    return o.one("MaxPool" if o.entry.name == "MAX_POOL_2D" else "AvgPool", x, **attrs)


@translates("L2_NORMALIZATION")
def l2_normalize(o: Operation, x: Tensor) -> Tensor:
    return x / o.one("Maximum", o.one("Sqrt", o.one("Sum", x * x, -1, keep_dims=True)), _SMALLEST_NORM)


@translates("LOCAL_RESPONSE_NORMALIZATION")
def local_response(o: Operation, x: Tensor, *, radius: int, bias: float, alpha: float, beta: float) -> Tensor:
    return o.one("LRN", x, depth_radius=radius, bias=bias, alpha=alpha, beta=beta)


@translates("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", reading="moved")
def resize(o: Operation, x: Tensor, size: Tensor, *, align_corners: bool, half_pixel_centers: bool) -> Tensor:
    op = o.entry.name.title().replace("_", "")
    return o.one(op, x, size, align_corners=align_corners, half_pixel_centers=half_pixel_centers)
