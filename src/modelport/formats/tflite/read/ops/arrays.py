"""Ops that make, cut, join and index tensors."""

from __future__ import annotations

from typing import Any

from modelport.formats.tflite.read.registry import Operation, scalar, translates
from modelport.graph.building.builder import Tensor
from modelport.graph.dtypes import INT32, Array, zero_of


@translates("RESHAPE", reading="moved")
def reshape(o: Operation, x: Tensor, shape: Tensor | None = None, *, new_shape: Array) -> Tensor:
    entry = o.entry.inputs[1] if shape else None
    if shape and entry and entry.dtype == INT32 and (len(entry.sizes) == 1 or entry.data is None):
        return x.reshape(shape)
    return x.reshape([] if new_shape.tolist() == [0] else new_shape.tolist())  # Old converters spell a scalar so.


@translates("SQUEEZE", reading="moved")
def squeeze(o: Operation, x: Tensor, *, squeeze_dims: Array) -> Tensor:
    return o.one("Squeeze", x, squeeze_dims=squeeze_dims.tolist())


@translates("EXPAND_DIMS", reading="moved")
def expand_dims(o: Operation, x: Tensor, axis: Tensor) -> Tensor:
    return o.one("ExpandDims", x, scalar(axis))


@translates("SHAPE", reading="stored", ignoring="out_type")
def shape(o: Operation, x: Tensor) -> Tensor:
    return o.one("Shape", x, out_type=o.result_type())


@translates("FILL", reading="stored")
def fill(o: Operation, shape: Tensor, value: Tensor) -> Tensor:
    return o.one("Fill", shape, scalar(value))


@translates("RANGE")
def range_(o: Operation, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    return o.one("Range", scalar(start), scalar(limit), scalar(delta))


@translates("ONE_HOT")
def one_hot(o: Operation, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int) -> Tensor:
    return o.one("OneHot", indices, scalar(depth), scalar(on), scalar(off), axis=axis)


@translates("CONCATENATION")
def concatenate(o: Operation, first: Tensor, *rest: Tensor, axis: int) -> Tensor:
    return o.one("ConcatV2", [first, *rest], axis) if rest else first


@translates("PACK", reading="moved", ignoring="values_count")
def pack(o: Operation, first: Tensor, *rest: Tensor, axis: int) -> Tensor:
    return o.one("Pack", [first, *rest], axis=axis)


@translates("UNPACK", reading="moved", ignoring="num")
def unpack(o: Operation, x: Tensor, *, axis: int) -> Any:
    return o.op("Unpack", x, num=len(o.entry.outputs), axis=axis)


@translates("SPLIT", ignoring="num_splits")
def split(o: Operation, axis: Tensor, x: Tensor) -> Any:
    return o.op("Split", scalar(axis), x, num_split=len(o.entry.outputs))


@translates("SPLIT_V", reading="moved", ignoring="num_splits")
def split_unevenly(o: Operation, x: Tensor, sizes: Tensor, axis: Tensor) -> Any:
    return o.op("SplitV", x, sizes, scalar(axis), num_split=len(o.entry.outputs))


@translates("STRIDED_SLICE", reading="moved")
def strided_slice(
    o: Operation,
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
    offset: bool,
) -> Tensor:
    if (from_start := begin_mask & shrink_axis_mask) and begin.shape:
        # TensorFlow ignores the mask of an axis that is dropped, and LiteRT does not.
        begin = begin * [int(not from_start >> axis & 1) for axis in range(begin.known_size(0))]
    masks = {"begin_mask": begin_mask, "end_mask": end_mask, "ellipsis_mask": ellipsis_mask}
    masks |= {"new_axis_mask": new_axis_mask, "shrink_axis_mask": shrink_axis_mask}
    return o.one("StridedSlice", x, begin, begin + end if offset else end, strides, **masks)


@translates("DYNAMIC_UPDATE_SLICE")
def update_slice(o: Operation, x: Tensor, update: Tensor, start: Tensor) -> Tensor:
    """As in XLA, a start that would put part of the update outside is moved back."""
    room = o.one("Shape", x) - o.one("Shape", update)
    before = o.one("Minimum", o.one("Maximum", start.cast(INT32), 0), room)
    margins = o.one("Pack", [before, room - before], axis=1)
    covered = o.one("Pad", o.one("Fill", o.one("Shape", update), 1), margins)
    return o.one("SelectV2", o.one("Equal", covered, 1), o.one("Pad", update, margins), x)


@translates("PADV2", reading="moved")
def pad(o: Operation, x: Tensor, margins: Tensor, value: Tensor | None = None) -> Tensor:
    return o.one("PadV2", x, margins, scalar(value) if value else zero_of(x.dtype))


@translates("MIRROR_PAD", reading="moved")
def mirror_pad(o: Operation, x: Tensor, margins: Tensor, *, mode: str) -> Tensor:
    return o.one("MirrorPad", x, margins, mode=mode)


@translates("REVERSE_SEQUENCE", reading="moved")
def reverse_sequence(o: Operation, x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int) -> Tensor:
    return o.one("ReverseSequence", x, lengths, seq_dim=seq_dim, batch_dim=batch_dim)


@translates("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", reading="moved")
def move_blocks(o: Operation, x: Tensor, *, block_size: int) -> Tensor:
    return x if block_size == 1 else o.one(o.entry.name.title().replace("_", ""), x, block_size=block_size)


@translates("GATHER", reading="moved")
def gather(o: Operation, x: Tensor, indices: Tensor, *, axis: int, batch_dims: int) -> Tensor:
    wide = indices.cast(INT32) if indices.dtype.itemsize < INT32.itemsize else indices
    return o.one("GatherV2", x, wide, axis, batch_dims=batch_dims)


@translates("SCATTER_ND")
def scatter(o: Operation, indices: Tensor, updates: Tensor, shape: Tensor) -> Tensor:
    return o.one("ScatterNd", indices, updates, shape)


@translates("SPARSE_TO_DENSE", ignoring="validate_indices")
def sparse_to_dense(o: Operation, indices: Tensor, shape: Tensor, values: Tensor, default: Tensor) -> Tensor:
    """LiteRT does not look at the order of the indices, whatever the option says."""
    return o.one("SparseToDense", indices, shape.cast(indices.dtype), values, scalar(default), validate_indices=False)


@translates("TOPK_V2")
def top_k(o: Operation, x: Tensor, count: Tensor) -> Any:
    return o.op("TopKV2", x, scalar(count).cast(INT32))


@translates("UNIQUE", ignoring="idx_out_type")
def unique(o: Operation, x: Tensor) -> Any:
    return o.op("Unique", x, out_idx=o.result_type(1))
