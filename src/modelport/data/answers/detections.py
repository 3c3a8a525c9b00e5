"""Reads boxes and keypoints from the layouts that detectors and pose models have."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from modelport.data.answers.found import Box, Keypoint
from modelport.data.images import Picture
from modelport.errors import InputError
from modelport.graph.dtypes import Array
from modelport.graph.ir import Shape, shape_text

KEYPOINT_NAMES = (
    "nose",
    *(
        f"{side} {part}"
        for part in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
        for side in ("left", "right")
    ),
)
MOVENET_SHAPES = ((1, 1, 17, 3), (1, 6, 56))

_ROLES = ("detection_boxes", "detection_classes", "detection_scores", "num_detections")
_BACKGROUNDS = ("???", "background", "__background__")
_YOLO_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
_YOLO_OVERLAP, _MOST_CANDIDATES, _MOST_BOXES = 0.7, 3000, 300
_LARGEST_SHARE = 2.0
"""Coordinates that all stay below this are shares of the picture, and others are its pixels."""


def od_api_keys(shapes: Mapping[str, Shape]) -> list[str] | None:
    """The keys of the boxes, classes, scores and count, if the outputs are the Object Detection API's."""
    bare = {key.removesuffix(":0").rpartition("/")[2]: key for key in shapes}
    if bare.keys() >= set(_ROLES[:3]):
        return [bare[role] for role in _ROLES if role in bare]
    # The TF.js converter numbers that API's eight outputs in the order of the names that it drops.
    numbered = [shapes.get(bare.get(f"Identity_{n}" if n else "Identity", "")) or () for n in range(len(shapes))]
    if list(map(len, numbered)) == [2, 3, 2, 3, 2, 1, 3, 3] and numbered[1][2] == numbered[6][2] == 4:
        return [bare[f"Identity_{n}"] for n in (1, 2, 4, 5)]
    return None


def yolo_classes(shape: Shape, size: tuple[int | None, int | None]) -> int | None:
    """The number of classes, if this is the shape of YOLOv8's raw output for an input of this size."""
    if shape is None or len(shape) != 3 or shape[1] is None or size[0] is None or size[1] is None:
        return None
    return shape[1] - 4 if shape[2] in _cell_counts((size[0], size[1])) else None


def _cell_counts(size: tuple[int, int]) -> list[int]:
    return [sum(-(-size[0] // stride) * -(-size[1] // stride) for stride in strides) for strides in _YOLO_STRIDES]


def misfit(decoder: str, outputs: Mapping[str, Array]) -> InputError:
    shapes = ", ".join(f"{name!r} {shape_text(array.shape)}" for name, array in outputs.items())
    return InputError(f"the outputs do not have the layout of {decoder!r}: they are {shapes}")


def first_example(array: Array, rank: int) -> Array:
    return np.asarray(array[(0,) * max(array.ndim - rank, 0)])


def od_api_boxes(
    outputs: Mapping[str, Array], picture: Picture, labels: Sequence[str] | None, least: float
) -> list[Box]:
    if (keys := od_api_keys({key: array.shape for key, array in outputs.items()})) is None:
        raise misfit("od-api", outputs)
    corners, classes, scores, *count = (first_example(outputs[k], r) for k, r in zip(keys, (2, 1, 1, 0), strict=False))
    # Its ids count from 1, so a list without a background starts there.
    names = labels if not labels or labels[0].lower() in _BACKGROUNDS else ["", *labels]
    kept = slice(int(count[0]) if count else None)
    return _boxes(corners[kept, [1, 0, 3, 2]], scores[kept], classes[kept], picture, names, least)


def ssd_boxes(outputs: Mapping[str, Array], picture: Picture, labels: Sequence[str] | None, least: float) -> list[Box]:
    """The four results of TFLite_Detection_PostProcess come in one of two orders, or by name in any."""
    arrays = list(outputs.values())
    rank = max(array.ndim for array in arrays)
    corners, rows, count = ([array for array in arrays if array.ndim == rank - less] for less in range(3))
    if (len(corners), len(rows), len(count)) != (1, 2, 1) or corners[0].shape[-1] != 4:
        raise misfit("ssd", outputs)
    classes, scores = (first_example(row, 1) for row in (rows if arrays[0] is corners[0] else rows[::-1]))
    if (classes % 1).any() or scores.max(initial=0) > 1:
        classes, scores = scores, classes
    kept = slice(int(count[0].flat[0]))
    return _boxes(first_example(corners[0], 2)[kept, [1, 0, 3, 2]], scores[kept], classes[kept], picture, labels, least)


def yolo_boxes(outputs: Mapping[str, Array], picture: Picture, labels: Sequence[str] | None, least: float) -> list[Box]:
    if len(outputs) != 1 or (table := first_example(next(iter(outputs.values())), 2).astype(np.float32)).ndim != 2:
        raise misfit("yolo", outputs)
    cells = _cell_counts(picture.size)
    table = table.T if table.shape[1] in cells else table
    if len(table) in cells and table.shape[1] > 4:
        scores = table[:, 4:]
    elif len(table) / 3 in cells and table.shape[1] > 5:  # YOLOv5 has three anchors in a cell, and an objectness.
        scores = table[:, 5:] * table[:, 4:5]
    elif table.shape[1] == 6:  # Suppression is in the graph.
        return _boxes(_as_shares(table[:, :4], picture), table[:, 4], table[:, 5], picture, labels, least)
    else:
        raise misfit("yolo", outputs)
    centres, sizes = np.split(_as_shares(table[:, :4], picture), 2, 1)
    corners, classes, best = np.hstack([centres - sizes / 2, centres + sizes / 2]), scores.argmax(1), scores.max(1)
    kept = _suppressed(corners, best, classes, least)
    return _boxes(corners[kept], best[kept], classes[kept], picture, labels, least)


def _as_shares(coordinates: Array, picture: Picture) -> Array:
    """Ultralytics divides by the input's size in its TFLite exports, and not in its others."""
    return coordinates if coordinates.max(initial=0) < _LARGEST_SHARE else coordinates / np.tile(picture.size, 2)


def _suppressed(corners: Array, scores: Array, classes: Array, least: float) -> list[int]:
    """Return the boxes that no better one of their class overlaps."""
    order = np.argsort(-scores, kind="stable")[:_MOST_CANDIDATES]
    order, kept = order[scores[order] >= least], list[int]()
    areas = np.prod(corners[:, 2:] - corners[:, :2], 1)
    while order.size and len(kept) < _MOST_BOXES:
        best, order = order[0], order[1:]
        sides = np.minimum(corners[order, 2:], corners[best, 2:]) - np.maximum(corners[order, :2], corners[best, :2])
        shared = sides.clip(0).prod(1)
        overlaps = shared > _YOLO_OVERLAP * (areas[order] + areas[best] - shared)
        kept.append(best)
        order = order[~overlaps | (classes[order] != classes[best])]
    return kept


def _boxes(
    corners: Array, scores: Array, classes: Array, picture: Picture, labels: Sequence[str] | None, least: float
) -> list[Box]:
    """`corners` are left, top, right and bottom, as shares of the model's input."""
    edges = picture.locate(corners.reshape(-1, 2, 2)).clip(0, picture.photo.size).reshape(-1, 4).round(1).tolist()
    boxes = []
    for index in np.argsort(-scores, kind="stable"):
        if scores[index] >= least and np.isfinite([*edges[index], classes[index]]).all():
            number = round(float(classes[index]))
            label = labels[number] if labels and 0 <= number < len(labels) else ""
            boxes.append(Box(label or f"class {number}", round(float(scores[index]), 6), *edges[index]))
    return boxes


def movenet_bodies(outputs: Mapping[str, Array], picture: Picture, least: float) -> list[list[Keypoint]]:
    """A point is y, x and a score. The model for several bodies adds a box and a score to each."""
    array = next(iter(outputs.values()))
    if len(outputs) != 1 or (array.shape[-2:] != (17, 3) and array.shape[-1:] != (56,)):
        raise misfit("movenet", outputs)
    if array.shape[-1] == 56:
        rows = first_example(array, 2)
        array = rows[[index for index in np.argsort(-rows[:, -1]) if rows[index, -1] >= least], :51]
    bodies = []
    for body in array.reshape(-1, 17, 3).astype(float):
        places, scores = picture.locate(body[:, 1::-1]).round(1).tolist(), body[:, 2].round(6).tolist()
        bodies.append([(name, x, y, score) for name, (x, y), score in zip(KEYPOINT_NAMES, places, scores, strict=True)])
    return bodies
