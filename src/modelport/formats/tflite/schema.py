"""The FlatBuffer schemas of a TFLite model and of its metadata. `scripts/generate_tflite_schema.py` writes them."""

from __future__ import annotations

import json
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from modelport.errors import FormatError
from modelport.formats.flatbuffer import Child, Fields, Table, Vector
from modelport.graph.dtypes import RESOURCE, STRING, VARIANT, DType, name_of

METADATA_IDENTIFIER = b"M001"
METADATA_ENTRY = "TFLITE_METADATA"
"""The name of the model's `Metadata` entry whose buffer holds the metadata."""
PREPARATION_ENTRY = "modelport_preparation"
"""An entry with the JSON of a `Preparation`, since the standard metadata has no place for most of it."""
VERSION = 3

_NUMBERS = "bool complex64 complex128 float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64"
DTYPES: dict[str, DType] = {
    **{name.upper(): np.dtype(name) for name in _NUMBERS.split()},
    "STRING": STRING,
    "RESOURCE": RESOURCE,
    "VARIANT": VARIANT,
}
"""The members of the enum `TensorType` that NumPy has a dtype for."""

_SCALARS = {"bool": "?", "float32": "f"} | {
    f"{sign}int{bits}": code.upper() if sign else code
    for bits, code in ((8, "b"), (16, "h"), (32, "i"), (64, "q"))
    for sign in ("", "u")
}
_DATA_ALIGNMENT = 16
_OPTIONS_NAMED_OTHERWISE = {
    "Conv3DOptions": "CONV_3D_TRANSPOSE",
    "L2NormOptions": "L2_NORMALIZATION",
    "Pool2DOptions": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "RandomOptions": "MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM",
    "ReducerOptions": "MEAN SUM REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD",
    "SequenceRNNOptions": "UNIDIRECTIONAL_SEQUENCE_RNN",
}


class FieldSchema(NamedTuple):
    slot: int
    type: str
    """A scalar by NumPy's name, `string`, `union` or a table's name. A vector of one of these is in brackets."""
    default: Any = None
    """A scalar's, as it is stored: for an enum, a number."""
    enum: str | None = None
    """The enum that a scalar holds. A union `x` has a field `x_type`, whose enum lists the tables that it may be."""


class Record(dict[str, Any]):
    """A verified table, by field.

    An absent scalar has its default, an absent vector is empty, and anything else that is absent is None. An enum is
    its member's name, or its number if the schema is too old to have one. Vectors of numbers are views of the file.
    """

    def __init__(self, kind: str, table: Table, is_newer: bool) -> None:
        self.kind, self.path, self._table = kind, table.path, table
        self.is_newer = is_newer
        """Whether it has fields past those that the schema knows."""

    def fault(self, field: str, problem: str) -> FormatError:
        return self._table.fault(field, problem)

    def member(self, field: str, members: Sequence[Any], noun: str) -> Any:
        """Return the one of `members` whose index the field holds."""
        if not 0 <= self[field] < len(members):
            raise self.fault(field, f"is {self[field]}, but there are {len(members)} {noun}")
        return members[self[field]]


@dataclass(frozen=True, eq=False)
class FlatBufferSchema:
    tables: Mapping[str, Mapping[str, FieldSchema]]
    enums: Mapping[str, Sequence[str]]
    """The names of each enum's members, in the order of their numbers."""

    def unpack(self, kind: str, table: Table) -> Record:
        """Read and verify a table, and all that it points at. No table of these schemas holds its own kind."""
        fields, present = self.tables[kind], table.slots()
        record = Record(kind, table, bool(present) and present[-1] > max((f.slot for f in fields.values()), default=-1))
        record.update(self.defaults(kind))
        for name, field in fields.items():
            if field.slot in present:
                record[name] = self._read(table, name, field, record.get(f"{name}_type"))
        return record

    @cache  # noqa: B019 - the two schemas last as long as the process
    def defaults(self, kind: str) -> Mapping[str, Any]:
        def absent(field: FieldSchema) -> Any:
            if field.type.startswith("["):
                return np.empty(0, field.type[1:-1]) if field.type[1:-1] in _SCALARS else ()
            return self._named(field, field.default)

        return {name: absent(field) for name, field in self.tables[kind].items()}

    def pack(self, kind: str, values: Mapping[str, Any]) -> Fields:
        """Return a table to serialize, from values as `unpack` gives them. No scalar may need 64 bits."""
        fields = self.tables[kind]
        slots = {
            fields[name].slot: self._packed(fields[name], value, values.get(f"{name}_type"))
            for name, value in values.items()
            if value is not None
        }
        return Fields([slots.get(slot) for slot in range(max(slots, default=-1) + 1)])

    def _named(self, field: FieldSchema, value: Any) -> Any:
        members = self.enums[field.enum] if field.enum else ()
        return members[value] if members and 0 <= value < len(members) else value

    def _read(self, table: Table, name: str, field: FieldSchema, union_member: Any) -> Any:
        slot, kind = field.slot, field.type
        if kind in _SCALARS:
            return self._named(field, table.number(slot, name, _SCALARS[kind]))
        if kind == "string":
            return (table.string(slot, name) or b"").decode(errors="replace")
        if kind == "[string]":
            return [text.decode(errors="replace") for text in table.strings(slot, name)]
        if kind[1:-1] in _SCALARS:
            dtype = np.dtype(f"<{_SCALARS[kind[1:-1]]}")
            return np.frombuffer(table.vector(slot, name, dtype.itemsize) or b"", dtype)
        if kind.startswith("["):
            return [self.unpack(kind[1:-1], member) for member in table.tables(slot, name)]
        kind = union_member if kind == "union" else kind
        return self.unpack(kind, table.table(slot, name)) if kind in self.tables else None

    def _packed(self, field: FieldSchema, value: Any, union_member: Any) -> int | Child:
        kind = field.type
        if field.enum:
            return self.enums[field.enum].index(value)
        if kind == "float32":
            return int.from_bytes(struct.pack("<f", value), "little")
        if kind in _SCALARS:
            return int(value)
        if kind == "string":
            return str(value).encode(errors="replace")
        if kind[1:-1] in _SCALARS:
            items = np.ascontiguousarray(value, f"<{_SCALARS[kind[1:-1]]}")
            alignment = _DATA_ALIGNMENT if kind == "[uint8]" else max(items.itemsize, 4)
            return Vector(items.view(np.uint8).data, items.itemsize, alignment)
        if kind.startswith("["):
            return [self.pack(kind[1:-1], member) for member in value]
        return self.pack(union_member if kind == "union" else kind, value)


@cache
def _schemas() -> dict[str, FlatBufferSchema]:
    schemas = {}
    for part, schema in json.loads(Path(__file__).with_name("schema.json").read_bytes()).items():
        tables = {
            table: {name: FieldSchema(*field) for name, field in fields.items()}
            for table, fields in schema["tables"].items()
        }
        schemas[part] = FlatBufferSchema(tables, schema["enums"])
    return schemas


def model_schema() -> FlatBufferSchema:
    """The schema whose root is `Model`."""
    return _schemas()["model"]


def metadata_schema() -> FlatBufferSchema:
    """The schema whose root is `ModelMetadata`."""
    return _schemas()["metadata"]


def type_name(dtype: DType) -> str:
    """The member of the enum `TensorType` for a dtype in `DTYPES`."""
    return name_of(dtype).upper()


@cache
def options_table(op: str) -> str | None:
    """The table that holds the options of a builtin op, if it has any."""
    usual = f"{op.replace('_', '')}options".lower()
    for name, fields in model_schema().tables.items():
        if fields and (name.lower() == usual or op in _OPTIONS_NAMED_OTHERWISE.get(name, "").split()):
            return name
    return None
