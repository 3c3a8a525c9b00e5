"""What the metadata of an Ultralytics export says of its input and its outputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from modelport.formats.package import Package
from modelport.formats.preparation import Preparation


def with_ultralytics_preparation(package: Package, metadata: Mapping[str, Any]) -> Package:
    """`package` as Ultralytics' own predictor feeds it, if this is that library's metadata."""
    is_theirs = metadata.get("author") == "Ultralytics" or {"stride", "imgsz", "task"} <= metadata.keys()
    if not is_theirs or package.preparation.as_record():
        return package
    task = metadata.get("task", "detect")
    # Segmentation, poses and turned boxes have further rows, which would pass for classes.
    decode = "yolo" if task == "detect" else "classes" if task == "classify" else "tensors"
    fit = "crop" if task == "classify" else "letterbox"
    stated = Preparation(pixel_range=(0, 1), fit=fit, decode=decode, reason="it is an export of Ultralytics")
    return replace(package, preparation=stated)
