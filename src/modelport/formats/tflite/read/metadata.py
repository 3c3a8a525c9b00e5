"""A model's metadata, and the files that are packed behind it: labels, normalization and descriptions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from modelport.errors import FormatError, ModelportError, listing
from modelport.formats import labels
from modelport.formats.flatbuffer import Buffer
from modelport.formats.label_files import with_labels
from modelport.formats.labels import LabelList
from modelport.formats.package import Caution, Package
from modelport.formats.preparation import WAVEFORM, Preparation
from modelport.formats.tflite.extras import TfliteExtras
from modelport.formats.tflite.read.container import ModelEntry
from modelport.formats.tflite.schema import (
    METADATA_ENTRY,
    METADATA_IDENTIFIER,
    PREPARATION_ENTRY,
    Record,
    metadata_schema,
)
from modelport.graph.dtypes import is_float
from modelport.graph.ir import Signature, TensorSpec
from modelport.limits import Limits
from modelport.storage.archives import open_archive
from modelport.storage.jsontext import decode_text, parse_json

_LABEL_TYPES = ("TENSOR_AXIS_LABELS", "TENSOR_VALUE_LABELS")
_ZIP_START = b"PK\x03\x04"
_MOST_PADDING = 64
_ULTRALYTICS_FILE = "metadata.json"


def with_metadata(
    package: Package, container: ModelEntry, described: str | None, place: str, limits: Limits
) -> Package:
    """Return `package` with what the file says of it. `described` is the signature of the first subgraph."""
    files = _packed_files(container.appendix, place, limits)
    data = container.metadata.get(METADATA_ENTRY)
    details: dict[str, Any] = {"packed_files": list(files)}
    if (record := container.metadata.get(PREPARATION_ENTRY)) is not None:
        package = replace(package, preparation=Preparation.from_record(parse_json(record.data, place, limits), place))
    if data is not None:
        root = Buffer(data.data, place).root("ModelMetadata", METADATA_IDENTIFIER)
        metadata = metadata_schema().unpack("ModelMetadata", root)
        details["metadata"] = {key: metadata[key] for key in ("name", "description", "version", "author", "license")}
        details["metadata"] = {key: text for key, text in details["metadata"].items() if text}
        if metadata["subgraph_metadata"] and described:
            package = _described(package, metadata["subgraph_metadata"][0], described, files, place, limits)
    if _ULTRALYTICS_FILE in files:
        package = with_labels(package, _ultralytics_names(files[_ULTRALYTICS_FILE], place, limits), place, limits)
    native = TfliteExtras(
        None if data is None else data.tobytes(), described, files, package.labels, package.preparation.pixel_range
    )
    return replace(package, details={**package.details, **details}, native=native)


def _packed_files(appendix: memoryview, place: str, limits: Limits) -> dict[str, bytes]:
    head = bytes(appendix[:_MOST_PADDING])
    padding = len(head) - len(head.lstrip(b"\0"))
    if not (start := head[padding : padding + len(_ZIP_START)]) or not _ZIP_START.startswith(start):
        return {}
    try:
        if len(appendix) - padding < 2 * len(_ZIP_START):
            raise FormatError("it is cut short")
        archive = open_archive(appendix[padding:], "it", limits)
        return {name: bytes(archive.read_within(name, limits, "json_bytes")) for name in archive.names()}
    except FormatError as error:
        raise FormatError.at(
            place, f"has a damaged zip of AssociatedFile entries behind the model: {error.cause}"
        ) from None


def _described(
    package: Package, subgraph: Record, name: str, files: Mapping[str, bytes], place: str, limits: Limits
) -> Package:
    signature = package.signatures[name]
    inputs = list(zip(signature.inputs.items(), subgraph["input_tensor_metadata"], strict=False))
    normalization = {key: found for (key, _), tensor in inputs if (found := _normalization(tensor))}
    if normalization:
        package = replace(package, details={**package.details, "normalization": normalization})
    if not package.preparation.as_record():
        package = replace(package, preparation=_preparation(inputs, list(normalization.values())))
    wanted = list(dict.fromkeys(_label_files(subgraph["output_tensor_metadata"])))
    wanted = wanted or list(_label_files([subgraph]))
    if len(wanted) != 1:  # With several heads, no one list names the model's classes.
        return package
    try:
        if wanted[0] not in files:
            raise FormatError(f"the file is not packed with the model, which has {listing(files)}")
        return with_labels(package, _labels(files[wanted[0]], wanted[0], signature), place, limits)
    except ModelportError as error:
        caution = Caution("warning", place, f"the class names in {wanted[0]!r} cannot be read: {error.cause}")
        return replace(package, warnings=[*package.warnings, caution])


def _label_files(outputs: Sequence[Record]) -> Iterator[str]:
    """Yield the first label file of each output. Any further ones are translations."""
    for output in outputs:
        yield from [file["name"] or "" for file in output["associated_files"] if file["type"] in _LABEL_TYPES][:1]


def _labels(data: bytes, name: str, signature: Signature) -> LabelList:
    """Here every line is a class, a blank one too, since that is how Android's libraries count."""
    lines = re.split(r"\r?\n", decode_text(memoryview(data), name).removesuffix("\n").removesuffix("\r"))
    while lines and not lines[-1] and len(lines) not in labels.class_counts([signature]):
        lines.pop()
    return LabelList(lines)


def _normalization(tensor: Record) -> dict[str, list[float]] | None:
    units = (unit["options"] for unit in tensor["process_units"] if unit["options_type"] == "NormalizationOptions")
    options = next(units, None)
    if options is None:
        return None
    mean, std = options["mean"], options["std"]
    if not (mean.size and mean.size == std.size and np.isfinite([mean, std]).all() and std.all()):
        raise options.fault("std", f"is {std.tolist()[:8]}, with the mean {mean.tolist()[:8]}")
    return {"mean": mean.tolist(), "std": std.tolist()}


def _preparation(
    inputs: Sequence[tuple[tuple[str, TensorSpec], Record]], normalizations: Sequence[dict[str, list[float]]]
) -> Preparation:
    for (_, spec), tensor in inputs:
        content = tensor["content"]
        if content and content["content_properties_type"] == "AudioProperties" and content["content_properties"]:
            rate = content["content_properties"]["sample_rate"]
            return Preparation(takes=WAVEFORM, sample_rate=rate if 0 < rate <= 10**6 else None)
        found = _normalization(tensor)
        # An integer input takes the pixels as they are, though its metadata has a mean and a deviation too.
        if found and spec.dtype is not None and is_float(spec.dtype) and all(n == found for n in normalizations):
            mean, std = np.array(found["mean"]), np.array(found["std"])
            if mean.size <= 4:
                levels = ((0 - mean) / std).tolist(), ((255 - mean) / std).tolist()
                return Preparation(pixel_range=levels, reason="the file's metadata gives a mean and a deviation")
    return Preparation()


def _ultralytics_names(data: bytes, place: str, limits: Limits) -> LabelList:
    try:
        document = parse_json(memoryview(data), place, limits)
    except FormatError:  # Anyone may pack a file of that name.
        return LabelList([])
    numbered = document.get("names") if isinstance(document, dict) else None
    names = [numbered.get(str(number)) for number in range(len(numbered))] if isinstance(numbered, dict) else []
    texts = [name for name in names if isinstance(name, str)]
    return LabelList(texts if texts == names else [], about=document if isinstance(document, dict) else {})
