"""Larger ops that TF.js lacks: suppression for all classes, ragged tensors made dense, and others."""

from __future__ import annotations

import numpy as np

from modelport.graph.building.builder import Tensor
from modelport.graph.building.facts import InexpressibleError
from modelport.graph.building.loops import over_time
from modelport.graph.building.rewriter import Rewrite, RuleSet
from modelport.graph.dtypes import FLOAT32, INT32

RULES = RuleSet()

_LOWEST = float(np.finfo(FLOAT32).min)


@RULES.rule("AdjustContrastv2")
def contrast(r: Rewrite, x: Tensor, factor: Tensor) -> Tensor:
    mean = r.one("Mean", x, [x.rank - 3, x.rank - 2], keep_dims=True)
    return (x - mean) * factor.cast(x.dtype) + mean


@RULES.rule("UnravelIndex")
def unravel(r: Rewrite, indices: Tensor, sizes: Tensor) -> Tensor:
    rest, places = indices, []
    for axis in reversed(range(sizes.known_size(0))):
        places.append(rest % sizes.item(axis))
        rest = rest // sizes.item(axis)
    return r.one("Pack", places[::-1])


@RULES.rule("CombinedNonMaxSuppression")
def combined_suppression(r: Rewrite, boxes: Tensor, scores: Tensor, *limits: Tensor) -> list[Tensor]:
    """A loop suppresses within each class of each image. The best that are left are then taken together."""
    per_class, total, overlap, least = limits
    (batch, count, classes), sets = scores.sizes(), boxes.size(2)
    if r.attrs["pad_per_class"]:
        total = r.one("Minimum", total, per_class * classes)
    room = r.one("Minimum", per_class, count)
    rows = r.range(batch * classes)
    box_sets = rows // classes * sets + rows % sets
    by_class = scores.transpose([0, 2, 1]).reshape([batch * classes, count])
    by_set = boxes.transpose([0, 2, 1, 3]).reshape([batch * sets, count, 4])

    def step(items: list[Tensor], given: list[Tensor], old: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (own_scores, own_set), (all_boxes, most, *thresholds) = items, given
        own_boxes = r.one("GatherV2", all_boxes, own_set, 0)
        kept = r.one("NonMaxSuppressionV3", own_boxes, own_scores, most, *thresholds)
        return old, [r.concat(kept, r.one("Fill", [most - r.one("Size", kept)], -1))]

    given, like = [by_set, room, overlap, least], r.one("Fill", [room], 0)
    _, (kept,) = over_time(step, batch * classes, [by_class, box_sets], given, [r.constant(0)], [like])

    def candidates(values: Tensor, spare: float) -> Tensor:
        """One row for each image, with enough spare entries to take `total` of them."""
        return r.one("PadV2", values.reshape([batch, classes * room]), [[0, 0], [0, total]], spare)

    def best(values: Tensor, spare: float) -> Tensor:
        return r.one("GatherV2", candidates(values, spare), order, 1, batch_dims=1)

    places = r.one("Maximum", kept, 0)
    found = r.one("GatherV2", by_class.reshape([-1]), places + (rows * count).expand(1), 0)
    top, order = r.op("TopKV2", candidates(r.select(r.one("Less", kept, 0), _LOWEST, found), _LOWEST), total)
    is_real = r.one("GreaterEqual", best(kept, -1), 0)
    corners = r.one("GatherV2", by_set.reshape([-1, 4]), best(places + (box_sets * count).expand(1), 0), 0)
    if r.attrs["clip_boxes"]:
        corners = r.one("ClipByValue", corners, 0, 1)
    labels = (order // r.one("Maximum", room, 1)).cast(FLOAT32)
    results = [r.select(is_real.expand(2), corners, 0), r.select(is_real, top, 0), r.select(is_real, labels, 0)]
    return [*results, r.one("Sum", is_real.cast(INT32), 1)]


def _searched(r: Rewrite, op: str, sorted_values: Tensor, values: Tensor) -> Tensor:
    """A spare last entry keeps both inputs from being empty, which TF.js refuses."""
    rows = (r.concat(x, [2**30]).expand(0) for x in (sorted_values, values))
    return r.one(op, *rows).reshape([-1]).rows(0, -1)


@RULES.rule("RaggedTensorToTensor")
def ragged_to_dense(r: Rewrite, shape: Tensor, values: Tensor, default: Tensor, partitions: list[Tensor]) -> Tensor:
    """Each place of the result gathers its value, or the default, which is put before the values."""
    kinds, parts = list(r.attrs["row_partition_types"]), [part.cast(INT32) for part in partitions]
    count = parts.pop(0) if kinds[0] == "FIRST_DIM_SIZE" else r.one("Size", parts[0]) - 1
    kinds = kinds[-len(parts) :]
    inner = [values.size(axis) for axis in range(1, values.rank)]
    if inner and shape.shape != ():
        asked = shape.constant("shapes")[len(parts) + 1 :]
        if any(wanted not in (-1, size) for wanted, size in zip(asked.tolist(), inner, strict=True)):
            raise InexpressibleError("that pads or cuts the values' own axes")

    def size_of(axis: int, natural: Tensor) -> Tensor:
        wanted = r.constant(-1) if shape.shape == () else shape.cast(INT32).item(axis)
        return r.select(r.one("Less", wanted, 0), natural, wanted)

    sizes, places = [size_of(0, count)], r.range(count)
    fits, total = r.one("Less", places, sizes[0]), sizes[0]
    for kind, part in zip(kinds, parts, strict=True):
        is_splits = kind == "ROW_SPLITS"
        rows = _searched(r, "UpperBound", part, r.range(r.one("Max", part, 0))) - 1 if is_splits else part
        columns = r.range(r.one("Size", rows)) - _searched(r, "LowerBound", rows, rows)
        sizes.append(size_of(len(sizes), r.one("Max", r.concat(columns + 1, [0]), 0)))
        places, total = r.one("GatherV2", places, rows, 0) * sizes[-1] + columns, total * sizes[-1]
        inside = r.one("Greater", r.one("GatherV2", fits.cast(INT32), rows, 0), 0)
        fits = r.one("LogicalAnd", inside, r.one("Less", columns, sizes[-1]))
    targets = r.concat([0], (places + 1) * fits.cast(INT32)).expand(1)
    sources = r.one("ScatterNd", targets, r.range(r.one("Size", targets)), [total + 1]).rows(1)
    spare = r.one("BroadcastTo", default, [1, *inner]) if inner else default.reshape([1])
    return r.one("GatherV2", r.concat(spare, values), sources, 0).reshape([*sizes, *inner])
