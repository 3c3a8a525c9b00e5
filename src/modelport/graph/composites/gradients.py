"""The gradient ops that a signature holds if it computes a saliency map or an adversarial step.

Those of pools and of a convolution's filter are in `lowering/ops/window_gradients.py`.
"""

from __future__ import annotations

from typing import Any

from modelport.graph.building.builder import Tensor
from modelport.graph.building.rewriter import Rewrite, RuleSet
from modelport.graph.dtypes import FLOAT32, INT32, zero_of

_SELU_SCALE, _SELU_SCALED_ALPHA = 1.0507009873554805, 1.7580993408473768

RULES = RuleSet(
    EluGrad=lambda r, dy, y: r.select(r.one("Less", y, 0), (y + 1) * dy, dy),
    LeakyReluGrad=lambda r, dy, x: r.select(r.one("Greater", x, 0), dy, dy * r.attrs["alpha"]),
    ReciprocalGrad=lambda r, y, dy: r.one("MulNoNan", -y * y, dy),
    ReluGrad=lambda r, dy, x: dy * r.one("Greater", x, 0).cast(dy.dtype),
    Relu6Grad=lambda r, dy, x: dy * r.one("LogicalAnd", r.one("Greater", x, 0), r.one("Less", x, 6)).cast(dy.dtype),
    RsqrtGrad=lambda r, y, dy: r.one("MulNoNan", -0.5 * y * y * y, dy),
    SeluGrad=lambda r, dy, y: r.select(r.one("Less", y, 0), dy * (y + _SELU_SCALED_ALPHA), dy * _SELU_SCALE),
    SigmoidGrad=lambda r, y, dy: dy * y * (1 - y),
    SoftplusGrad=lambda r, dy, x: dy * r.one("Sigmoid", x),
    SoftsignGrad=lambda r, dy, x: dy / r.one("Square", r.one("Abs", x) + 1),
    SqrtGrad=lambda r, y, dy: r.one("MulNoNan", 0.5 / y, dy),
    TanhGrad=lambda r, y, dy: dy * (1 - y * y),
)


@RULES.rule("BiasAddGrad")
def bias(r: Rewrite, dy: Tensor) -> Tensor:
    channels = 1 if r.attrs["data_format"] == "NCHW" else dy.rank - 1
    return r.one("Sum", dy, [axis for axis in range(dy.rank) if axis != channels])


def _summed_at(r: Rewrite, dy: Tensor, places: Tensor, shape: Tensor) -> Tensor:
    """The gradient of an op that only moves elements, where `places` is what it makes of their flat positions."""
    flat = r.one("ScatterNd", places.reshape([-1, 1]), dy.reshape([-1]), [r.one("Prod", shape, 0)])
    return flat.reshape(shape)


def _positions(r: Rewrite, shape: Tensor) -> Tensor:
    return r.range(r.one("Prod", shape, 0)).reshape(shape)


@RULES.rule("StridedSliceGrad")
def strided_slice(r: Rewrite, shape: Tensor, begin: Tensor, end: Tensor, strides: Tensor, dy: Tensor) -> Tensor:
    shape, masks = shape.cast(INT32), {key: value for key, value in r.attrs.items() if key.endswith("_mask")}
    return _summed_at(r, dy, r.one("StridedSlice", _positions(r, shape), begin, end, strides, **masks), shape)


@RULES.rule("MirrorPadGrad")
def mirror_pad(r: Rewrite, dy: Tensor, paddings: Tensor) -> Tensor:
    shape = r.one("Shape", dy) - r.one("Sum", paddings.cast(INT32), 1)
    return _summed_at(r, dy, r.one("MirrorPad", _positions(r, shape), paddings, mode=r.attrs["mode"]), shape)


@RULES.rule("ResizeBilinearGrad", "ResizeBicubicGrad", "ResizeNearestNeighborGrad")
def resize(r: Rewrite, dy: Tensor, original: Tensor) -> Tensor:
    """Resizing is one matrix for each axis, which resizing an identity matrix reveals."""
    op, attrs = r.node.op.removesuffix("Grad"), {key: r.attrs[key] for key in ("align_corners", "half_pixel_centers")}
    is_size = op == "ResizeNearestNeighbor"
    result = dy.cast(FLOAT32)
    for axis, equation in ((1, "bhwc,hs->bswc"), (2, "bhwc,ws->bhsc")):
        size = original.item(axis - 1) if is_size else original.size(axis)
        identity = r.one("Equal", r.range(size).expand(1), r.range(size)).cast(FLOAT32).reshape([1, size, 1, size])
        matrix = r.one(op, identity, [dy.size(axis), 1], **attrs).reshape([dy.size(axis), size])
        result = r.one("Einsum", [result, matrix], equation=equation)
    return result.cast(dy.dtype if is_size else original.dtype)


@RULES.rule("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def batch_norm(r: Rewrite, dy: Tensor, x: Tensor, *statistics: Tensor) -> list[Tensor]:
    layout = r.attrs["data_format"]
    axes = [index for index, axis in enumerate(layout) if axis != "C"]
    scale, mean, variance = (v.reshape([-1 if axis == "C" else 1 for axis in layout]) for v in statistics[:3])
    inverse, dy = r.one("Rsqrt", variance + r.attrs["epsilon"]), dy.cast(scale.dtype)
    normal = (x.cast(scale.dtype) - mean) * inverse
    direct = dy
    if r.attrs["is_training"]:  # The statistics then depend on the input too.
        average: dict[str, Any] = {"keep_dims": True}
        direct = dy - r.one("Mean", dy, axes, **average) - normal * r.one("Mean", dy * normal, axes, **average)
    nothing = r.one("Fill", [0], zero_of(scale.dtype))
    dx = (direct * scale * inverse).cast(x.dtype)
    return [dx, r.one("Sum", dy * normal, axes), r.one("Sum", dy, axes), nothing, nothing]


@RULES.rule("LRNGrad")
def local_response_norm(r: Rewrite, dy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    alpha, beta, channels = float(r.attrs["alpha"]), float(r.attrs["beta"]), r.range(x.size(3))
    near = r.one("LessEqual", r.one("Abs", channels.expand(1) - channels), r.attrs["depth_radius"]).cast(x.dtype)
    energy = r.one("BatchMatMulV2", x * x, near) * alpha + r.attrs["bias"]
    spread = r.one("BatchMatMulV2", dy * y / energy, near)
    return dy * r.one("Pow", energy, -beta) - x * spread * (2 * alpha * beta)
