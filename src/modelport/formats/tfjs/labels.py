"""Class names, from where exporters leave them."""

from __future__ import annotations

import re
from typing import Any

from modelport.storage import Source

LABELS_KEY = "labels"
"""In `userDefinedMetadata`."""

_LINE_FILES = ("labels.txt", "dict.txt")
_ULTRALYTICS_FILE = "metadata.yaml"
_ULTRALYTICS_NAMES = re.compile(r"^names:[ \t]*\r?\n((?:[ \t]+\d+: .*\n?)+)", re.MULTILINE)


def embedded_labels(document: dict[str, Any]) -> list[str] | None:
    metadata = document.get("userDefinedMetadata")
    labels = metadata.get(LABELS_KEY) if isinstance(metadata, dict) else None
    return labels if isinstance(labels, list) and labels and all(isinstance(label, str) for label in labels) else None


def labels_beside(source: Source) -> tuple[list[str] | None, list[str]]:
    """The labels in a file next to the model, and that file. On a server, looking would cost requests."""
    names = () if source.store.remote else source.store.names() or ()
    for name in _LINE_FILES:
        if name in names:
            return [line.strip() for line in source.text(name).rstrip().splitlines()] or None, [name]
    if _ULTRALYTICS_FILE in names and (block := _ULTRALYTICS_NAMES.search(source.text(_ULTRALYTICS_FILE))):
        return [_unquoted(line.split(": ", 1)[1].strip()) for line in block[1].rstrip("\n").split("\n")], [
            _ULTRALYTICS_FILE
        ]
    return None, []


def _unquoted(scalar: str) -> str:
    return scalar[1:-1].replace("''", "'") if scalar.startswith(("'", '"')) else scalar
