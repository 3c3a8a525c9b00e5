"""Results as Parquet.

A Parquet file can be read only once it is closed. So rows go to a hidden spool of JSON Lines, which `--resume` can
continue, and that is rewritten at the end.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import numpy as np

from modelport.batch.items import BatchInputs
from modelport.batch.parquet_input import import_arrow
from modelport.batch.record import RECORD_SUFFIX, beside
from modelport.batch.rows import AnswerFields, JsonRows, RowFormat
from modelport.data.answers.answer import Answer
from modelport.data.json_arrays import parse_json, to_json
from modelport.errors import InputError, UnsupportedError
from modelport.graph.dtypes import FLOAT32, STRING, Array, is_float
from modelport.storage.output import atomic_output

SPOOL_SUFFIX = ".modelport-rows"
_BYTES_PER_GROUP = 2**23
_KEY_TYPES: dict[frozenset[type], str] = {
    frozenset({str}): "string",
    frozenset({int}): "int64",
    frozenset({float}): "float64",
    frozenset({bool}): "bool",
}
"""A kept column of any other kinds is written as JSON text."""


class ParquetRows(JsonRows):
    """The spool's rows, in which an output also has its type and rank."""

    def __init__(self, key_columns: Sequence[str], fields: AnswerFields) -> None:
        import_arrow()  # Its absence should not show only when all the work is done.
        super().__init__(key_columns, fields)
        self.answer_columns = ["label", "score", *fields.names()]

    results = RowFormat.results

    def _outputs(self, answer: Answer) -> dict[str, Any]:
        return {name: _typed(array) for name, array in answer.outputs.items()}


def _typed(array: Array) -> tuple[str, int, Any]:
    if array.dtype == STRING:
        values = to_json(array)
        return "binary" if '{"b64": ' in json.dumps(values) else "string", array.ndim, values
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], -1)
    if is_float(array.dtype) and array.dtype.itemsize < FLOAT32.itemsize:
        array = array.astype(FLOAT32)
    return array.dtype.name, array.ndim, to_json(array, bare_nan=True)


@contextmanager
def spooled(
    destination: Path, rows: ParquetRows, inputs: BatchInputs, *, resume: bool, overwrite: bool
) -> Iterator[Path]:
    """Yield the spool's path. If the block succeeds, the spool becomes `destination`."""
    spool = beside(destination, SPOOL_SUFFIX)
    if destination.exists() and not (overwrite or (resume and spool.exists())):
        raise InputError(
            f"{str(destination)!r} already exists, and a finished Parquet file cannot be added to",
            remedy="Replace it with --overwrite.",
        )
    if spool.exists() and not (resume or overwrite):
        raise InputError(
            f"a run that writes {str(destination)!r} was stopped",
            remedy="Continue it with --resume, or start afresh with --overwrite.",
        )
    yield spool
    with atomic_output(destination, is_folder=False, overwrite=True) as path:
        _rewrite(spool, path, rows, inputs)
    spool.unlink()
    beside(spool, RECORD_SUFFIX).unlink()


def _rewrite(spool: Path, path: Path, rows: ParquetRows, inputs: BatchInputs) -> None:
    arrow, layout = import_arrow(), _Layout(spool, rows)
    records = map(layout.flattened, _records(spool))
    size = max(1, _BYTES_PER_GROUP * inputs.count // spool.stat().st_size)
    # Columns that are kept from a Parquet file come from there, with their types.
    originals = inputs.kept_batches(size) if inputs.kept_batches else repeat(None)
    with ExitStack() as stack:
        writer = None
        for original in originals:
            if not (group := list(islice(records, size if original is None else original.num_rows))):
                break
            table = arrow.Table.from_pylist(group, layout.schema)
            for position, column in enumerate(() if original is None else original.columns, 1):
                table = table.set_column(position, rows.key_columns[position], column)
            writer = writer or stack.enter_context(arrow.parquet.ParquetWriter(path, table.schema))
            writer.write_table(table)


def _records(spool: Path) -> Iterator[dict[str, Any]]:
    with spool.open("rb") as file:
        yield from map(json.loads, file)


class _Layout:
    """The columns that all of a spool's rows fit."""

    def __init__(self, spool: Path, rows: ParquetRows) -> None:
        arrow = import_arrow()
        kinds: dict[str, set[type]] = {name: set() for name in rows.key_columns}
        outputs: dict[str, set[tuple[str, int]]] = {}
        said: set[str] = set()
        for record in _records(spool):
            said.update(record)
            for name, seen in kinds.items():
                seen.add(type(record[name]))
            for name, (dtype, rank, _) in record.get("outputs", {}).items():
                outputs.setdefault(name, set()).add((dtype, rank))
        keys = {name: _KEY_TYPES.get(frozenset(seen - {type(None)})) for name, seen in kinds.items()}
        self._as_json = [name for name, alias in keys.items() if alias is None]
        types = {name: arrow.type_for_alias(alias or "string") for name, alias in keys.items()}
        types |= {name: _answer_types(arrow)[name] for name in rows.answer_columns if name in said}
        self._names = {name: f"output_{name}" if name in (*types, "error") else name for name in outputs}
        types |= {self._names[name]: _output_type(arrow, name, seen) for name, seen in outputs.items()}
        self.schema = arrow.schema({**types, "error": arrow.string()})

    def flattened(self, record: dict[str, Any]) -> dict[str, Any]:
        for name, (dtype, _, values) in record.pop("outputs", {}).items():
            record[self._names[name]] = parse_json(json.dumps(values), name) if dtype == "binary" else values
        for scored in (record, *record.get("classes", ())) if "score" in record else ():
            scored["score"] = float(scored["score"])  # JSON has infinity as a word.
        return record | {name: json.dumps(record[name]) for name in self._as_json if record[name] is not None}


def _output_type(arrow: Any, name: str, seen: set[tuple[str, int]]) -> Any:
    if len({rank for _, rank in seen}) > 1:
        raise UnsupportedError(
            f"the rank of output {name!r} differs from row to row, which a Parquet column cannot hold",
            remedy="Write .jsonl.",
        )
    dtype, rank = min(seen)  # "binary" comes before "string", and holds both.
    return reduce(lambda inner, _: arrow.list_(inner), range(rank), arrow.type_for_alias(dtype))


def _answer_types(arrow: Any) -> dict[str, Any]:
    text, number, whole = arrow.string(), arrow.float64(), arrow.int64()

    def listed(name: str, *numbers: str) -> Any:
        return arrow.list_(arrow.struct({name: text, **dict.fromkeys(numbers, number)}))

    return {
        "label": text,
        "score": number,
        "classes": listed("label", "score"),
        "boxes": listed("label", "score", "left", "top", "right", "bottom"),
        "keypoints": arrow.list_(listed("name", "x", "y", "score")),
        "mask": arrow.struct({"shares": listed("label", "share"), "png": text}),
        "picture": arrow.struct({"width": whole, "height": whole, "png": text}),
    }
