"""The last rules, which keep away from the kernels that give wrong values on one of TF.js's backends.

Most of its wasm kernels take every element for a float, and leave the result of an empty input unwritten.
"""

from __future__ import annotations

import numpy as np

from modelport.graph.building.builder import Tensor
from modelport.graph.building.rewriter import Rewrite, RuleSet
from modelport.graph.dtypes import BOOL, FLOAT32, INT32, STRING, is_float

TYPES, EMPTY_INPUTS = RuleSet(), RuleSet()


def _may_be_empty(x: Tensor, axes: list[int] | None = None) -> bool:
    return x.shape is None or not all(x.shape if axes is None else (x.shape[axis] for axis in axes if x.shape))


def _select(r: Rewrite, condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    """TF.js does not broadcast a size of one to zero, so the result is cut to its true shape."""
    shapes = [r.one("Shape", x) for x in (condition, yes, no)]
    shape = r.one("BroadcastArgs", r.one("BroadcastArgs", shapes[0], shapes[1]), shapes[2])
    flat = r.select(condition, yes, no).reshape([-1])
    return r.one("Slice", flat, [0], r.one("Prod", r.concat([1], shape), 0, keep_dims=True)).reshape(shape)


def _choose(r: Rewrite, condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    if no.dtype != BOOL:
        return _select(r, condition, yes, no)
    return r.one(
        "LogicalOr", r.one("LogicalAnd", condition, yes), r.one("LogicalAnd", r.one("LogicalNot", condition), no)
    )


@TYPES.rule("Select", "SelectV2")
def select(r: Rewrite, condition: Tensor, yes: Tensor, no: Tensor) -> Tensor | None:
    return _choose(r, condition, yes, no) if no.dtype == BOOL else None


@TYPES.rule("Cast")
def to_truth(r: Rewrite, x: Tensor) -> Tensor | None:
    return r.one("NotEqual", x, 0) if r.attrs["DstT"] == BOOL and x.dtype.kind not in "bcO" else None


@TYPES.rule("Sign")
def sign(r: Rewrite, x: Tensor) -> Tensor | None:
    return r.one("Greater", x, 0).cast(x.dtype) - r.one("Less", x, 0).cast(x.dtype) if is_float(x.dtype) else None


@TYPES.rule("Where")
def where(r: Rewrite, x: Tensor) -> Tensor | None:
    return None if x.dtype.kind in "bc" else r.one("Where", r.one("NotEqual", x, 0))


@TYPES.rule("ReverseV2")
def reverse(r: Rewrite, x: Tensor, axes: Tensor) -> Tensor | None:
    return r.one("NotEqual", r.one("ReverseV2", x.cast(INT32), axes), 0) if x.dtype == BOOL else None


@TYPES.rule("StridedSlice")
def stepped_slice(r: Rewrite, x: Tensor, begin: Tensor, end: Tensor, steps: Tensor) -> Tensor | None:
    """Slice the elements' positions, which are floats, and gather those."""
    if x.dtype.kind not in "biu" or (steps.const is not None and (steps.const == 1).all()):
        return None
    places = r.range(r.one("Size", x)).cast(FLOAT32).reshape(r.one("Shape", x))
    return r.one("GatherV2", x.reshape([-1]), r.again(places, begin, end, steps, T=FLOAT32).cast(INT32), 0)


@TYPES.rule("ResizeNearestNeighbor")
def resize_integers(r: Rewrite, x: Tensor, size: Tensor) -> Tensor | None:
    if is_float(x.dtype):
        return None
    batch, height, width, channels = x.sizes()
    places = r.range(height * width).cast(FLOAT32).reshape([1, height, width, 1])
    taken = r.again(places, size, T=FLOAT32).cast(INT32).reshape(size)
    return r.one("GatherV2", x.reshape([batch, height * width, channels]), taken, 1)


@TYPES.rule("MaxPool")
def pool_small_integers(r: Rewrite, x: Tensor) -> Tensor | None:
    is_exact = x.dtype.kind in "iu" and x.dtype.itemsize < INT32.itemsize
    return r.again(x.cast(FLOAT32), T=FLOAT32).cast(x.dtype) if is_exact else None


@TYPES.rule("Equal", "NotEqual")
def compare_strings(r: Rewrite, x: Tensor, y: Tensor) -> Tensor | None:
    """Compare the numbers that `Unique` gives them."""
    if x.dtype != STRING:
        return None
    numbers, count = r.op("Unique", r.concat(x.reshape([-1]), y.reshape([-1])))[1], r.one("Size", x).expand(0)
    first, second = r.one("Slice", numbers, [0], count), r.one("Slice", numbers, count, [-1])
    return r.one(r.node.op, first.reshape(r.one("Shape", x)), second.reshape(r.one("Shape", y)))


@TYPES.rule("Bincount")
def count_flat(r: Rewrite, values: Tensor, size: Tensor, weights: Tensor) -> Tensor:
    return r.again(values.reshape([-1]), size, weights.reshape([-1]))


@TYPES.rule("TensorScatterUpdate")
def scatter_into_a_copy(r: Rewrite, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """The cpu backend writes into its input. The copy depends on the other inputs, or it would be folded away."""
    flags = (r.one("Equal", each, each).cast(INT32).reshape([-1]) for each in (indices, updates))
    one = r.one("Max", r.concat([1], *flags), 0)
    return r.again(
        r.one("LogicalAnd", x, r.one("Equal", one, 1)) if x.dtype == BOOL else x * one.cast(x.dtype), indices, updates
    )


@TYPES.rule("TensorListConcatV2")
def concatenate_list(r: Rewrite, items: Tensor, element_shape: Tensor, leading: Tensor) -> Tensor | None:
    """TF.js looks for the shape among the attributes. Its lists hold pieces of one shape only, so they stack."""
    if any(r.used_outputs):
        return None
    stacked = r.one("TensorListStack", items, element_shape.cast(INT32), element_dtype=r.attrs["element_dtype"])
    shape = r.one("Shape", stacked)
    return stacked.reshape(r.concat(r.one("Prod", shape.rows(0, 2), 0, keep_dims=True), shape.rows(2)))


@EMPTY_INPUTS.rule("Gather", "GatherV2")
def gather(r: Rewrite, x: Tensor, indices: Tensor, axis: Tensor | None = None) -> Tensor | None:
    if not _may_be_empty(x) or (axis is not None and axis.const is None):
        return None
    at, shape = 0 if axis is None else int(axis.constant("axis")), r.one("Shape", x)
    rest = [] if at == -1 else [shape.rows(at + 1)]
    return r.again(*r.inputs()).reshape(r.concat(shape.rows(0, at), r.one("Shape", indices), *rest))


@EMPTY_INPUTS.rule("All", "Any", "Max", "Min", "Prod", "Sum")
def reduction(r: Rewrite, x: Tensor, axes: Tensor) -> Tensor | None:
    if not _may_be_empty(x, None if axes.const is None else axes.const.ravel().tolist()):
        return None
    low, high = -np.inf, np.inf
    if x.dtype.kind in "iu":
        low, high = max(np.iinfo(x.dtype).min, -(2**31)), min(np.iinfo(x.dtype).max, 2**31 - 1)
    neutral = {"All": 1, "Any": 0, "Max": low, "Min": high, "Prod": 1, "Sum": 0}[r.node.op]
    return _choose(r, r.one("Equal", r.one("Size", x), 0), r.constant(neutral, x.dtype), r.again(x, axes))


@EMPTY_INPUTS.rule("MatMul", "BatchMatMul", "BatchMatMulV2")
def product(r: Rewrite, x: Tensor, y: Tensor) -> Tensor | None:
    turned = [r.attrs.get("transpose_a") or r.attrs.get("adj_x"), r.attrs.get("transpose_b") or r.attrs.get("adj_y")]
    if not (_may_be_empty(x, [-2 if turned[0] else -1]) and _may_be_empty(y, [-1 if turned[1] else -2])):
        return None
    return _select(r, r.one("Equal", r.one("Size", x), 0), r.constant(0, x.dtype), r.again(x, y))


@EMPTY_INPUTS.rule("SelectV2")
def select_nothing(r: Rewrite, *inputs: Tensor) -> Tensor | None:
    broadcasts = len({x.shape for x in inputs}) > 1 or inputs[0].shape is None
    return _select(r, *inputs) if broadcasts and any(map(_may_be_empty, inputs)) else None


@EMPTY_INPUTS.rule("BroadcastTo")
def broadcast(r: Rewrite, x: Tensor, shape: Tensor) -> Tensor | None:
    """TF.js keeps a size of one where zero is asked for."""
    if shape.const is not None and shape.const.all():
        return None
    return r.one("Slice", r.again(x, shape), r.one("ZerosLike", shape), shape)
