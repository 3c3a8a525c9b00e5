"""Compiled programs on disk, so that a later process neither lowers again nor imports `onnx`.

An entry is one file: its checksum, a JSON header, the ONNX model, and plain arrays.
"""

from __future__ import annotations

import json
import platform
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from modelport.graph.digest import content_digest
from modelport.graph.dtypes import Array
from modelport.graph.ir import Graph, Node, map_nodes, resource_name
from modelport.graph.traits import VARIABLE_OPS
from modelport.graph.traversal import reachable
from modelport.graph.weights import Weight, prefetch
from modelport.runtime import cache_files
from modelport.runtime.cache_files import CHECKSUM_BYTES
from modelport.runtime.options import EngineOptions, Request
from modelport.runtime.ort.session import VERSION, Session, SessionSpec
from modelport.runtime.program import Program

_HEADER_START = CHECKSUM_BYTES + 8
_ALIGNMENT = 64
_FLAGS = ("may_fold", "is_light", "is_quick", "is_long")


@dataclass(frozen=True)
class CacheEntry:
    spec: SessionSpec | None
    """None for a request with nothing to do, as most initializers are."""
    assigns: tuple[str, ...]
    loops: bool
    key: str | None = None
    """Its name in the cache, if it belongs there."""

    def program(self, options: EngineOptions) -> Program:
        if self.spec is None:
            return Program(lambda arrays, control: [], ())
        session = Session(self.spec, options)
        return Program(session.run, [session], self.assigns, self.loops, self.key, self.spec.is_quick)


def key_of(*parts: object) -> str:
    return content_digest(environment(), parts)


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


def _onnx_version() -> list[str]:
    """Read the version off the metadata folder's name, since importing `onnx` or `importlib.metadata` is slow."""
    spec = find_spec("onnx")
    folders = Path(spec.origin).parents[1].glob("onnx[-_]*-info") if spec and spec.origin else ()
    return sorted(folder.name for folder in folders)


@cache
def environment() -> str:
    """The code that compiles, and the CPU that it tunes for."""
    instructions = np.show_config(mode="dicts").get("SIMD Extensions")
    versions = cache_files.code_digest(), VERSION, _onnx_version(), np.__version__
    return ascii((versions, platform.system(), platform.machine(), instructions))


def load(key: str) -> CacheEntry | None:
    data = cache_files.load(key, cache_files.PROGRAM)
    return None if data is None else replace(_decoded(data), key=key)


def store(key: str, entry: CacheEntry) -> CacheEntry:
    # Lowering salts random ops, and a cached program skips lowering. Weights that are fed are too large for an entry.
    if entry.spec and (entry.spec.is_random or entry.spec.fed):
        return entry
    cache_files.store(key, cache_files.PROGRAM, _encoded(entry))
    return replace(entry, key=key)


def _decoded(data: Array) -> CacheEntry:
    end = _HEADER_START + int.from_bytes(data[CHECKSUM_BYTES:_HEADER_START].tobytes())
    header, arrays = json.loads(data[_HEADER_START:end].tobytes()), []
    for dtype, shape in header["arrays"]:
        start = end + -end % _ALIGNMENT
        arrays.append(np.ndarray(shape, dtype, data, start))
        end = start + arrays[-1].nbytes
    model, *weights = arrays
    places = [(origin, complaint) for origin, complaint in header["places"]]
    named = dict(zip(header["names"], weights, strict=True))
    spec = SessionSpec(model.tobytes(), places, named, **{flag: header[flag] for flag in _FLAGS})
    return CacheEntry(spec if model.size else None, tuple(header["assigns"]), header["loops"])


def _encoded(entry: CacheEntry) -> list[bytes | memoryview]:
    """All that follows the checksum."""
    spec = entry.spec or SessionSpec(b"", [], {})
    arrays = [np.frombuffer(spec.model, np.uint8), *spec.weights.values()]
    fields = {
        "arrays": [(array.dtype.str, array.shape) for array in arrays],
        "names": list(spec.weights),
        "places": spec.places,
        **{flag: getattr(spec, flag) for flag in _FLAGS},
        "assigns": entry.assigns,
        "loops": entry.loops,
    }
    header = json.dumps(fields).encode()
    pieces: list[bytes | memoryview] = [len(header).to_bytes(_HEADER_START - CHECKSUM_BYTES), header]
    end = _HEADER_START + len(header)
    for array in arrays:
        pieces += [bytes(-end % _ALIGNMENT), array.ravel().view(np.uint8).data]
        end += -end % _ALIGNMENT + array.nbytes
    return pieces
