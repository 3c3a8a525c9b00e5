"""Non-maximum suppression, and the custom op that ends SSD detectors."""

from __future__ import annotations

import numpy as np

from modelport.formats.tflite.read.foreign_ops import custom_attrs
from modelport.formats.tflite.read.registry import Operation, scalar, translates
from modelport.graph.building.builder import Tensor
from modelport.graph.dtypes import FLOAT32, INT32, Array

_DEFAULTS = {"detections_per_class": 100, "use_regular_nms": False}
_COUNTS = ("max_detections", "max_classes_per_detection", "num_classes", "detections_per_class")
_NUMBERS = ("nms_score_threshold", "nms_iou_threshold", "y_scale", "x_scale", "h_scale", "w_scale")


def _just_below(threshold: float | Array) -> Array:
    """Return the threshold with which TensorFlow's `>` is LiteRT's `>=`."""
    return np.asarray(np.nextafter(np.float32(threshold), np.float32(-np.inf))).reshape(())


@translates("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppress(
    o: Operation,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor,
    overlap: Tensor,
    least: Tensor,
    sigma: Tensor | None = None,
) -> list[Tensor]:
    """Unlike TensorFlow, LiteRT drops a box that just reaches the threshold, and does so in soft suppression too."""
    is_hard = sigma is None or (sigma.const is not None and not sigma.const.any())
    if is_hard and overlap.const is not None and 0 < overlap.const.item() <= 1:
        inputs = boxes, scores, scalar(most), _just_below(overlap.const), scalar(least)
        results: list[Tensor] = o.op("NonMaxSuppressionV5", *inputs, 0.0, pad_to_max_output_size=True)
    else:
        limits = (scalar(x) for x in (most, overlap, least, sigma or o.builder.constant(0.0)))
        results = _one_by_one(o, boxes, scores, *limits)
    return results if sigma else results[::2]


def _one_by_one(o: Operation, boxes: Tensor, scores: Tensor, most: Tensor, *limits: Tensor) -> list[Tensor]:
    builder, op = o.builder, o.builder.one
    first, second = o.op("Split", 1, boxes, num_split=2)
    corners = op("Minimum", first, second), op("Maximum", first, second)
    # The count so far, the scores that are left, and the indices and scores of the picks.
    variables = [builder.constant(0), scores, op("Fill", [most], 0), op("Fill", [most], 0.0), most, *corners, *limits]

    def goes_on(count: Tensor, left: Tensor, _: Tensor, __: Tensor, most: Tensor, *fixed: Tensor) -> list[Tensor]:
        return [op("LogicalAnd", op("Less", count, most), op("Any", op("Greater", left, fixed[3]), 0))]

    def pick(count: Tensor, left: Tensor, indices: Tensor, kept: Tensor, most: Tensor, *fixed: Tensor) -> list[Tensor]:
        low, high, overlap, least, sigma = fixed
        best = op("ArgMax", left, 0, output_type=INT32)
        own_low, own_high, score = (op("GatherV2", x, best, 0) for x in (low, high, left))
        shared = op("Prod", op("Relu", op("Minimum", high, own_high) - op("Maximum", low, own_low)), 1)
        iou = op("DivNoNan", shared, op("Prod", high - low, 1) + op("Prod", own_high - own_low, 0) - shared)
        lowered = left * op("Exp", op("DivNoNan", -0.5, sigma) * iou * iou)
        stays = op("LogicalAnd", op("Less", iou, overlap), op("Greater", left, least))
        stays = op("LogicalAnd", stays, op("NotEqual", op("Range", 0, op("Size", left), 1), best))
        here = op("Equal", op("Range", 0, most, 1), count)
        picks = op("SelectV2", here, best, indices), op("SelectV2", here, score, kept)
        return [count + 1, op("SelectV2", stays, lowered, -np.inf), *picks, most, *fixed]

    condition, body = builder.function("boxes_left", variables, goes_on), builder.function("pick_box", variables, pick)
    count, _, indices, kept, *_ = builder.op("While", variables, cond=condition, body=body)
    return [indices, kept, count]


@translates("TFLite_Detection_PostProcess")
def detection_postprocess(o: Operation, encoded: Tensor, scores: Tensor, anchors: Tensor) -> list[Tensor]:
    """Give the boxes, classes and scores of the best detections in one image, filled up with zeros, and their count."""
    options = _DEFAULTS | custom_attrs(o.entry)
    for name in (*_COUNTS, *_NUMBERS):
        if not isinstance(options.get(name), int | float) or (name in _COUNTS[:3] and not 0 < options[name] < 2**31):
            raise o.entry.record.fault("custom_options", f"has no usable {name}")
    most, per_box, classes, per_class = (int(options[name]) for name in _COUNTS)
    least, overlap, *scales = (float(options[name]) for name in _NUMBERS)
    boxes = _decoded(o, encoded, anchors, np.array(scales, FLOAT32))
    # The first column may be the background's. Both squeezes refuse a batch, as LiteRT does.
    scores = o.one("Squeeze", scores, squeeze_dims=[0])
    scores = o.one("StridedSlice", scores, [0, -classes], [0, 0], [1, 1], begin_mask=1, end_mask=3)
    if options["use_regular_nms"]:
        limits = min(per_class, most), most, overlap, _just_below(least)
        found = o.op(
            "CombinedNonMaxSuppression", boxes.reshape([1, -1, 1, 4]), scores.expand(0), *limits, clip_boxes=False
        )
        rows, count = [found[0].item(0), found[2].item(0), found[1].item(0)], found[3]
    else:
        kept = o.one("NonMaxSuppressionV3", boxes, o.one("Max", scores, 1), most, overlap, _just_below(least))
        rows, count = _best_classes(o, kept, boxes, scores, per_box, classes), o.one("Shape", kept)
    total, results = most * per_box, []
    for x, tail in zip(rows, ([4], [], []), strict=True):
        margins = [[0, total - o.builder.tensor(x.size(0), INT32)], *[[0, 0]] * len(tail)]
        results.append(o.one("Pad", x, margins).reshape([1, total, *tail]))
    return [*results, count.cast(FLOAT32)]


def _decoded(o: Operation, encoded: Tensor, anchors: Tensor, scales: Array) -> Tensor:
    """A box is a shift and a growth of its anchor. Keypoints may follow those four numbers."""
    four = o.one("Slice", o.one("Squeeze", encoded, squeeze_dims=[0]), [0, 0], [-1, 4])
    shift, growth = o.op("Split", 1, four / scales, num_split=2)
    centre, size = o.op("Split", 1, anchors, num_split=2)
    centre, half = shift * size + centre, o.one("Exp", growth) * size * 0.5
    return o.one("ConcatV2", [centre - half, centre + half], 1)


def _best_classes(
    o: Operation, kept: Tensor, boxes: Tensor, scores: Tensor, per_box: int, classes: int
) -> list[Tensor]:
    """Return `per_box` rows for each box that is kept."""
    count = min(per_box, classes)
    best, labels = o.op("TopKV2", o.one("GatherV2", scores, kept, 0), count)
    repeated = o.one("Tile", o.one("GatherV2", boxes, kept, 0), [1, count])
    columns = ((repeated, 4), (labels.cast(FLOAT32), 1), (best, 1))
    padded = [o.one("Pad", x, [[0, 0], [0, (per_box - count) * width]]) for x, width in columns]
    return [padded[0].reshape([-1, 4]), padded[1].reshape([-1]), padded[2].reshape([-1])]
