"""Compiled programs on disk, so that a later process neither lowers again nor imports `onnx`.

An entry is an .npz file of plain arrays, whose checksums the zip format keeps. A cache that cannot be read or
written only costs time.
"""

from __future__ import annotations

import hashlib
import json
import os
import platform
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from modelport.engine.options import Request
from modelport.engine.session import Blueprint
from modelport.graph.dtypes import STRING, DType
from modelport.graph.ir import FunctionRef, Graph, Node, resource_name
from modelport.graph.traversal import reachable
from modelport.graph.weights import Weight, prefetch

MOST_BYTES = 1 << 30
LARGEST_MODEL_BYTES = MOST_BYTES // 4


@dataclass(frozen=True)
class Entry:
    blueprint: Blueprint | None
    """None for a request with nothing to do, as most initializers are."""
    assigns: tuple[str, ...]
    loops: bool


def folder() -> Path | None:
    chosen = os.environ.get("MODELPORT_CACHE")
    if chosen is not None:
        return None if chosen.lower() in ("", "0", "off") else Path(chosen)
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME") or "~/.cache"
    expanded = Path(os.path.expanduser(base))
    return expanded / "modelport" if expanded.is_absolute() else None


def key_of(*parts: object) -> str:
    digest = hashlib.sha256(_environment())
    for piece in _pieces(parts):
        digest.update(piece)
    return digest.hexdigest()


def digest_of(graph: Graph, request: Request) -> str:
    """Of all that the request needs of the graph, the contents of its weights included.

    Assets are left unread: they only fill tables, and a program with a table is never stored.
    """
    nodes = reachable(graph, request.roots(), set(request.feeds))
    functions = [(f.name, f.inputs, f.outputs, f.control_outputs, len(f.nodes)) for f in graph.functions.values()]
    opened = {resource_name(node) for node in nodes if node.op in ("VarHandleOp", "VariableV2")}
    variables = {name: weight for name, weight in graph.variables.items() if name in opened}
    weights = [*(node.attrs.get("value") for node in nodes), *variables.values()]
    prefetch(weight for weight in weights if isinstance(weight, Weight))
    return key_of(request, nodes, functions, variables)


def _pieces(value: Any) -> Iterator[bytes | memoryview]:
    """Different values give different bytes."""
    if isinstance(value, Node):
        yield ascii((value.name, value.op, value.inputs, value.control)).encode()
        value = value.attrs
    elif isinstance(value, FunctionRef):
        value = (value.name, value.attrs)
    elif isinstance(value, Weight):
        value = value.read()
    if isinstance(value, np.ndarray):
        yield _spelled(value.dtype) + ascii(value.shape).encode()
        yield ascii(value.tolist()).encode() if value.dtype == STRING else value.ravel().view(np.uint8).data
    elif isinstance(value, (list, tuple, Mapping)):
        yield b"("
        # Protobuf hands out a map's entries in another order each time.
        for member in value if isinstance(value, (list, tuple)) else [(key, value[key]) for key in sorted(value)]:
            yield from _pieces(member)
        yield b")"
    else:
        yield _spelled(value) if isinstance(value, np.dtype) else f"{value!a},".encode()


@cache
def _spelled(dtype: DType) -> bytes:
    return f"{dtype!a},".encode()  # NumPy is slow at this.


@cache
def _environment() -> bytes:
    """The CPU, and the code that compiles: by its files, so that an edited checkout counts as a new version."""
    package = Path(__file__).parents[1]
    files = sorted(path for part in ("engine", "graph", "ops") for path in (package / part).rglob("*.py"))
    stamps = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, files)]
    instructions = np.show_config(mode="dicts").get("SIMD Extensions")
    return ascii((stamps, onnxruntime.__version__, np.__version__, platform.machine(), instructions)).encode()


def load(key: str) -> Entry | None:
    if (home := folder()) is None:
        return None
    path = home / f"{key}.npz"
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            arrays = dict(stored)
        notes = json.loads(arrays.pop("notes").tobytes())
        if notes["key"] != key:
            return None
        model = arrays.pop("model").tobytes()
        blueprint = Blueprint(model, [(origin, complaint) for origin, complaint in notes["places"]], arrays)
        entry = Entry(blueprint if model else None, tuple(notes["assigns"]), notes["loops"])
    except (OSError, ValueError, KeyError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile):
        return None  # Absent or damaged. The program is compiled again, and takes its place.
    with suppress(OSError):
        path.touch()
    return entry


def store(key: str, entry: Entry) -> None:
    blueprint = entry.blueprint or Blueprint(b"", [], {})
    size = len(blueprint.model) + sum(array.nbytes for array in blueprint.weights.values())
    if (home := folder()) is None or size > LARGEST_MODEL_BYTES:
        return
    notes = json.dumps({"key": key, "places": blueprint.places, "assigns": entry.assigns, "loops": entry.loops})
    arrays: dict[str, Any] = {
        "notes": np.frombuffer(notes.encode(), np.uint8),
        "model": np.frombuffer(blueprint.model, np.uint8),
        **blueprint.weights,
    }
    with suppress(OSError):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        _evict(home, MOST_BYTES - size)
        handle, scratch = tempfile.mkstemp(".part", key, home)
        try:
            with os.fdopen(handle, "wb") as file:
                np.savez(file, **arrays)
            os.replace(scratch, home / f"{key}.npz")
        finally:
            Path(scratch).unlink(missing_ok=True)


def _evict(home: Path, room: int) -> None:
    """Remove the entries that were used longest ago. The folder may be the user's, so only our names count."""
    found = []
    for suffix in (".npz", "*.part"):
        for path in home.glob("[0-9a-f]" * 64 + suffix):
            with suppress(OSError):  # Another process may be evicting too.
                found.append((path.stat(), path))
    for status, path in sorted(found, key=lambda pair: pair[0].st_mtime, reverse=True):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)
