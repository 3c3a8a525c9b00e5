"""Verifies a SavedModel against the `fingerprint.pb` that TensorFlow 2.12 and later write beside it.

Two of its five hashes cover whole files: the graph and the checkpoint's index, which holds each tensor's checksum.
The other three cover parts of the graph, so they add nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from modelport.formats.package import Finding, Package
from modelport.formats.tensorflow import messages, names
from modelport.formats.tensorflow.read.checkpoint import SAVED_MODEL_PREFIX
from modelport.graph.tensor_proto import read_varint
from modelport.lowering.numpy_kernels.hashes import fingerprints
from modelport.storage import Source, diagnose

_WHOLE_FILE_PRODUCERS = (1, 4)
"""The versions of the fingerprint in which `saved_model_checksum` is the hash of one whole message."""
_MOST_DEPTH = 100  # Protobuf's own limit.
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5

# Where the maps are: for each message that leads to one, the types of those fields by number. A type that ends in
# "Entry" is a map's entry.
PATHS_TO_MAPS: dict[str, dict[int, str]] = {
    "SavedModel": {2: "MetaGraph"},
    "MetaGraph": {1: "MetaInfo", 2: "Graph", 4: "Entry", 5: "SignatureEntry", 6: "AssetFile", 7: "ObjectGraph"},
    "MetaInfo": {2: "OpList", 8: "Entry"},
    "OpList": {1: "Op"},
    "Op": {4: "AttrDef"},
    "AttrDef": {3: "Attr", 7: "Attr"},
    "Attr": {1: "AttrList", 10: "NameAttrList"},
    "AttrList": {9: "NameAttrList"},
    "NameAttrList": {2: "AttrEntry"},
    "AttrEntry": {2: "Attr"},
    "Entry": {},
    "Graph": {1: "Node", 2: "Library", 5: "DebugInfo"},
    "Node": {5: "AttrEntry"},
    "Library": {1: "Function"},
    "Function": {1: "Op", 3: "Node", 4: "Entry", 5: "AttrEntry", 6: "Entry", 7: "ArgAttrsEntry", 8: "Entry"},
    "ArgAttrsEntry": {2: "ArgAttrs"},
    "ArgAttrs": {1: "AttrEntry"},
    "DebugInfo": {2: "Entry", 4: "Entry", 5: "Entry", 6: "Entry"},
    "SignatureEntry": {2: "Signature"},
    "Signature": {1: "TensorInfoEntry", 2: "TensorInfoEntry", 4: "Entry"},
    "TensorInfoEntry": {2: "TensorInfo"},
    "TensorInfo": {5: "Composite"},
    "Composite": {1: "TypeSpec", 2: "TensorInfo"},
    "AssetFile": {1: "TensorInfo"},
    "TypeSpec": {2: "Value"},
    "Value": {34: "TypeSpec", 51: "Values", 52: "Values", 53: "Dict", 54: "NamedTuple"},
    "Values": {1: "Value"},
    "Dict": {1: "ValueEntry"},
    "ValueEntry": {2: "Value"},
    "NamedTuple": {2: "Pair"},
    "Pair": {2: "Value"},
    "ObjectGraph": {1: "Object", 2: "ConcreteFunctionEntry"},
    "Object": {6: "SavedFunction", 8: "BareFunction", 11: "Entry"},
    "SavedFunction": {2: "FunctionSpec"},
    "BareFunction": {4: "FunctionSpec"},
    "FunctionSpec": {1: "Value", 5: "Value"},
    "ConcreteFunctionEntry": {2: "ConcreteFunction"},
    "ConcreteFunction": {3: "Value", 4: "Value"},
}


def check_fingerprint(source: Source, package: Package) -> Iterator[Finding]:
    """An error for each file that is not the one that was saved. A hash of zero was never taken."""
    store, main_file = source.store, package.files[0]
    if names.FINGERPRINT_FILE not in package.native.companions.files or not store.exists(names.FINGERPRINT_FILE):
        return
    place = store.describe(names.FINGERPRINT_FILE)
    data = source.contents(names.FINGERPRINT_FILE, "protobuf_bytes")
    if found := diagnose(data):
        yield Finding("error", place, found.cause, f"{found.remedy} Or delete it: the model runs without it.")
        return
    stated = messages.decode("FingerprintDef", data, place, source.limits)
    remedy = f"Copy every file from the same save. If the change was meant, delete {names.FINGERPRINT_FILE}."
    if stated.saved_model_checksum and stated.version.producer in _WHOLE_FILE_PRODUCERS:
        graph = source.contents(main_file, "protobuf_bytes") if main_file.endswith(".pb") else None
        if graph is not None and _hash(_with_sorted_maps(graph)) != stated.saved_model_checksum:
            message = f"does not match {names.FINGERPRINT_FILE}: it is damaged, edited or from another save"
            yield Finding("error", store.describe(main_file), message, remedy)
    index = SAVED_MODEL_PREFIX + names.INDEX_SUFFIX
    has_own_variables = stated.checkpoint_hash and source.weights is None and store.exists(index)
    if has_own_variables and _hash(source.contents(index, "protobuf_bytes")) != stated.checkpoint_hash:
        message = f"does not match {names.FINGERPRINT_FILE}: the variables are from another save"
        yield Finding("error", store.describe(index), message, remedy)


def _hash(data: bytearray | memoryview) -> int:
    return int(fingerprints([bytes(data)])[0])


class _Field(NamedTuple):
    number: int
    wire_type: int
    start: int
    value_start: int
    stop: int


def _with_sorted_maps(saved_model: memoryview) -> bytearray:
    """The message as C++ serializes it for the hash. Python wrote the file, and may order a map's keys otherwise."""
    data = bytearray(saved_model)
    pending = [("SavedModel", 0, len(data), 0)]
    while pending:
        kind, start, stop, depth = pending.pop()
        try:
            for number, group in groupby(list(_fields(data, start, stop)), lambda field: field.number):
                if (inner := PATHS_TO_MAPS[kind].get(number)) and depth < _MOST_DEPTH:
                    fields = list(group)
                    fields = _sort_entries(data, fields) if inner.endswith("Entry") else fields
                    pending += [(inner, field.value_start, field.stop, depth + 1) for field in fields]
        except IndexError:
            continue  # This part is damaged, which the hash will show.
    return data


def _sort_entries(data: bytearray, entries: list[_Field]) -> list[_Field]:
    """Reorder neighbouring entries in place. Gives where they are then."""
    in_order = sorted(entries, key=lambda entry: _key(data, entry))
    if in_order == entries:
        return entries
    start, stop = entries[0].start, entries[-1].stop
    data[start:stop] = b"".join(data[entry.start : entry.stop] for entry in in_order)
    return list(_fields(data, start, stop))


def _key(data: bytearray, entry: _Field) -> tuple[int, bytes]:
    """What orders an entry, whose key is a number or a string."""
    key = next(_fields(data, entry.value_start, entry.stop), None)
    if key is None or key.number != 1:
        return 0, b""
    value = bytes(data[key.value_start : key.stop])
    if key.wire_type == _DELIMITED:
        return 0, value
    return read_varint(value, 0)[0] if key.wire_type == _VARINT else int.from_bytes(value, "little"), b""


def _fields(data: bytearray, position: int, stop: int) -> Iterator[_Field]:
    while position < stop:
        tag, value_start = read_varint(data, position)
        wire_type = tag & 7
        if wire_type in (_FIXED32, _FIXED64):
            end = value_start + (4 if wire_type == _FIXED32 else 8)
        else:
            value, end = read_varint(data, value_start)
            if wire_type == _DELIMITED:
                value_start, end = end, end + value
        if end > stop:
            raise IndexError("a field overruns its message")
        yield _Field(tag >> 3, wire_type, position, value_start, end)
        position = end
