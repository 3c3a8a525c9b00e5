"""Recognises a TFLite model by its identifier."""

from __future__ import annotations

from modelport.formats.base import only_one
from modelport.formats.flatbuffer import HEADER_BYTES
from modelport.formats.tflite.names import BUNDLE_SUFFIX, MODEL_IDENTIFIER, SUFFIXES
from modelport.storage import Source, diagnose


def find_model(source: Source) -> str | None:
    if source.name is not None:
        return source.name if source.store.exists(source.name) and _is_model(source, source.name) else None
    names = [name for name in source.store.names() or () if not name.startswith(".")]
    found = [name for name in names if name.lower().endswith(SUFFIXES) and _is_model(source, name)]
    # Nothing in a bundle says how its members connect, so it is no one model. It may hold further bundles.
    bundles = [name for name in names if name.lower().endswith(BUNDLE_SUFFIX)] if found else []
    return only_one(source, found + bundles)


def _is_model(source: Source, name: str) -> bool:
    head = source.head(name)
    if head[4:HEADER_BYTES] == MODEL_IDENTIFIER:
        return True
    # What is left of the identifier, or of a file that is cut short within it, leads to an error that says so.
    matches = sum(found == wanted for found, wanted in zip(head[4:], MODEL_IDENTIFIER, strict=False))
    is_remnant = matches == len(MODEL_IDENTIFIER) - 1 or 0 < len(head) < HEADER_BYTES
    return is_remnant and name.lower().endswith(SUFFIXES) and not diagnose(head)
