"""Rules that spell ops which small runtimes tend to lack in more common ones."""

from __future__ import annotations

import math

import numpy as np

from modelport.graph.building.builder import Size, Tensor
from modelport.graph.building.facts import InexpressibleError
from modelport.graph.building.rewriter import Rewrite, RuleSet
from modelport.graph.dtypes import FLOAT32, INT32, is_float, zero_of

RULES = RuleSet(
    Angle=lambda r, z: r.one("Atan2", _part(r, "Imag", z), _part(r, "Real", z)),
    ApproximateEqual=lambda r, x, y: r.one("Less", r.one("Abs", x - y), r.attrs["tolerance"]),
    BatchToSpace=lambda r, x, crops: r.one("BatchToSpaceND", x, [r.attrs["block_size"]] * 2, crops),
    BiasAddV1=lambda r, x, bias: x + bias,
    Conj=lambda r, z: r.one("Complex", _part(r, "Real", z), -_part(r, "Imag", z), Tout=z.dtype),
    Empty=lambda r, shape: r.one("Fill", shape, zero_of(r.attrs["dtype"])),
    Erfc=lambda r, x: 1 - r.one("Erf", x),
    EuclideanNorm=lambda r, x, axes: r.one("Sqrt", r.one("Sum", x * x, axes, keep_dims=r.attrs["keep_dims"])),
    Inv=lambda r, x: r.one("Reciprocal", x),
    L2Loss=lambda r, x: r.one("Sum", r.one("Square", x).reshape([-1]), 0) * 0.5,
    MulNoNan=lambda r, x, y: _zero_where_zero(r, y, x * y),
    NonMaxSuppression=lambda r, *inputs: r.one("NonMaxSuppressionV2", *inputs, r.attrs["iou_threshold"]),
    Rint=lambda r, x: r.one("Round", x),
    Softsign=lambda r, x: x / (r.one("Abs", x) + 1),
    SpaceToBatch=lambda r, x, paddings: r.one("SpaceToBatchND", x, [r.attrs["block_size"]] * 2, paddings),
    TensorScatterAdd=lambda r, x, indices, updates: x + _scatter(r, indices, updates, r.one("Shape", x)),
    TensorScatterSub=lambda r, x, indices, updates: x - _scatter(r, indices, updates, r.one("Shape", x)),
    TruncateMod=lambda r, x, y: r.one("Mod", x, y),
    Xdivy=lambda r, x, y: _zero_where_zero(r, x, x / y),
    Xlog1py=lambda r, x, y: _zero_where_zero(r, x, x * r.one("Log1p", y)),
    Xlogy=lambda r, x, y: _zero_where_zero(r, x, x * r.one("Log", y)),
)


def _part(r: Rewrite, op: str, z: Tensor) -> Tensor:
    return r.one(op, z, Tout=np.finfo(z.dtype).dtype)


def _zero_where_zero(r: Rewrite, test: Tensor, result: Tensor) -> Tensor:
    return r.select(r.one("Equal", test, 0), 0, result)


def _scatter(r: Rewrite, indices: Tensor, updates: Tensor, shape: Tensor) -> Tensor:
    return r.one("ScatterNd", indices.cast(INT32), updates, shape)


@RULES.rule("BatchMatMulV3")
def batch_matmul(r: Rewrite, x: Tensor, y: Tensor) -> Tensor:
    dtype = r.attrs["Tout"]
    return r.one("BatchMatMulV2", x.cast(dtype), y.cast(dtype), adj_x=r.attrs["adj_x"], adj_y=r.attrs["adj_y"])


@RULES.rule("RFFT2D")
def fourier_of_rows(r: Rewrite, x: Tensor, lengths: Tensor) -> Tensor | None:
    """TFLite has only this op, so a model from there spells RFFT with it."""
    if lengths.const is None or lengths.const[0] != 1 or x.shape is None or x.shape[-2] != 1:
        return None
    return r.one("RFFT", x, lengths.const[1:], Tcomplex=r.attrs["Tcomplex"])


@RULES.rule("TruncateDiv")
def truncate_div(r: Rewrite, x: Tensor, y: Tensor) -> Tensor:
    if not is_float(x.dtype):
        return r.one("Div", x, y)
    quotient = x / y
    return r.one("Sign", quotient) * r.one("Floor", r.one("Abs", quotient))


@RULES.rule("MaxPoolV2")
def max_pool(r: Rewrite, x: Tensor, window: Tensor, strides: Tensor) -> Tensor:
    sizes = {"ksize": window.constant("window sizes"), "strides": strides.constant("strides")}
    attrs = {name: tuple(value.tolist()) for name, value in sizes.items()}
    return r.one("MaxPool", x, padding=r.attrs["padding"], data_format=r.attrs["data_format"], **attrs)


@RULES.rule("Bucketize")
def bucketize(r: Rewrite, x: Tensor) -> Tensor:
    buckets = r.one("UpperBound", [r.attrs["boundaries"]], x.cast(FLOAT32).reshape([1, -1]))
    return buckets.reshape(r.one("Shape", x))


@RULES.rule("InvertPermutation")
def invert_permutation(r: Rewrite, order: Tensor) -> Tensor:
    return _scatter(r, order.expand(1), r.range(order.size(0)), r.one("Shape", order)).cast(order.dtype)


@RULES.rule("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_diag(r: Rewrite, diagonal: Tensor, *options: Tensor) -> Tensor:
    shape = [option.constant("offsets or sizes").ravel().tolist() for option in options[:3]]
    if options and shape != [[0], [-1], [-1]]:
        raise InexpressibleError("off the main diagonal, or with given sizes")
    positions = r.range(diagonal.size(-1))
    return r.select(r.one("Equal", positions.expand(1), positions), diagonal.expand(-1), options[3] if options else 0)


@RULES.rule("ReverseSequence")
def reverse_sequence(r: Rewrite, x: Tensor, lengths: Tensor) -> Tensor:
    leading = [r.attrs["batch_dim"] % x.rank, r.attrs["seq_dim"] % x.rank]
    order = leading + [axis for axis in range(x.rank) if axis not in leading]
    steps, lengths = r.range(x.size(leading[1])), lengths.cast(INT32).expand(1)
    sources = r.select(r.one("Less", steps, lengths), lengths - 1 - steps, steps)
    return r.one("GatherV2", x.transpose(order), sources, 1, batch_dims=1).transpose(np.argsort(order).tolist())


@RULES.rule("Roll")
def roll(r: Rewrite, x: Tensor, shifts: Tensor, axes: Tensor) -> Tensor:
    rolled, shifts = x, shifts.cast(INT32).reshape([-1])
    for index, axis in enumerate(axes.constant("axes").ravel().tolist()):
        rolled = r.one("GatherV2", rolled, (r.range(x.size(axis)) - shifts.item(index)) % x.size(axis), axis)
    return rolled


@RULES.rule("SpaceToDepth")
def space_to_depth(r: Rewrite, x: Tensor) -> Tensor:
    block, channels_first = r.attrs["block_size"], r.attrs["data_format"] == "NCHW"
    order = [0, 2, 3, 1] if channels_first else [0, 1, 2, 3]
    batch, height, width, channels = (x.size(axis) for axis in order)
    rows, columns = height // block, width // block
    blocks = x.transpose(order).reshape([batch * rows, block, columns, block * channels]).transpose([0, 2, 1, 3])
    return blocks.reshape([batch, rows, columns, block * block * channels]).transpose(np.argsort(order).tolist())


@RULES.rule("ExtractImagePatches")
def image_patches(r: Rewrite, x: Tensor) -> Tensor:
    """Gather the patches, since convolving with an identity would spread one NaN over its whole patch."""
    paddings, places, counts = [], [], []
    for axis in (1, 2):
        window, stride, rate = (r.attrs[key][axis] for key in ("ksizes", "strides", "rates"))
        size, span = r.tensor(x.size(axis), INT32), (window - 1) * rate + 1
        count = (size + (stride - (1 if r.attrs["padding"] == "SAME" else span))) // stride
        border = r.one("Maximum", (count - 1) * stride + span - size, 0)
        paddings.append([border // 2, border - border // 2])
        places.append((r.range(count) * stride).expand(1) + np.arange(window, dtype=INT32) * rate)
        counts.append(count)
    batch, channels, (rows, columns) = x.size(0), x.size(3), places
    padded = r.one("Pad", x, [[0, 0], *paddings, [0, 0]])
    width = r.one("Shape", padded).item(2)
    pixels = padded.reshape([batch, r.one("Shape", padded).item(1) * width, channels])
    indices = (rows * width).expand(1).expand(3) + columns.expand(1)
    patches = r.one("GatherV2", pixels, indices.reshape([-1]), 1)
    return patches.reshape([batch, *counts, math.prod(r.attrs["ksizes"]) * channels])


def _segment_sum(r: Rewrite, data: Tensor, ids: Tensor, count: Size) -> Tensor:
    """Negative ids, which are dropped, go to a spare first row."""
    rows = r.one("Maximum", ids.cast(INT32), -1).reshape([-1, 1]) + 1
    rest = r.one("Shape", data).rows(ids.rank)
    flat = data.reshape(r.concat([r.one("Size", ids)], rest))
    return _scatter(r, rows, flat, r.concat([count + 1], rest)).rows(1)


@RULES.rule("UnsortedSegmentSum")
def unsorted_segment_sum(r: Rewrite, data: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    return _segment_sum(r, data, ids, count.cast(INT32))


@RULES.rule(
    *("SegmentSum", "SegmentMean", "SparseSegmentSqrtN"),
    *(f"SparseSegment{kind}WithNumSegments" for kind in ("Sum", "Mean", "SqrtN")),
)
def segment_reduction(r: Rewrite, data: Tensor, *rest: Tensor) -> Tensor:
    rank = data.rank
    if r.node.op.startswith("Sparse"):
        data, rest = r.one("GatherV2", data, rest[0], 0), rest[1:]
    ids = rest[0]
    count = rest[1].cast(INT32) if rest[1:] else r.one("Max", r.concat(ids.cast(INT32), [-1]), 0) + 1
    total = _segment_sum(r, data, ids, count)
    if "Sum" in r.node.op:
        return total
    members = r.one("Maximum", _segment_sum(r, r.one("OnesLike", ids).cast(data.dtype), ids, count), 1)
    divisor = r.one("Sqrt", members) if "SqrtN" in r.node.op else members
    return r.one("Div", total, divisor.reshape([-1] + [1] * (rank - 1)))


@RULES.rule("DynamicPartition")
def dynamic_partition(r: Rewrite, data: Tensor, partitions: Tensor) -> list[Tensor]:
    if partitions.rank == 0:
        data, partitions = data.expand(0), partitions.expand(0)
    members = (r.one("Where", r.one("Equal", partitions, index)) for index in range(r.attrs["num_partitions"]))
    return [r.one("GatherNd", data, positions) for positions in members]


@RULES.rule("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(r: Rewrite, indices: list[Tensor], parts: list[Tensor]) -> Tensor:
    rest = r.one("Shape", parts[0]).rows(indices[0].rank)
    rows = r.concat(*(positions.reshape([-1]) for positions in indices), np.zeros(0, INT32))
    shape = r.concat([r.one("Max", r.concat(rows, [-1]), 0) + 1], rest)
    stitched = r.one("Fill", shape, zero_of(parts[0].dtype))
    for positions, part in zip(indices, parts, strict=True):  # Later parts win.
        flat = part.reshape(r.concat([r.one("Size", positions)], rest))
        stitched = r.one("TensorScatterUpdate", stitched, positions.reshape([-1, 1]), flat)
    return stitched


@RULES.rule("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(r: Rewrite, x: Tensor, *bounds: Tensor) -> Tensor:
    low, high = bounds or [r.tensor(float(r.attrs[name])) for name in ("min", "max")]
    first, last = int(r.attrs["narrow_range"]), (1 << int(r.attrs["num_bits"])) - 1
    span = high - low
    step = span / (last - first)
    zero = r.one("Floor", r.one("ClipByValue", first - r.one("DivNoNan", low, step), first, last) + 0.5)
    low, high = (first - zero) * step, (last - zero) * step
    clipped = r.one("Maximum", r.one("Minimum", x, high), low)
    # This is TensorFlow's own order of operations, which decides the values that lie halfway.
    inverse = r.one("DivNoNan", last - first, span)
    levels = r.one("DivNoNan", clipped - low, step) if "PerChannel" in r.node.op else (clipped - low) * inverse
    return r.one("Floor", levels - r.one("Floor", 0.5 - low * inverse) + 0.5) * step
