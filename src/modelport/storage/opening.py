"""From whatever a caller gave as a model to a `Source`."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from modelport.errors import InputError, listing
from modelport.limits import Limits
from modelport.storage.local import FolderStore, MemoryStore
from modelport.storage.source import Source

IN_MEMORY = "<bytes>"
"""The name of the one file of a model that was given as bytes or as parsed JSON."""

_BYTES = (bytes, bytearray, memoryview)


def open_source(
    source: Any,
    *,
    weights: Any = None,
    headers: Mapping[str, str] | None = None,
    fetch: Callable[[str], bytes] | None = None,
    progress: Callable[[float], None] | None = None,
    limits: Limits | None = None,
) -> Source:
    """Resolve a path, URL, archive, bytes or parsed JSON. Whether it is a model is for the readers to say."""
    limits = limits or Limits()
    opened = _open(_serialized(source) if isinstance(source, Mapping | list) else source, limits)
    if weights is None:
        return opened
    return replace(opened, weights=_shards(weights, limits) if isinstance(weights, Mapping) else _open(weights, limits))


def _open(source: Any, limits: Limits) -> Source:
    if isinstance(source, _BYTES):
        advice = "the model was given in memory, so say where its other files are with weights="
        return Source(MemoryStore({IN_MEMORY: memoryview(bytes(source))}, when_missing=advice), IN_MEMORY, limits)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a path, a URL, bytes or parsed JSON, but got {type(source).__name__}")
    path = Path(os.path.expanduser(source))
    if os.path.isdir(path):
        return Source(FolderStore(path), None, limits)
    return Source(FolderStore(path.parent, path.name), path.name, limits)


def _serialized(parsed: Any) -> bytes:
    try:
        return json.dumps(parsed, default=dict).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the mapping or list given as a model is not parsed JSON: {error}") from None


def _shards(shards: Mapping[Any, Any], limits: Limits) -> Source:
    if wrong := [name for name, data in shards.items() if not (isinstance(name, str) and isinstance(data, _BYTES))]:
        raise InputError(f"weights= must map the names of files to their bytes, which {listing(wrong)} does not")
    files = {name: memoryview(bytes(data)) for name, data in shards.items()}
    return Source(MemoryStore(files, when_missing=f"weights= holds only {listing(shards)}"), None, limits)
