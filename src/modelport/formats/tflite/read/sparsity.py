"""Expands a sparse constant. Its axes, some of them cut into blocks, are each stored dense or as compressed rows."""

from __future__ import annotations

import numpy as np

from modelport.formats.tflite.schema import Record
from modelport.graph.dtypes import INT64, Array


def densify(sparsity: Record, values: Array, sizes: tuple[int, ...]) -> Array:
    order, blocked = sparsity["traversal_order"].tolist(), sparsity["block_map"].tolist()
    levels, rank = sparsity["dim_metadata"], len(sizes)
    if len(set(blocked)) != len(blocked) or not all(0 <= axis < rank for axis in blocked):
        raise sparsity.fault("block_map", f"is {blocked[:40]}, for a tensor of rank {rank}")
    if sorted(order) != list(range(rank + len(blocked))) or len(levels) != len(order):
        raise sparsity.fault("traversal_order", f"does not list {rank + len(blocked)} axes that have dim_metadata")
    # The number of places on each axis, and how far one of them is from the next in the dense tensor.
    counts, strides = list(sizes), [int(np.prod(sizes[axis + 1 :], dtype=INT64)) for axis in range(rank)]
    for inner, axis in enumerate(blocked, rank):
        level = levels[order.index(inner)]
        if (block := level["dense_size"]) <= 0 or sizes[axis] % block:
            raise level.fault("dense_size", f"is {block}, which does not divide {sizes[axis]}")
        counts.append(block)
        strides.append(strides[axis])
        counts[axis] //= block
        strides[axis] *= block
    positions = np.zeros(1, INT64)
    for axis, level in zip(order, levels, strict=True):
        positions = _descend(level, positions, counts[axis], strides[axis])
    if len(positions) != len(values):
        raise sparsity.fault("dim_metadata", f"places {len(positions):,} values, but the buffer has {len(values):,}")
    dense = np.zeros(sizes, values.dtype)
    dense.reshape(-1)[positions] = values
    return dense


def _descend(level: Record, parents: Array, count: int, stride: int) -> Array:
    """Return the flat positions of the children of `parents` on one more axis."""
    if level["format"] == "DENSE":
        if level["dense_size"] != count:
            raise level.fault("dense_size", f"is {level['dense_size']}, not {count}")
        return np.asarray(parents[:, None] + np.arange(count) * stride).ravel()
    if level["format"] != "SPARSE_CSR" or level["array_segments"] is None or level["array_indices"] is None:
        raise level.fault("format", f"is {level['format']}, without both array_segments and array_indices")
    segments, indices = (level[field]["values"].astype(INT64) for field in ("array_segments", "array_indices"))
    lengths = np.diff(segments)
    is_ordered = len(segments) == len(parents) + 1 and segments[0] == 0 and segments[-1] == len(indices)
    if not is_ordered or ((lengths < 0) | (lengths > count)).any():
        raise level.fault("array_segments", f"does not cut {len(indices):,} indices into {len(parents):,} rows")
    if ((indices < 0) | (indices >= count)).any():
        raise level.fault("array_indices", f"lies outside an axis of size {count}")
    return np.asarray(np.repeat(parents, lengths) + indices * stride)
