"""Class names, from where exporters leave them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from modelport.errors import FormatError, ModelportError
from modelport.formats import label_lists
from modelport.formats.label_lists import LabelList
from modelport.formats.package import Caution, Package
from modelport.storage import Source, diagnose

LABELS_KEY = "labels"
"""In `userDefinedMetadata`."""

METADATA_FILE, LABELS_FILE = "metadata.json", "labels.txt"
LABEL_FILES = (METADATA_FILE, LABELS_FILE, "dict.txt", "metadata.yaml")
"""Teachable Machine's two, AutoML's and Ultralytics'. The first with any names counts."""

_REMEDY = "Correct the file, or take it from the same export as the model."


def embedded_labels(document: dict[str, Any]) -> list[str] | None:
    return _list_in(document.get("userDefinedMetadata"), [LABELS_KEY]) or None


def with_labels_beside(package: Package, source: Source, names: Iterable[str]) -> Package:
    """`package` with the labels in the first of these files that has any. It runs without them, so nothing raises."""
    for name in names:
        try:
            found = _read(package, source, name) if source.store.exists(name) else None
        except ModelportError as error:
            package = _cautioned(package, source, name, f"the class names cannot be read: {error}")
            continue
        if found and found.names:
            if doubt := _miscount(package, found.names) or found.doubt:
                package = _cautioned(package, source, name, doubt)
            return replace(package, labels=found.names, files=[*package.files, name])
    return package


def _read(package: Package, source: Source, name: str) -> LabelList:
    counts = label_lists.class_counts(package.signatures.values())
    if name == METADATA_FILE:
        # Old speech models call their classes "words", but so does a text model its vocabulary.
        words = _list_in(source.json(name), ["words"])
        return LabelList(
            _list_in(source.json(name), [LABELS_KEY, "wordLabels"]) or (words if len(words) in counts else [])
        )
    if cause := diagnose(source.head(name), is_list=True):
        raise FormatError(cause)
    text = source.text(name)
    return label_lists.from_yaml(text) if name.endswith(".yaml") else label_lists.from_lines(text, counts)


def _miscount(package: Package, labels: Sequence[str]) -> str | None:
    """Only a plain classifier's number of classes is certain: one output, with a row of scores for each example."""
    match [spec.shape for signature in package.signatures.values() for spec in signature.outputs.values()]:
        case [(_, int(classes))] if classes not in (1, len(labels)):
            return f"it names {len(labels):,} classes, but the model has {classes:,}"
    return None


def _list_in(metadata: Any, keys: Iterable[str]) -> list[str]:
    lists = map(metadata.get, keys) if isinstance(metadata, dict) else ()
    return next((x for x in lists if isinstance(x, list) and x and all(isinstance(name, str) for name in x)), [])


def _cautioned(package: Package, source: Source, name: str, message: str) -> Package:
    caution = Caution("warning", source.store.describe(name), message, _REMEDY)
    return package if caution in package.warnings else replace(package, warnings=[*package.warnings, caution])
