"""Spells the TensorFlow ops that TFLite lacks in those of `kernels.py`, and fits the others to LiteRT's kernels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from modelport.graph.building.builder import Tensor
from modelport.graph.building.facts import InexpressibleError
from modelport.graph.building.rewriter import Rewrite, RuleSet
from modelport.graph.dtypes import BOOL, FLOAT32, INT32, INT64, STRING, is_float, zero_of

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _log1p(r: Rewrite, x: Tensor) -> Tensor:
    """Near zero a series keeps the digits that adding 1 would round away."""
    ratio = x / (2 + x)
    square = ratio * ratio
    series = ratio * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9)))))
    return r.select(r.one("Less", r.one("Abs", x), 0.3), series, r.one("Log", x + 1))


def _expm1(r: Rewrite, x: Tensor) -> Tensor:
    """Near zero a series keeps the digits that subtracting 1 would cancel."""
    series: Any = 1
    for order in range(7, 1, -1):
        series = 1 + series * x * (1 / order)
    return r.select(r.one("Less", r.one("Abs", x), 0.3), x * series, r.one("Exp", x) - 1)


COMPOSITE = RuleSet(
    Acos=lambda r, x: r.one("Atan2", r.one("Sqrt", (1 - x) * (1 + x)), x),
    Acosh=lambda r, x: _log1p(r, x - 1 + r.one("Sqrt", x - 1) * r.one("Sqrt", x + 1)),
    Asin=lambda r, x: r.one("Atan2", x, r.one("Sqrt", (1 - x) * (1 + x))),
    Atan=lambda r, x: r.one("Atan2", x, r.one("ZerosLike", x) + 1),
    Atanh=lambda r, x: 0.5 * (_log1p(r, x) - _log1p(r, -x)),
    Cosh=lambda r, x: 0.5 * (r.one("Exp", x) + r.one("Exp", -x)),
    Expm1=_expm1,
    Log1p=_log1p,
    Selu=lambda r, x: _SELU_SCALE * r.one("Relu", x) + _SELU_SCALE * _SELU_ALPHA * r.one("Elu", r.one("Minimum", x, 0)),
    Sinh=lambda r, x: 0.5 * (_expm1(r, x) - _expm1(r, -x)),
    Softplus=lambda r, x: r.one("Relu", x) + _log1p(r, r.one("Exp", -r.one("Abs", x))),
    Tan=lambda r, x: r.one("Sin", x) / r.one("Cos", x),
    Add=lambda r, x, y: x + y,
    BatchMatMul=lambda r, x, y: r.like("BatchMatMulV2", x, y),
    ClipByValue=lambda r, x, low, high: r.one("Maximum", r.one("Minimum", x, high), low),
    Concat=lambda r, axis, parts: r.one("ConcatV2", parts, axis),
    DivNoNan=lambda r, x, y: r.select(r.one("Equal", y, 0), 0, x / y),
    Gather=lambda r, x, indices: r.one("GatherV2", x, indices, 0),
    IsFinite=lambda r, x: r.one("Less", r.one("Abs", x), np.inf),
    IsInf=lambda r, x: r.one("Equal", r.one("Abs", x), np.inf),
    IsNan=lambda r, x: r.one("NotEqual", x, x),
    OnesLike=lambda r, x: r.one("Fill", r.one("Shape", x), np.ones((), x.dtype)),
    Reciprocal=lambda r, x: 1 / x,
    ShapeN=lambda r, inputs: [r.like("Shape", x) for x in inputs],
    Size=lambda r, x: r.one("Prod", r.like("Shape", x), 0),
    AssignAddVariableOp=lambda r, handle, x: _assign(r, handle, r.one("ReadVariableOp", handle, dtype=x.dtype) + x),
    AssignSubVariableOp=lambda r, handle, x: _assign(r, handle, r.one("ReadVariableOp", handle, dtype=x.dtype) - x),
    ResourceGather=lambda r, handle, indices: r.like(
        "GatherV2", r.like("ReadVariableOp", handle), indices, r.attrs["batch_dims"]
    ),
)
FITTING = RuleSet()
"""For the ops that have a builtin, which does not take all that they do."""


def _assign(r: Rewrite, handle: Tensor, value: Tensor) -> Tensor:
    return r.one("AssignVariableOp", handle, value)


@COMPOSITE.rule("Asinh")
def asinh(r: Rewrite, x: Tensor) -> Tensor:
    size, inverse = r.one("Abs", x), 1 / r.one("Abs", x)
    return r.one("Sign", x) * _log1p(r, size + size / (r.one("Sqrt", 1 + inverse * inverse) + inverse))


@COMPOSITE.rule("Mod")
def truncated_remainder(r: Rewrite, x: Tensor, y: Tensor) -> Tensor:
    is_negative = r.one("Less", x, 0)
    if is_float(x.dtype):
        size = r.one("Abs", x) % r.one("Abs", y)
        return r.select(is_negative, -size, size)
    floored = x % y
    is_flipped = r.one("NotEqual", is_negative, r.one("Less", y, 0))
    return r.select(r.one("LogicalAnd", is_flipped, r.one("NotEqual", floored, 0)), floored - y, floored)


@COMPOSITE.rule("MatMul")
def product_of_integers(r: Rewrite, x: Tensor, y: Tensor) -> Tensor | None:
    if x.dtype not in (INT32, INT64):
        return None
    x, y = (m.transpose([1, 0]) if r.attrs[f"transpose_{name}"] else m for m, name in ((x, "a"), (y, "b")))
    return r.one("Sum", x.expand(2) * y, 1)


@COMPOSITE.rule("ToBool")
def to_bool(r: Rewrite, x: Tensor) -> Tensor:
    return (
        r.one("Greater", r.one("Prod", r.one("Shape", x), 0), 0) if x.rank else r.one("NotEqual", x, zero_of(x.dtype))
    )


@COMPOSITE.rule("LinSpace")
def evenly_spaced(r: Rewrite, start: Tensor, stop: Tensor, count: Tensor) -> Tensor:
    gaps = r.one("Maximum", count - 1, 1).cast(start.dtype)
    return start + r.range(count.cast(INT32)).cast(start.dtype) * ((stop - start) / gaps)


@COMPOSITE.rule("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(r: Rewrite, x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """`convolution.LAYOUT` has left only the kind that is a scale and a shift, which fusing then folds away."""
    if set(r.used_outputs) != {0}:
        raise InexpressibleError("with more than its first output in use")
    factor = scale / r.one("Sqrt", variance + r.attrs["epsilon"])
    return (x.cast(scale.dtype) * factor + (offset - mean * factor)).cast(x.dtype)


@COMPOSITE.rule("AvgPool3D", "MaxPool3D")
def pool_3d(r: Rewrite, x: Tensor) -> Tensor:
    """A window is a box, so each plane can be pooled first, and then the depth."""

    def pooled(planes: Tensor, axes: tuple[int, int]) -> Tensor:
        sizes = {name: (1, *(r.attrs[name][axis] for axis in axes), 1) for name in ("ksize", "strides")}
        return r.one(r.node.op.removesuffix("3D"), planes, padding=r.attrs["padding"], **sizes)

    batch, depth, height, width, channels = x.sizes()
    planes = pooled(x.reshape([batch * depth, height, width, channels]), (2, 3))
    rows, columns = planes.size(1), planes.size(2)
    whole = pooled(planes.reshape([batch, depth, rows * columns, channels]), (1, 0))
    return whole.reshape([batch, whole.size(1), rows, columns, channels])


@COMPOSITE.rule("TensorScatterUpdate")
def scatter_update(r: Rewrite, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """ScatterNd would add up two updates to one place, so each place looks up the last update that names it."""
    depth = indices.known_size(-1)
    shape, places = r.one("Shape", x), indices.cast(INT32).reshape([-1, depth])
    strides = [r.one("Prod", shape.rows(axis + 1, depth), 0) for axis in range(depth)]
    count, row = r.one("Prod", shape.rows(0, depth), 0), r.one("Prod", shape.rows(depth), 0)
    flat, given = r.one("Sum", places * r.tensor(strides), 1), places.size(0)
    sources = r.one("Maximum", r.one("UnsortedSegmentMax", r.range(given) + count, flat, count), r.range(count))
    rows = r.concat(x.reshape([count, row]), updates.reshape([given, row]))
    return r.one("GatherV2", rows, sources, 0).reshape(shape)


@COMPOSITE.rule("RFFT")
def fourier(r: Rewrite, x: Tensor, length: Tensor) -> Tensor:
    lengths = [1, *length.constant("lengths").tolist()]
    result = r.like("RFFT2D", x.expand(-2), lengths)
    return r.one("Squeeze", result, squeeze_dims=[-2])


@FITTING.rule("RFFT2D")
def check_fourier(r: Rewrite, x: Tensor, lengths: Tensor) -> None:
    sizes = lengths.constant("lengths").tolist()
    if any(size < 1 or size & size - 1 for size in sizes) or sizes[1] < 2:
        raise InexpressibleError("with a length that is not a power of two")


@COMPOSITE.rule("NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4", "NonMaxSuppressionV5")
def suppress(r: Rewrite, boxes: Tensor, scores: Tensor, most: Tensor, overlap: Tensor, *rest: Tensor) -> list[Tensor]:
    """LiteRT orders equal scores by chance, and pads its result. So it gets the boxes sorted, with ranks for scores."""
    if rest[1:] and rest[1].constant("soft_nms_sigma").any():
        raise InexpressibleError("with soft suppression, which LiteRT computes differently")
    threshold, total = overlap.cast(FLOAT32), r.one("Shape", scores).item(0)
    ordered, order = r.op("TopKV2", scores.cast(FLOAT32), total)
    numbers = r.range(total).cast(FLOAT32)
    ranks = r.select(r.one("Greater", ordered, rest[0].cast(FLOAT32) if rest else -np.inf), -numbers, -np.inf)
    sorted_boxes = _with_areas(r, r.one("GatherV2", boxes.cast(FLOAT32), order, 0), numbers, threshold)
    # LiteRT drops a box that just reaches the threshold, and TensorFlow does not.
    just_above = r.one("Minimum", r.one("Maximum", threshold * (1 + 2**-23), np.finfo(FLOAT32).tiny), 1)
    inputs = sorted_boxes, ranks, most, just_above, np.finfo(FLOAT32).min
    padded, count = r.op("NonMaxSuppressionV4", *inputs, pad_to_max_output_size=True)
    kept = r.one("GatherV2", order, r.one("Slice", padded, [0], [count]), 0)
    results = [kept, r.one("GatherV2", scores, kept, 0)][: 1 + len(rest[1:])]
    if r.attrs.get("pad_to_max_output_size"):
        results = [r.one("Pad", x, [[0, most - count]]).reshape([most]) for x in results]
    return [*results, count] if "pad_to_max_output_size" in r.attrs else results


def _with_areas(r: Rewrite, boxes: Tensor, numbers: Tensor, threshold: Tensor) -> Tensor:
    """Give each box that can suppress nothing a place of its own. LiteRT picks one without area again and again."""
    first, second = r.op("Split", 1, boxes, num_split=2)
    area = r.one("Prod", r.one("Abs", second - first), 1, keep_dims=True)
    counts = r.one("LogicalAnd", r.one("Greater", area, 0), r.one("Less", threshold, 1))
    reach = r.one("Max", r.concat(r.one("Abs", boxes).reshape([-1]), [1.0]), 0)
    apart = (numbers.expand(1) * [1, 0, 1, 0] + [2, 0, 2.5, 1]) * reach
    return r.select(counts, boxes, apart)


@COMPOSITE.rule("CropAndResize")
def crop_and_resize(r: Rewrite, images: Tensor, boxes: Tensor, which: Tensor, size: Tensor) -> Tensor:
    """Gather the pixels around each sample, and weigh them."""
    pixels, width = images.cast(FLOAT32).reshape([-1, images.size(3)]), images.size(2)
    edges, taps, inside = r.op("Unpack", boxes, num=4, axis=1), [], []
    for axis, count in enumerate(size.constant("size").tolist()):
        start, stop, last = edges[axis], edges[axis + 2], r.tensor(images.size(axis + 1) - 1, INT32).cast(FLOAT32)
        if count > 1:
            step = (stop - start) * last / (count - 1)
            place = (start * last).expand(1) + np.arange(count, dtype=FLOAT32) * step.expand(1)
        else:
            place = (0.5 * (start + stop) * last).expand(1)
        place = place.expand(2 - axis)
        inside.append(r.one("LogicalAnd", r.one("GreaterEqual", place, 0), r.one("LessEqual", place, last)))
        place = r.one("Minimum", r.one("Maximum", place, 0), last)
        low = r.one("Floor", place + 0.5 * (r.attrs["method"] == "nearest"))
        share = (place - low).expand(3)
        pairs = [(low, 1)] if r.attrs["method"] == "nearest" else [(low, 1 - share), (r.one("Ceil", place), share)]
        taps.append([(index.cast(INT32), weight) for index, weight in pairs])
    first_row = (which * images.size(1)).reshape([-1, 1, 1])
    terms = [
        r.one("GatherV2", pixels, (first_row + row) * width + column, 0) * row_weight * column_weight
        for row, row_weight in taps[0]
        for column, column_weight in taps[1]
    ]
    return r.select(r.one("LogicalAnd", *inside).expand(3), sum(terms[1:], terms[0]), r.attrs["extrapolation_value"])


@FITTING.rule("ReverseV2")
def reverse(r: Rewrite, x: Tensor, axes: Tensor) -> Tensor:
    """Old kernels take one axis at a time."""
    rank = x.rank
    for axis in axes.constant("axes").tolist():
        x = r.again(x, [axis % rank])
    return x


@FITTING.rule("Atan2")
def broadcast_atan2(r: Rewrite, y: Tensor, x: Tensor) -> Tensor:
    shape = r.one("BroadcastArgs", r.one("Shape", y), r.one("Shape", x))
    return r.again(r.one("BroadcastTo", y, shape), r.one("BroadcastTo", x, shape))


@FITTING.rule("AddN", "ConcatV2")
def single_input(r: Rewrite, terms: list[Tensor], *_: Tensor) -> Tensor | None:
    return terms[0] if len(terms) == 1 else None


@FITTING.rule("ResizeBilinear")
def resize_floats(r: Rewrite, x: Tensor, size: Tensor) -> Tensor | None:
    return None if x.dtype == FLOAT32 else r.again(x.cast(FLOAT32), size)


@FITTING.rule("Cast")
def cast(r: Rewrite, x: Tensor) -> Tensor | None:
    if r.attrs["Truncate"]:
        raise InexpressibleError("that truncates")
    return x if x.dtype == r.attrs["DstT"] else None


@FITTING.rule("Relu", "Relu6")
def relu_of_integers(r: Rewrite, x: Tensor) -> Tensor | None:
    if is_float(x.dtype):
        return None
    return r.one("Maximum", r.one("Minimum", x, 6) if r.node.op == "Relu6" else x, 0)


@FITTING.rule("Square")
def square_of_integers(r: Rewrite, x: Tensor) -> Tensor | None:
    return None if is_float(x.dtype) else x * x


@FITTING.rule("Pow")
def power_of_integers(r: Rewrite, x: Tensor, exponent: Tensor) -> Tensor | None:
    """LiteRT's kernel goes through floating point."""
    is_small = exponent.const is not None and exponent.const.ndim == 0 and exponent.const in (1, 2, 3, 4)
    return math.prod([x] * (int(exponent.constant("")) - 1), start=x) if is_small and not is_float(x.dtype) else None


@FITTING.rule("Abs")
def abs_of_int64(r: Rewrite, x: Tensor) -> Tensor | None:
    return r.one("Maximum", x, -x) if x.dtype == INT64 else None


@FITTING.rule("FloorDiv")
def floor_of_quotient(r: Rewrite, x: Tensor, y: Tensor) -> Tensor | None:
    """The builtin op refuses to divide a float by zero."""
    return r.one("Floor", x / y) if is_float(x.dtype) else None


@FITTING.rule("Range")
def range_of_floats(r: Rewrite, start: Tensor, limit: Tensor, step: Tensor) -> Tensor | None:
    """The builtin op adds up its steps, and so their errors."""
    if not is_float(start.dtype):
        return None
    count = r.one("Ceil", r.one("Abs", (limit - start) / step)).cast(INT32)
    return start + r.range(count).cast(start.dtype) * step


@FITTING.rule("StridedSlice")
def slice_up_to_zero(r: Rewrite, x: Tensor, begin: Tensor, end: Tensor, strides: Tensor) -> Tensor | None:
    """XNNPACK takes an end of zero for the end of the axis. One that lies before the start means nothing too."""
    if end.const is None or strides.const is None:
        return None
    ignored = r.attrs["end_mask"] | r.attrs["shrink_axis_mask"] | r.attrs["new_axis_mask"] | r.attrs["ellipsis_mask"]
    is_empty = (end.const == 0) & (strides.const > 0) & (ignored >> np.arange(end.const.size) & 1 == 0)
    return r.again(x, begin, np.where(is_empty, -(2**30), end.const), strides) if is_empty.any() else None


@FITTING.rule("Transpose")
def transpose_of_scalar(r: Rewrite, x: Tensor, order: Tensor) -> Tensor | None:
    """The builtin op leaves its result unwritten."""
    return x if order.shape == (0,) else None


@COMPOSITE.rule("GatherV2")
def gather_strings(r: Rewrite, x: Tensor, indices: Tensor, axis: Tensor) -> Tensor | None:
    """The builtin op takes strings only from a vector."""
    if x.dtype != STRING or x.rank == 1:
        return None
    numbers = r.range(r.one("Prod", r.one("Shape", x), 0)).reshape(r.one("Shape", x))
    return r.one("GatherV2", x.reshape([-1]), r.again(numbers, indices, axis), 0)


@FITTING.rule("ZerosLike")
def zeros(r: Rewrite, x: Tensor) -> Tensor | None:
    return r.one("Fill", r.one("Shape", x), zero_of(x.dtype)) if x.dtype == BOOL else None


@COMPOSITE.rule("SpaceToBatchND", "BatchToSpaceND")
def move_blocks(r: Rewrite, x: Tensor, block: Tensor, margins: Tensor) -> Tensor | None:
    """The builtin ops take images and sequences. Anything else is moved one axis at a time."""
    if x.rank in (3, 4) and block.known_size(0) == x.rank - 2:
        return None
    factors, rank = block.constant("block sizes").tolist(), x.rank
    margins = r.concat([[0, 0]], margins.cast(INT32), np.zeros((rank - 1 - len(factors), 2), INT32))
    is_to_batch = r.node.op == "SpaceToBatchND"
    x = r.one("Pad", x, margins) if is_to_batch else x
    sizes = [r.one("Shape", x).item(axis) for axis in range(rank)]
    for axis in sorted(range(1, len(factors) + 1), reverse=is_to_batch):
        factor, before, after = factors[axis - 1], math.prod(sizes[1:axis]), math.prod(sizes[axis + 1 :])
        if is_to_batch:
            x = x.reshape([sizes[0], before, sizes[axis] // factor, factor, after]).transpose([3, 0, 1, 2, 4])
            sizes[0], sizes[axis] = sizes[0] * factor, sizes[axis] // factor
        else:
            x = x.reshape([factor, sizes[0] // factor, before, sizes[axis], after]).transpose([1, 2, 3, 0, 4])
            sizes[0], sizes[axis] = sizes[0] // factor, sizes[axis] * factor
    if is_to_batch:
        return x.reshape(sizes)
    starts, ends = r.op("Unpack", margins, num=2, axis=1)
    return r.one("Slice", x.reshape(sizes), starts, r.tensor(sizes) - starts - ends)


@FITTING.rule("DepthToSpace", "SpaceToDepth")
def check_layout(r: Rewrite, x: Tensor) -> None:
    if r.attrs["data_format"] != "NHWC":
        raise InexpressibleError(f"in the layout {r.attrs['data_format']}")


@FITTING.rule("RandomUniform", "RandomStandardNormal")
def random_floats(r: Rewrite, shape: Tensor) -> Tensor:
    return r.again(shape.cast(INT32), dtype=FLOAT32).cast(r.attrs["dtype"])
