"""XLA's slices, gathers and scatters. A read that starts too far out is moved inside, and such a scatter is dropped."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from modelport.graph.building.builder import Size, Tensor
from modelport.graph.building.facts import InexpressibleError
from modelport.graph.building.rewriter import Rewrite, RuleSet
from modelport.graph.composites.xla_common import dimension_numbers, numbers, padded, single_op
from modelport.graph.dtypes import INT32

RULES = RuleSet(
    XlaOptimizationBarrier=lambda r, values: r.op("IdentityN", values),
    XlaSetBound=lambda r, x, bound: x,
    XlaSharding=lambda r, x: x,
)

_SCATTERS = {"Update": "Update", "Add": "Add", "Minimum": "Min", "Maximum": "Max"}


def _clamped(r: Rewrite, starts: Tensor, highest: Any) -> Tensor:
    return r.one("Maximum", r.one("Minimum", starts, r.tensor(highest, INT32).cast(starts.dtype)), 0).cast(INT32)


@RULES.rule("XlaPad")
def pad(r: Rewrite, x: Tensor, fill: Tensor, *amounts: Tensor) -> Tensor:
    config = list(zip(*(numbers(amount, "paddings") for amount in amounts), strict=True))
    return padded(r, x, [x.size(axis) for axis in range(len(config))], fill, config)


@RULES.rule("XlaBroadcastHelper")
def same_rank(r: Rewrite, x: Tensor, y: Tensor, axes: Tensor) -> list[Tensor]:
    rank, places = max(x.rank, y.rank), numbers(axes, "axes")

    def widened(z: Tensor) -> Tensor:
        if z.rank == rank or not places:
            return z
        return z.reshape([z.size(places.index(axis)) if axis in places else 1 for axis in range(rank)])

    return [widened(x), widened(y)]


@RULES.rule("XlaDynamicSlice")
def dynamic_slice(r: Rewrite, x: Tensor, starts: Tensor, sizes: Tensor) -> Tensor:
    sizes = sizes.cast(INT32)
    return r.one("Slice", x, _clamped(r, starts, r.one("Shape", x) - sizes), sizes)


@RULES.rule("XlaDynamicUpdateSlice")
def dynamic_update(r: Rewrite, x: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    room = r.one("Shape", x) - r.one("Shape", update)
    before = _clamped(r, starts, room)
    pads = r.one("Pack", [before, room - before], axis=1)
    inside = r.one("Greater", r.one("Pad", r.one("Fill", r.one("Shape", update), 1), pads), 0)
    return r.one("Reshape", r.select(inside, r.one("Pad", update, pads), x), r.one("Shape", x))


def _index_columns(r: Rewrite, indices: Tensor, axes: Any) -> tuple[list[Tensor], list[Size]]:
    """The start along each indexed axis, and the shape that each of those has."""
    if axes.batching:
        raise InexpressibleError("with batching dimensions")
    batch = [indices.size(axis) for axis in range(indices.rank) if axis != axes.index_vector]
    if axes.index_vector == indices.rank:
        return [indices], batch
    return [r.one("GatherV2", indices, number, axes.index_vector) for number in range(len(axes.indexed))], batch


def _flat_places(
    r: Rewrite, starts: Sequence[Any], lengths: Sequence[Size], sizes: Sequence[Size], batch: Sequence[Size]
) -> Tensor:
    """For windows of `lengths` in axes of `sizes`, each element's row-major position, as [*batch, *lengths]."""
    places = r.one("Fill", r.tensor([*batch], INT32), 0)
    for number, (start, length, size) in enumerate(zip(starts, lengths, sizes, strict=True)):
        start = start.reshape([*batch, *[1] * number]) if isinstance(start, Tensor) else start
        places = (places * size + start).expand(-1) + r.range(length)
    return places


def _result_order(axes: Any, rank: int) -> list[int]:
    """Where the batch's axes, and then the window's, lie in a gather's result or a scatter's updates."""
    return [*(axis for axis in range(rank) if axis not in axes.window), *axes.window]


@RULES.rule("XlaGather")
def gather(r: Rewrite, x: Tensor, indices: Tensor, slice_sizes: Tensor) -> Tensor:
    axes, rank = dimension_numbers(r, "Slices"), slice_sizes.known_size(0)
    lengths = (
        [slice_sizes.cast(INT32).item(i) for i in range(rank)]
        if slice_sizes.const is None
        else slice_sizes.const.tolist()
    )
    columns, batch = _index_columns(r, indices, axes)
    indexed, whole = list(axes.indexed), [axis for axis in range(rank) if axis not in axes.indexed]
    sizes = [x.size(axis) for axis in indexed]
    starts = [_clamped(r, column, x.size(axis) - lengths[axis]) for column, axis in zip(columns, indexed, strict=True)]
    places = _flat_places(r, starts, [lengths[axis] for axis in indexed], sizes, batch)
    table = r.one("Slice", x, [0] * rank, [-1 if axis in indexed else lengths[axis] for axis in range(rank)])
    rows = table.transpose(indexed + whole).reshape([math.prod(sizes), *(lengths[axis] for axis in whole)])
    restored = [*range(len(batch)), *(len(batch) + np.argsort(indexed + whole)).tolist()]
    shape = [*batch, *(lengths[axis] for axis in range(rank) if axis not in axes.collapsed)]
    slices = r.one("GatherV2", rows, places, 0).transpose(restored).reshape(r.tensor(shape, INT32))
    return slices.transpose(np.argsort(_result_order(axes, len(shape))).tolist())


@RULES.rule("XlaScatter")
def scatter(r: Rewrite, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    axes, how = dimension_numbers(r, "Slices"), single_op(r, r.attrs["update_computation"])
    if how not in (*_SCATTERS, "Mul"):
        raise InexpressibleError("that neither replaces, adds, multiplies nor takes an extreme")
    columns, batch = _index_columns(r, indices, axes)
    windows = iter(axes.window)
    lengths = [1 if axis in axes.collapsed else updates.size(next(windows)) for axis in range(x.rank)]
    starts: list[Any] = [0] * x.rank
    fits = r.constant(True)
    for column, axis in zip(columns, axes.indexed, strict=True):
        starts[axis] = _clamped(r, column, x.size(axis) - lengths[axis])
        fits = r.one("LogicalAnd", fits, r.one("Equal", starts[axis].cast(column.dtype), column))
    # What does not fit goes to a spare last element.
    spare, fits = r.one("Size", x), fits.reshape(r.concat(r.one("Shape", fits), np.ones(x.rank, INT32)))
    places = r.select(fits, _flat_places(r, starts, lengths, x.sizes(), batch), spare).reshape([-1])
    values, flat = (
        updates.transpose(_result_order(axes, updates.rank)).reshape([-1]),
        r.one("Pad", x.reshape([-1]), [[0, 1]]),
    )
    if how == "Mul":
        result = flat * r.one("UnsortedSegmentProd", values, places, spare + 1)
    else:
        result = r.one(f"TensorScatter{_SCATTERS[how]}", flat, places.expand(1), values)
    return result.rows(0, -1).reshape(r.one("Shape", x))
