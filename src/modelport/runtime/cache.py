"""Compiled programs on disk, so that a later process neither lowers again nor imports `onnx`.

An entry is one file: a SHA-256 of its key and of all that follows, a JSON header, the ONNX model, and plain arrays.
A cache that is damaged, or cannot be read or written, only costs time.
"""

from __future__ import annotations

import hashlib
import json
import os
import platform
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import platformdirs

from modelport.graph.digest import content_digest
from modelport.graph.dtypes import Array
from modelport.graph.ir import Graph, Node, map_nodes, resource_name
from modelport.graph.traits import VARIABLE_OPS
from modelport.graph.traversal import reachable
from modelport.graph.weights import Weight, prefetch
from modelport.runtime.options import Request
from modelport.runtime.ort.session import VERSION, SessionSpec

MOST_BYTES = 1 << 30
_COMPILING = ("graph", "steps", "lowering", "optimizer", "runtime")
"""The packages whose code decides what a compiled program holds."""
LARGEST_MODEL_BYTES = MOST_BYTES // 4
_SUFFIX = ".program"
_CHECKSUM_BYTES, _HEADER_START = 32, 40
_ALIGNMENT = 64
_room: dict[Path, int] = {}
"""How many more bytes this process may store in a folder before it scans that again."""


@dataclass(frozen=True)
class CacheEntry:
    spec: SessionSpec | None
    """None for a request with nothing to do, as most initializers are."""
    assigns: tuple[str, ...]
    loops: bool


def folder() -> Path | None:
    chosen = os.environ.get("MODELPORT_CACHE")
    if chosen is not None:
        return None if chosen.lower() in ("", "0", "off") else Path(chosen)
    try:
        home = platformdirs.user_cache_path("modelport", appauthor=False, opinion=False)
    except RuntimeError:  # The user has no home folder.
        return None
    return home if home.is_absolute() else None


def key_of(*parts: object) -> str:
    return content_digest(_environment(), parts)


class FrozenRequest:
    """All that a request needs of a graph, read once, so that what is compiled is exactly what was hashed.

    Assets are left unread: they only fill tables, and a program with a table is never stored.
    """

    def __init__(self, graph: Graph, request: Request) -> None:
        self._graph = graph
        self._arrays: dict[Weight, Array] = {}
        nodes = reachable(graph, request.roots(), set(request.feeds))
        functions = [(f.name, f.inputs, f.outputs, f.control_outputs, len(f.nodes)) for f in graph.functions.values()]
        opened = {resource_name(node) for node in nodes if node.op in VARIABLE_OPS}
        variables = {name: weight for name, weight in graph.variables.items() if name in opened}
        weights = [*(node.attrs.get("value") for node in nodes), *variables.values()]
        prefetch(weight for weight in weights if isinstance(weight, Weight))
        self.digest = content_digest(request, nodes, functions, variables, arrays=self._arrays)

    def graph(self) -> Graph:
        """The graph, with the arrays that were hashed in place of the weights that they were read from."""
        held = {old: Weight.of(old.name, a, old.stored_bytes, old.quantization) for old, a in self._arrays.items()}

        def with_held(node: Node) -> Node:
            swapped = {key: held[v] for key, v in node.attrs.items() if isinstance(v, Weight) and v in held}
            return replace(node, attrs={**node.attrs, **swapped}) if swapped else node

        variables = {name: held.get(weight, weight) for name, weight in self._graph.variables.items()}
        return replace(map_nodes(self._graph, with_held), variables=variables)


def _code_digest() -> str | None:
    """Of the files of the code that compiles, by their contents. None where they cannot be read, as in a zip."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    try:
        digest.update(Path(__file__).read_bytes())
        for home, folders, names in (found for part in _COMPILING for found in os.walk(package / part)):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            for name in sorted(name for name in names if name.endswith((".py", ".pyc", ".json"))):
                digest.update(os.fsencode(name) + Path(home, name).read_bytes())
    except OSError:
        return None
    return digest.hexdigest()


_code_at_first_use = cache(_code_digest)


def _onnx_version() -> list[str]:
    """Read the version off the metadata folder's name, since importing `onnx` or `importlib.metadata` is slow."""
    spec = find_spec("onnx")
    folders = Path(spec.origin).parents[1].glob("onnx[-_]*-info") if spec and spec.origin else ()
    return sorted(folder.name for folder in folders)


@cache
def _environment() -> str:
    """The code that compiles, and the CPU that it tunes for."""
    instructions = np.show_config(mode="dicts").get("SIMD Extensions")
    versions = _code_at_first_use(), VERSION, _onnx_version(), np.__version__
    return ascii((versions, platform.system(), platform.machine(), instructions))


def _checksum(key: str, pieces: Iterable[bytes | memoryview]) -> bytes:
    """It covers the key too, so that another program's entry does not pass under this one's name."""
    digest = hashlib.sha256(key.encode())
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


def load(key: str) -> CacheEntry | None:
    """The entry, or None if it is absent or damaged. The program is then compiled again, and takes its place."""
    if (home := folder()) is None:
        return None
    path = home / f"{key}{_SUFFIX}"
    try:
        if not path.is_file() or path.stat().st_size > MOST_BYTES:
            return None
        data = np.fromfile(path, np.uint8)
    except OSError:
        return None
    if data[:_CHECKSUM_BYTES].tobytes() != _checksum(key, [data[_CHECKSUM_BYTES:].data]):
        return None
    with suppress(OSError):
        os.utime(path)
    return _decoded(data)


def _decoded(data: Array) -> CacheEntry:
    end = _HEADER_START + int.from_bytes(data[_CHECKSUM_BYTES:_HEADER_START].tobytes())
    header, arrays = json.loads(data[_HEADER_START:end].tobytes()), []
    for dtype, shape in header["arrays"]:
        start = end + -end % _ALIGNMENT
        arrays.append(np.ndarray(shape, dtype, data, start))
        end = start + arrays[-1].nbytes
    model, *weights = arrays
    places = [(origin, complaint) for origin, complaint in header["places"]]
    named = dict(zip(header["names"], weights, strict=True))
    spec = SessionSpec(model.tobytes(), places, named, header["may_fold"], is_light=header["is_light"])
    return CacheEntry(spec if model.size else None, tuple(header["assigns"]), header["loops"])


def _encoded(entry: CacheEntry) -> list[bytes | memoryview]:
    """All that follows the checksum."""
    spec = entry.spec or SessionSpec(b"", [], {})
    arrays = [np.frombuffer(spec.model, np.uint8), *spec.weights.values()]
    fields = {
        "arrays": [(array.dtype.str, array.shape) for array in arrays],
        "names": list(spec.weights),
        "places": spec.places,
        "may_fold": spec.may_fold,
        "is_light": spec.is_light,
        "assigns": entry.assigns,
        "loops": entry.loops,
    }
    header = json.dumps(fields).encode()
    pieces: list[bytes | memoryview] = [len(header).to_bytes(_HEADER_START - _CHECKSUM_BYTES), header]
    end = _HEADER_START + len(header)
    for array in arrays:
        pieces += [bytes(-end % _ALIGNMENT), array.ravel().view(np.uint8).data]
        end += -end % _ALIGNMENT + array.nbytes
    return pieces


def store(key: str, entry: CacheEntry) -> None:
    if entry.spec and entry.spec.is_random:
        return  # Lowering salts random ops, and a cached program skips lowering.
    pieces = _encoded(entry)
    if (home := folder()) is None or (size := sum(map(len, pieces))) > LARGEST_MODEL_BYTES:
        return
    # Modules are imported late, so after an upgrade under a running process, no one version made this program.
    if (code := _code_digest()) is None or code != _code_at_first_use():
        return
    with suppress(OSError):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A scan leaves room for a little more, so that a process which stores many small programs seldom needs one.
        _room[home] = _room.get(home, 0) - size
        if _room[home] < 0:
            _room[home] = MOST_BYTES // 64
            _evict(home, MOST_BYTES - size - _room[home])
        handle, scratch = tempfile.mkstemp(".part", key, home)
        try:
            with os.fdopen(handle, "wb") as file:
                file.writelines([_checksum(key, pieces), *pieces])
            os.replace(scratch, home / f"{key}{_SUFFIX}")
        finally:
            Path(scratch).unlink(missing_ok=True)


def _evict(home: Path, room: int) -> None:
    """Remove what was used longest ago. The folder may be the user's, so only our names count."""
    found = []
    for suffix in (_SUFFIX, "*.part"):
        for path in home.glob("[0-9a-f]" * 64 + suffix):
            with suppress(OSError):  # Another process may be evicting too.
                found.append((path.stat(), path))
    for status, path in sorted(found, key=lambda pair: pair[0].st_mtime, reverse=True):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)
