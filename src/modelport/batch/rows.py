"""Result rows, as JSON Lines or CSV."""

from __future__ import annotations

import codecs
import csv
import io
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from modelport.data.answers.answer import Answer, answer_as_json, kind_of, names_classes
from modelport.data.answers.classes import may_name_classes
from modelport.data.json_arrays import to_json
from modelport.errors import UnsupportedError
from modelport.graph.dtypes import STRING, Array
from modelport.graph.ir import TensorSpec

MOST_COLUMNS_PER_OUTPUT = 1024
FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
OWN_FIELDS = ("label", "score", "outputs", "error")


class AnswerFields(NamedTuple):
    """What a row says about its outputs."""

    top: int | None
    """How many classes to list. Unless the user asks, there is only the best, and only if it has a name."""
    kinds: Sequence[str]
    """The other kinds of answer that the model may give."""

    def names(self) -> list[str]:
        return [*(["classes"] if self.top else []), *self.kinds]

    def of(self, answer: Answer) -> dict[str, Any]:
        if kind_of(answer) == "classes" and not (self.top or names_classes(answer)):
            return {}
        found = answer_as_json(answer, self.top or 1)
        return {**found["classes"][0], **(found if self.top else {})} if "classes" in found else found


class RowFormat(ABC):
    """How results and errors are spelled as rows, and how `--resume` finds its way in rows that were written."""

    header = b""
    start: bytes
    """What every file of these rows starts with."""

    def __init__(self, key_columns: Sequence[str], fields: AnswerFields) -> None:
        first, *kept = key_columns
        taken = (first, *OWN_FIELDS, *fields.names())
        self.key_columns = [first, *(f"input_{name}" if name in taken else name for name in kept)]
        self._fields = fields

    @abstractmethod
    def result(self, key: Sequence[Any], answer: Answer, *, labelled: bool) -> bytes: ...

    def results(self, keys: Sequence[Sequence[Any]], outputs: Mapping[str, Array]) -> list[bytes]:
        """The rows of a batch that has only tensors to show. Formats that can, spell a whole column at once."""
        answers = (Answer(outputs={name: x[index, ...] for name, x in outputs.items()}) for index in range(len(keys)))
        return [self.result(key, answer, labelled=False) for key, answer in zip(keys, answers, strict=True)]

    @abstractmethod
    def failure(self, key: Sequence[Any], message: str) -> bytes: ...

    @abstractmethod
    def has_row_end(self, data: bytes) -> bool:
        """Whether these bytes, which start where a row does, reach to its end."""

    @abstractmethod
    def error_in(self, row: bytes) -> str:
        """The message of an error row."""


class JsonRows(RowFormat):
    def __init__(self, key_columns: Sequence[str], fields: AnswerFields) -> None:
        super().__init__(key_columns, fields)
        self.start = f'{{"{key_columns[0]}": '.encode()

    def result(self, key: Sequence[Any], answer: Answer, *, labelled: bool) -> bytes:
        return self._line(key, {**(self._fields.of(answer) if labelled else {}), "outputs": self._outputs(answer)})

    def results(self, keys: Sequence[Sequence[Any]], outputs: Mapping[str, Array]) -> list[bytes]:
        names, columns, encode = list(outputs), (*self.key_columns, "outputs"), json.JSONEncoder().encode
        values = zip(*map(to_json, outputs.values()), strict=True)
        return [
            f"{encode(dict(zip(columns, (*key, dict(zip(names, own))))))}\n".encode()  # noqa: B905 - slower
            for key, own in zip(keys, values, strict=True)
        ]

    def _outputs(self, answer: Answer) -> dict[str, Any]:
        return {name: to_json(array) for name, array in answer.outputs.items()}

    def failure(self, key: Sequence[Any], message: str) -> bytes:
        return self._line(key, {"error": message})

    def has_row_end(self, data: bytes) -> bool:
        return b"\n" in data

    def error_in(self, row: bytes) -> str:
        return str(json.loads(row)["error"])

    def _line(self, key: Sequence[Any], fields: Mapping[str, Any]) -> bytes:
        return json.dumps({**dict(zip(self.key_columns, key, strict=True)), **fields}).encode() + b"\n"


class CsvRows(RowFormat):
    """CSV rows. An output of a known, modest size gets a column for each value. Any other is JSON in one cell."""

    def __init__(
        self,
        key_columns: Sequence[str],
        fields: AnswerFields,
        labels: Sequence[str] | None,
        outputs: Mapping[str, TensorSpec | None],
    ) -> None:
        super().__init__(key_columns, fields)
        self._ranks = fields.top or int(labels is not None or may_name_classes(outputs))
        self._sizes = {name: _column_count(spec) for name, spec in outputs.items()}
        places = [f"_{rank}" if rank > 1 else "" for rank in range(1, self._ranks + 1)]
        columns = [*self.key_columns, *(name + place for place in places for name in ("label", "score")), *fields.kinds]
        taken = {*columns, "error"}
        for name, size in self._sizes.items():
            if size is None or size == 1:
                columns.append(f"output_{name}" if name in taken else name)
            else:
                members = labels if labels is not None and len(labels) == size else range(size)
                columns += [f"{name}[{member}]" for member in members]
        self._width = len(columns) + 1
        # Without a byte order mark, Excel reads the file in the machine's old code page.
        self.start = self.header = codecs.BOM_UTF8 + _csv_line([*columns, "error"])

    def result(self, key: Sequence[Any], answer: Answer, *, labelled: bool) -> bytes:
        found = self._fields.of(answer) if labelled else {}
        ranked: list[dict[str, Any]] = [*found.get("classes", [found]), *[{}] * self._ranks][: self._ranks]
        cells = [*key, *(each.get(name) for each in ranked for name in ("label", "score"))]
        cells += map(found.get, self._fields.kinds)
        for name, array in answer.outputs.items():
            size = self._sizes[name]
            if size is None:
                cells.append(to_json(array, bare_nan=True))
            elif array.size == size:
                cells += to_json(np.reshape(array, -1), bare_nan=True)
            else:
                raise UnsupportedError(
                    f"output {name!r} has {array.size} values where the model declares {size}, "
                    "so it does not fit the columns of a CSV file",
                    remedy="Write .jsonl.",
                )
        return _csv_line([*cells, None])

    def results(self, keys: Sequence[Sequence[Any]], outputs: Mapping[str, Array]) -> list[bytes]:
        count = len(keys)
        if any(x.dtype == STRING or x.size != count * (self._sizes[name] or -1) for name, x in outputs.items()):
            return super().results(keys, outputs)
        columns: list[Any] = [map(_inert, column) for column in zip(*keys, strict=True)]
        columns += [[""] * count] * (2 * self._ranks + len(self._fields.kinds))
        columns += (column for x in outputs.values() for column in to_json(x.reshape(count, -1).T, bare_nan=True))
        return _csv_lines(zip(*columns, [""] * count, strict=True))

    def failure(self, key: Sequence[Any], message: str) -> bytes:
        return _csv_line([*key, *[None] * (self._width - len(key) - 1), message])

    def has_row_end(self, data: bytes) -> bool:
        return any(b"\n" in unquoted for unquoted in data.split(b'"')[::2])

    def error_in(self, row: bytes) -> str:
        return next(csv.reader(io.StringIO(row.decode(), newline="")))[-1]


def _column_count(spec: TensorSpec | None) -> int | None:
    """How many columns an output gets, or None if it goes into one cell as JSON."""
    is_complex = spec and spec.dtype is not None and spec.dtype.kind == "c"
    if spec is None or spec.shape is None or None in spec.shape[1:] or is_complex:
        return None
    size = math.prod(size or 1 for size in spec.shape)
    return size if size <= MOST_COLUMNS_PER_OUTPUT and 0 not in spec.shape else None


def _csv_line(cells: Sequence[Any]) -> bytes:
    return _csv_lines([map(_inert, cells)])[0]


def _csv_lines(rows: Iterable[Iterable[Any]]) -> list[bytes]:
    lines: list[str] = []
    # Quoting all text keeps a name in one cell even where a spreadsheet splits at semicolons.
    csv.writer(SimpleNamespace(write=lines.append), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(rows)
    return [line.encode("utf-8", "backslashreplace") for line in lines]


def _inert(cell: Any) -> Any:
    """The cell, in a form that no spreadsheet runs as a formula."""
    if isinstance(cell, list | dict):
        return json.dumps(cell)
    if isinstance(cell, str) and (cell.lstrip().startswith(FORMULA_STARTS) or cell.startswith(("\t", "\r"))):
        return f"'{cell}"
    return "" if cell is None else cell
