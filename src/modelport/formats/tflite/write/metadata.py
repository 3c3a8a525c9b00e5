"""Standard metadata for a written model: its labels, and how its pictures are normalized."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from modelport.formats.flatbuffer import serialize
from modelport.formats.images import image_sizes
from modelport.formats.package import Package
from modelport.formats.preparation import WAVEFORM
from modelport.formats.tflite.extras import TfliteExtras
from modelport.formats.tflite.schema import METADATA_IDENTIFIER, metadata_schema
from modelport.formats.tflite.write.subgraph import LiteSubgraph, LiteTensor
from modelport.graph.dtypes import FLOAT32

LINE_BREAK = re.compile(r"[\r\n]")
_LABELS_FILE = "labels.txt"


def describe(package: Package, name: str, subgraph: LiteSubgraph) -> tuple[bytes | None, Mapping[str, bytes]]:
    """Return the metadata of the first signature, if there is anything to say, and the files to pack with it."""
    source, stated = package.native, package.preparation
    source = source if isinstance(source, TfliteExtras) else TfliteExtras(None, None, {}, None, None)
    # An integer input's range is not in the standard metadata, and is recorded in other units than it was stated in.
    keeps_range = stated.pixel_range == source.pixel_range or all(x.dtype != FLOAT32 for x in subgraph.inputs)
    if (source.described, source.labels) == (name, package.labels) and keeps_range:
        return source.metadata, source.files
    if package.labels is None and stated.pixel_range is None and stated.takes != WAVEFORM:
        return None, source.files
    outputs: list[dict[str, Any]] = [{"name": x.name} for x in subgraph.outputs]
    described = {
        "input_tensor_metadata": [_input(x, package) for x in subgraph.inputs],
        "output_tensor_metadata": outputs,
    }
    files = dict(source.files)
    if labels := package.labels:
        files[_LABELS_FILE] = "".join(f"{LINE_BREAK.sub(' ', label)}\n" for label in labels).encode(errors="replace")
        scores = [
            entry for entry, x in zip(outputs, subgraph.outputs, strict=True) if x.shape and x.shape[-1] == len(labels)
        ]
        # A detector does not show which output holds its classes, so its labels belong to the whole.
        for entry in scores or [described]:
            kind = "TENSOR_AXIS_LABELS" if scores else "TENSOR_VALUE_LABELS"
            entry["associated_files"] = [{"name": _LABELS_FILE, "type": kind}]
        for entry in scores:
            entry["content"] = {"content_properties_type": "FeatureProperties", "content_properties": {}}
    metadata = {"subgraph_metadata": [described], "min_parser_version": "1.0.0"}
    return serialize(metadata_schema().pack("ModelMetadata", metadata), METADATA_IDENTIFIER), files


def _input(x: LiteTensor, package: Package) -> dict[str, Any]:
    described: dict[str, Any] = {"name": x.name}
    channels, stated = image_sizes(x.shape).get("C"), package.preparation
    if stated.takes == WAVEFORM and stated.sample_rate:
        sound = {"sample_rate": stated.sample_rate, "channels": 1}
        described["content"] = {"content_properties_type": "AudioProperties", "content_properties": sound}
    elif stated.pixel_range and channels in (1, 3) and x.dtype == FLOAT32:
        low, high = np.atleast_1d(*stated.pixel_range)
        properties = {"color_space": "RGB" if channels == 3 else "GRAYSCALE"}
        normalization = {"mean": -low * 255 / (high - low), "std": 255 / (high - low)}
        described |= {
            "content": {"content_properties_type": "ImageProperties", "content_properties": properties},
            "process_units": [{"options_type": "NormalizationOptions", "options": normalization}],
        }
    return described


def with_packed_files(model: bytes, files: Mapping[str, bytes]) -> bytes:
    """Append the files as an uncompressed zip. Its dates are fixed, so that the same model gives the same bytes."""
    if not files:
        return model
    with zipfile.ZipFile(whole := io.BytesIO(model), "a") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system = 0
            archive.writestr(entry, data)
    return whole.getvalue()
