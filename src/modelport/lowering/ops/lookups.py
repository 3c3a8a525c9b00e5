"""Ops on hash tables. A filled static table with integer keys becomes constants, so that it can be exported."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from modelport.errors import FormatError, InputError, UnsupportedError, listing
from modelport.graph.dtypes import INT32, INT64, STRING, Array, DType, name_of
from modelport.graph.ir import resource_name
from modelport.graph.weights import Weight
from modelport.lowering.builder import Builder
from modelport.lowering.context import Resource
from modelport.lowering.helpers import rows
from modelport.lowering.numpy_kernels.elements import attribute_bytes, quoted, scalar, vector
from modelport.lowering.numpy_kernels.hash_tables import HashTable
from modelport.lowering.numpy_kernels.numerals import parse_numbers
from modelport.lowering.ops.searching import insertion_points
from modelport.lowering.registry import op
from modelport.steps.values import ML_DOMAIN, Guarantee, Step, TensorType, Value

_NAMING = ("container", "shared_name", "use_node_name_sharing")
_SIZING = ("initial_num_buckets", "max_load_factor")
_LINE_NUMBER, _WHOLE_LINE = -1, -2
_MOST_SLOTS_PER_KEY = 16
"""Integer keys that lie this close together index an array directly."""


def _open(
    is_static: bool, b: Builder, *reserved: Value, key_dtype: DType, value_dtype: DType, value_shape: Any = ()
) -> Resource:
    node, tables = b.node, b.lowering.tables
    name, is_fresh = resource_name(node), False
    if not node.attrs.get("shared_name") and not node.attrs.get("use_node_name_sharing"):
        # The table belongs to its node, and node names repeat between functions.
        owner = next((f.name for f in b.lowering.graph.functions.values() if f.nodes.get(node.name) is node), None)
        # An anonymous table that a function makes lasts for one call.
        is_fresh = owner is not None and node.op.startswith("Anonymous")
        name = name if owner is None else f"{owner}/{name}" + (f"/{len(tables)}" if is_fresh else "")
    if value_shape is None or None in value_shape:
        raise FormatError("the shape of its values must be known")
    table = HashTable(name, key_dtype, value_dtype, is_fresh or not is_static, is_static, tuple(value_shape))
    if reserved:
        keys = [key.known("empty or deleted key") for key in reserved]
        table.key_shape = keys[0].shape
        table.reserved = tuple(table.listed(key)[0] for key in keys)
    table = tables.setdefault(name, table)
    if (table.key_dtype, table.value_dtype) != (key_dtype, value_dtype):
        raise FormatError(f"the table {name!r} is also opened with other key or value types")
    if is_fresh:
        b.host(table.clear, [], [], effect=True)
    return Resource(name)


op("HashTable", "HashTableV2", "AnonymousHashTable", ignoring=_NAMING)(partial(_open, True))
for _kind in ("MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable"):
    op(_kind, f"{_kind}V2", f"Anonymous{_kind}", ignoring=_NAMING + _SIZING)(partial(_open, False))


def _table(b: Builder, handle: Resource, keys: Value | None = None, values: Value | None = None) -> HashTable:
    if not isinstance(handle, Resource) or handle.name not in b.lowering.tables:
        raise FormatError("its first input is not a table")
    table: HashTable = b.lowering.tables[handle.name]
    for what, given, own in (("keys", keys, table.key_dtype), ("values", values, table.value_dtype)):
        # TF.js has no int64, so its graphs mix the two.
        if given is not None and given.dtype != own and {given.dtype, own} != {INT32, INT64}:
            raise InputError(f"the {what} of the table {table.name!r} are {name_of(own)}, not {name_of(given.dtype)}")
    return table


def _is_settled(table: HashTable) -> bool:
    return table.is_filled and not table.mutable


@op("LookupTableFind", "LookupTableFindV2")
def find(b: Builder, handle: Resource, keys: Value, default: Value) -> Value:
    table = _table(b, handle, keys, default)
    if _is_settled(table) and table.key_dtype.kind == "i" and keys.const is None and default.size == 1:
        found = _find_in_constants(b, table, b.cast(keys, INT64), b.cast(default, table.value_dtype))
    else:
        shape = keys.shape
        if shape is not None:
            shape = (*shape[: len(shape) - len(table.key_shape)], *table.value_shape)
        (found,) = b.host(
            table.find, [keys, default], [TensorType(table.value_dtype, shape)], effect=not _is_settled(table)
        )
        found.guarantee = Guarantee(_bounds(table, default), is_elementwise=not table.key_shape + table.value_shape)
        # A request that writes to a table has no ONNX form, so in any other even a mutable table is constant.
        is_plain = not table.key_shape + table.value_shape and default.size == 1
        if found.step and is_plain and (table.is_filled or not table.is_static):
            found.step.in_onnx = partial(_find_in_onnx, table)
    return b.cast(found, default.dtype)


def _find_in_onnx(table: HashTable, b: Builder, keys: Value, default: Value) -> Value:
    if keys.dtype != STRING:
        return _find_in_constants(b, table, b.cast(keys, INT64), b.cast(default, table.value_dtype))
    own, values = table.export()
    places = b.value(INT64, keys.shape)
    # The op refuses to have no keys, so an empty table gets one that leads to the default too.
    names = own.tolist() or [b""]
    attrs = {"keys_strings": names, "values_int64s": list(range(len(names))), "default_int64": len(own)}
    b.append(Step("LabelEncoder", [keys], [places], attrs, b.origin, domain=ML_DOMAIN))
    choices = b.concat([b.const(values), b.reshape(b.cast(default, table.value_dtype), [1])], 0)
    return b.emit("Gather", choices, places)


def _bounds(table: HashTable, default: Value) -> tuple[int, int] | None:
    if not _is_settled(table) or table.value_dtype.kind != "i" or table.value_shape or default.const is None:
        return None
    possible = [*table.entries.values(), *default.const.ravel().tolist()]
    return min(possible, default=0), max(possible, default=0)


def _find_in_constants(b: Builder, table: HashTable, keys: Value, default: Value) -> Value:
    own, values = table.export()
    order, count = own.argsort(), len(own)
    own = own[order].astype(INT64)
    low, high = (int(own[0]), int(own[-1])) if count else (0, 0)
    if high - low <= _MOST_SLOTS_PER_KEY * count:
        slots = np.full(high - low + 2, count, INT32)
        slots[own - low] = np.arange(count)
        places = rows.take(b, slots, b.where((keys >= low) & (keys <= high), keys - low, high - low + 1))
    else:
        nearest = insertion_points(b, b.const(own[:-1]), keys, after_equal=False)
        places = b.where(b.equal(rows.take(b, own, nearest), keys), nearest, count)
    return rows.take(b, b.concat([b.const(values[order]), b.reshape(default, [1])], 0), places)


@op("LookupTableImport", "LookupTableImportV2", "InitializeTable", "InitializeTableV2")
def load(b: Builder, handle: Resource, keys: Value, values: Value) -> None:
    b.host(_table(b, handle, keys, values).load, [keys, values], [], effect=True)


@op("LookupTableInsert", "LookupTableInsertV2")
def insert(b: Builder, handle: Resource, keys: Value, values: Value) -> None:
    b.host(_table(b, handle, keys, values).insert, [keys, values], [], effect=True)


@op("LookupTableRemoveV2")
def remove(b: Builder, handle: Resource, keys: Value) -> None:
    b.host(_table(b, handle, keys).remove, [keys], [], effect=True)


@op("LookupTableSize", "LookupTableSizeV2")
def size(b: Builder, handle: Resource) -> list[Value]:
    table = _table(b, handle)
    return b.host(lambda: len(table.entries), [], [TensorType(INT64, ())], effect=not _is_settled(table))


@op("LookupTableExport", "LookupTableExportV2")
def export(b: Builder, handle: Resource, *, Tkeys: DType, Tvalues: DType) -> list[Value]:
    table = _table(b, handle)
    facts = [
        TensorType(dtype, (None, *shape)) for dtype, shape in zip((Tkeys, Tvalues), table.exported_shapes, strict=True)
    ]
    return b.host(table.export, [], facts, effect=not _is_settled(table))


@op("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
def load_text_file(
    b: Builder,
    handle: Resource,
    filename: Value,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int,
    delimiter: str,
    offset: int,
) -> None:
    table = _table(b, handle)
    read = partial(
        read_vocabulary,
        b.lowering.graph.assets,
        key_index=key_index,
        value_index=value_index,
        vocab_size=vocab_size,
        delimiter=delimiter,
        offset=offset,
    )

    def fill(given: Array) -> None:
        name = scalar(given, "the file name").decode("utf-8", "surrogateescape")
        if not table.is_filled:
            with _blaming(name):
                table.load(*read(name, table.key_dtype, table.value_dtype))

    b.host(fill, [filename], [], effect=True)


def read_vocabulary(
    assets: Mapping[str, Weight],
    name: str,
    key_dtype: DType,
    value_dtype: DType,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int,
    delimiter: str,
    offset: int,
) -> tuple[Array, Array]:
    """The keys and values in one of a model's assets."""
    if name not in assets:
        raise UnsupportedError(
            f"it reads {name!r}, but a model may read only its own assets, which are: {listing(assets)}",
            remedy="Export the model with the file as an asset.",
        )
    with _blaming(name):
        column = partial(_column, _lines(assets[name].read().tobytes(), vocab_size), attribute_bytes(delimiter), offset)
        return column(key_index, key_dtype), column(value_index, value_dtype)


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise FormatError(f"the vocabulary file {name!r} cannot fill its table: {error.cause}") from None


def _lines(text: bytes, count: int) -> list[bytes]:
    lines = text.replace(b"\r\n", b"\n").removesuffix(b"\r").split(b"\n")
    if not lines[-1]:
        lines.pop()
    if len(lines) < max(count, 1):
        raise InputError(f"it has {len(lines)} lines, but the model expects {count if count > 0 else 'some'}")
    lines = lines if count < 0 else lines[:count]
    if b"" in lines:
        raise InputError(f"line {lines.index(b'') + 1} is empty")
    return lines


def _column(lines: list[bytes], delimiter: bytes, offset: int, index: int, dtype: DType) -> Array:
    if index == _LINE_NUMBER:
        return np.arange(len(lines)) + offset
    fields = lines
    if index != _WHOLE_LINE:
        records = [line.split(delimiter) for line in lines]
        for number, record in enumerate(records):
            if len(record) <= index:
                raise InputError(f"line {number + 1}, {quoted(lines[number])}, has fewer than {index + 1} columns")
        fields = [record[index] for record in records]
    if dtype == STRING:
        return vector(fields)
    numbers = parse_numbers(fields, dtype)
    return numbers + offset if dtype == INT32 else numbers  # As TensorFlow does, for no other type.
