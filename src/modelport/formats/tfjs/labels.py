"""Class names, from where exporters leave them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from modelport.errors import FetchError, FormatError
from modelport.formats import label_lists
from modelport.formats.label_lists import LabelList
from modelport.formats.package import Caution, Package
from modelport.storage import Source, diagnose

LABELS_KEY = "labels"
"""In `userDefinedMetadata`."""

METADATA_FILE, LABELS_FILE = "metadata.json", "labels.txt"
LABEL_FILES = (METADATA_FILE, LABELS_FILE, "dict.txt", "metadata.yaml")
"""Teachable Machine's two, AutoML's and Ultralytics'. The first with any names counts."""


def embedded_labels(document: dict[str, Any]) -> list[str] | None:
    return _list_in(document.get("userDefinedMetadata"), [LABELS_KEY]) or None


def with_labels_beside(package: Package, source: Source, names: Iterable[str]) -> Package:
    """`package` with the labels in the first of these files that has any. It runs without them, so nothing raises."""
    for name in names:
        try:
            found = _read(package, source, name) if source.store.exists(name) else None
        except (FetchError, FormatError) as error:
            package = _cautioned(package, source, name, f"the class names cannot be read: {error}")
            continue
        if found and found.names:
            package = _cautioned(package, source, name, found.doubt) if found.doubt else package
            return replace(package, labels=found.names, files=[*package.files, name])
    return package


def _read(package: Package, source: Source, name: str) -> LabelList:
    if name == METADATA_FILE:
        return LabelList(_list_in(source.json(name), [LABELS_KEY, "wordLabels", "words"]))
    # A server's plain error is one line, and a longer list may well start with a class called "forbidden".
    head = source.head(name)
    if (cause := diagnose(head)) and (
        len(head.strip().splitlines()) == 1 or head.lstrip().startswith((b"<", b"version "))
    ):
        raise FormatError(cause)
    if name.endswith(".yaml"):
        return label_lists.from_yaml(source.text(name))
    return label_lists.from_lines(source.text(name), label_lists.class_counts(package.signatures.values()))


def _list_in(metadata: Any, keys: Iterable[str]) -> list[str]:
    lists = map(metadata.get, keys) if isinstance(metadata, dict) else ()
    return next((x for x in lists if isinstance(x, list) and x and all(isinstance(name, str) for name in x)), [])


def _cautioned(package: Package, source: Source, name: str, message: str) -> Package:
    caution = Caution("warning", source.store.describe(name), message)
    return package if caution in package.warnings else replace(package, warnings=[*package.warnings, caution])
