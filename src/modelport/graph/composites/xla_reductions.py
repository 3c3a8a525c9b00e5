"""XLA's reductions and sorts, which take the operation as a function of scalars."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from modelport.graph.building.builder import Size, Tensor
from modelport.graph.building.facts import InexpressibleError
from modelport.graph.building.rewriter import Rewrite, RuleSet
from modelport.graph.composites.xla_common import applied, numbers, padded, single_op
from modelport.graph.dtypes import INT32, Array
from modelport.graph.ir import FunctionRef

RULES = RuleSet()

_REDUCTIONS = {"Add": "Sum", "Mul": "Prod", "Maximum": "Max", "Minimum": "Min", "LogicalAnd": "All", "LogicalOr": "Any"}


def _reduced(r: Rewrite, reducer: FunctionRef, values: Sequence[Tensor], axis: int, size: Size) -> list[Tensor]:
    """Along one axis. A computation that TensorFlow has no reduction for is applied to halves, again and again."""
    if op := _REDUCTIONS.get(single_op(r, reducer) or ""):
        return [r.one(op, values[0], axis)]
    if not isinstance(size, int) or not size:
        raise InexpressibleError("over an axis of unknown size, which input_shapes= may settle")
    while size > 1:
        left, right, odd = (
            [r.one("GatherV2", x, np.arange(*span, dtype=INT32), axis) for x in values]
            for span in ((0, size - 1, 2), (1, size, 2), (size - size % 2, size))
        )
        values = applied(r, reducer, left + right)
        if size % 2:
            values = [r.concat(*pair, axis=axis) for pair in zip(values, odd, strict=True)]
        size = (size + 1) // 2
    return [r.one("Squeeze", x, squeeze_dims=[axis]) for x in values]


@RULES.rule("XlaReduce", "XlaVariadicReduce", "XlaVariadicReduceV2")
def reduce(r: Rewrite, given: Tensor | list[Tensor], first: Tensor | list[Tensor]) -> list[Tensor]:
    values, firsts = (x if isinstance(x, list) else [x] for x in (given, first))
    source, reducer = values[0], r.attrs["reducer"]
    for axis in sorted(r.attrs["dimensions_to_reduce"], reverse=True):
        values = _reduced(r, reducer, values, axis, source.size(axis))
    return applied(r, reducer, firsts + values)


@RULES.rule("XlaReduceWindow")
def reduce_window(r: Rewrite, x: Tensor, first: Tensor, *options: Tensor) -> Tensor:
    windows, strides, spreads, rates, pads = (numbers(option, "windows") for option in options)
    reducer, sizes = r.attrs["computation"], [x.size(axis) for axis in range(len(windows))]
    result = padded(r, x, sizes, first, [(*pair, spread - 1) for pair, spread in zip(pads, spreads, strict=True)])
    for axis, (size, window, stride, rate) in enumerate(zip(sizes, windows, strides, rates, strict=True)):
        if (window, stride) != (1, 1):
            reach = (size - 1) * spreads[axis] + sum(pads[axis]) - (window - 1) * rate
            starts = r.range(r.one("Maximum", reach // stride + 1, 0)) * stride
            members = r.one("GatherV2", result, starts.expand(1) + np.arange(window, dtype=INT32) * rate, axis)
            (result,) = _reduced(r, reducer, [members], axis + 1, window)
    return applied(r, reducer, [first, result])[0]


def _partners(size: int) -> Iterator[Array]:
    """The stages of a bitonic sorting network: whom each place is compared with. The lower place gets the lesser."""
    places = np.arange(size, dtype=INT32)
    for level in range(math.ceil(math.log2(max(size, 1)))):
        for mask in ((2 << level) - 1, *(1 << bit for bit in reversed(range(level)))):
            yield np.where(places ^ mask < size, places ^ mask, places)


@RULES.rule("XlaVariadicSort")
def sort(r: Rewrite, values: list[Tensor], dimension: Tensor) -> list[Tensor]:
    """Stable, since each element's first place settles ties."""
    rank, axis = values[0].rank, numbers(dimension, "axis")
    size, along = values[0].known_size(axis), [-1] + [1] * (rank - 1 - axis % rank)
    places = np.arange(size, dtype=INT32)
    values = [*values, r.one("BroadcastTo", places.reshape(along), r.one("Shape", values[0]))]

    def is_less(left: Sequence[Tensor], right: Sequence[Tensor]) -> Tensor:
        return applied(r, r.attrs["comparator"], [x for pair in zip(left[:-1], right, strict=False) for x in pair])[0]

    for partners in _partners(size):
        others = [r.one("GatherV2", x, partners, axis) for x in values]
        wins_tie = r.one(
            "LogicalAnd", r.one("LogicalNot", is_less(values, others)), r.one("Less", others[-1], values[-1])
        )
        swaps = r.one(
            "Equal", r.one("LogicalOr", is_less(others, values), wins_tie), (places < partners).reshape(along)
        )
        values = [r.select(swaps, other, own) for other, own in zip(others, values, strict=True)]
    return values[:-1]


@RULES.rule("XlaSort", "XlaKeyValueSort")
def sort_by_key(r: Rewrite, keys: Tensor, *values: Tensor) -> list[Tensor]:
    last = keys.rank - 1
    # Of equal keys, TopK gives the earlier first, so both its input and its result are reversed.
    _, falling = r.op("TopKV2", r.one("ReverseV2", keys, [last]), keys.size(last))
    order = keys.size(last) - 1 - r.one("ReverseV2", falling, [last])
    return [r.one("GatherV2", x, order, last, batch_dims=last) for x in (keys, *values)]
