"""A CSV file, as programs, spreadsheets and people save them, as the inputs of a batch."""

from __future__ import annotations

import csv
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

from modelport.batch.items import BatchInputs, Item
from modelport.batch.numbers import MARKS, find_decimal_mark, is_number, parse_number
from modelport.batch.tables import (
    MOST_ROWS_PER_BATCH,
    TableOptions,
    column_choices,
    open_table,
    row_inputs,
    row_size,
)
from modelport.errors import InputError, listing
from modelport.graph.dtypes import STRING, Array
from modelport.input_files import InputReader
from modelport.json_arrays import parse_json

Row: TypeAlias = tuple[int, list[str]]
"""The line that it starts on, and its cells."""

NO_DELIMITER = "\x1f"
"""For a table of one column, whose cells may hold commas without quotes."""
DELIMITERS = (";", "\t", "|", ",", NO_DELIMITER)
"""The comma comes late, because those of decimal numbers can make up any width."""
MOST_ROWS_ABOVE_HEADER = 30
LONGEST_CELL = 2**24


@dataclass(frozen=True, kw_only=True)
class _Layout:
    delimiter: str
    header: Sequence[str]
    first_line: int
    """Rows that start on this line or later are data."""
    positions: Mapping[str, Sequence[int]]
    """Each input's columns."""
    kept: Sequence[int]
    notes: Sequence[str] = ()


def open_csv(path: Path, reader: InputReader, options: TableOptions) -> BatchInputs:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    layout = _find_layout(path, reader, options)

    def rows() -> Iterator[Row]:
        for line, cells in _rows(path, layout.delimiter):
            # Files that were joined end to end repeat their header.
            if line >= layout.first_line and (cells != layout.header or len(cells) == 1):
                yield line, cells

    def items() -> Iterator[Item]:
        for row, (line, cells) in enumerate(rows(), 1):
            yield Item((row, *(_cell(cells, position) for position in layout.kept)), (line, cells))

    count = sum(1 for _ in rows())
    if not count:
        raise InputError(f"{str(path)!r} has no rows below its header")
    numeric = [at for name, places in layout.positions.items() if reader.specs[name].dtype != STRING for at in places]
    numbers = ((line, _cell(cells, at)) for line, cells in rows() for at in numeric)
    mark = MARKS[options.decimal] if options.decimal else find_decimal_mark(numbers, layout.delimiter, repr(str(path)))
    return BatchInputs(
        items=items,
        count=count,
        columns=["row", *options.keep],
        decoder=_RowDecoder(layout, mark),
        most_per_batch=MOST_ROWS_PER_BATCH,
        notes=layout.notes,
    )


def _rows(path: Path, delimiter: str, *, strict: bool = True) -> Iterator[Row]:
    """The rows that hold anything, without spaces around cells or empty cells at the end."""
    with open_table(path) as file:
        parser = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=strict)
        line = 1
        try:
            for raw in parser:
                cells = [cell.strip() for cell in raw]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield line, cells
                line = parser.line_num + 1
        except csv.Error as error:
            raise InputError(f"{str(path)!r}, line {line}: a quoted cell is not closed properly ({error})") from None


def _cell(cells: Sequence[str], position: int) -> str:
    return cells[position] if position < len(cells) else ""


def _find_layout(path: Path, reader: InputReader, options: TableOptions) -> _Layout:
    """Find the delimiter and the header together: the right ones show the names, or the width, that the model needs."""
    starts = {mark: list(islice(_rows(path, mark, strict=False), MOST_ROWS_ABOVE_HEADER)) for mark in DELIMITERS}
    if not starts[NO_DELIMITER]:
        raise InputError(f"{str(path)!r} is empty")
    choices = column_choices(reader, options)
    for choice in choices:
        found = [layout for mark, rows in starts.items() if (layout := _by_names(mark, rows, choice, options.keep))]
        if found:
            widest = max(found, key=lambda layout: len(layout.header))
            return widest if len(widest.header) > 1 or found[-1].delimiter != NO_DELIMITER else found[-1]
    numeric_sizes = {name: row_size(spec) for name, spec in reader.specs.items() if spec.dtype != STRING}
    size = next(iter(numeric_sizes.values()), None) if len(reader.specs) == 1 and not options.columns else None
    if size:
        for mark in DELIMITERS if size + len(options.keep) > 1 else (NO_DELIMITER,):
            if layout := _by_width(mark, starts[mark], next(iter(reader.specs)), size, options.keep):
                return layout
    wordy = (cells for rows in starts.values() for _, cells in rows if not any(map(is_number, cells)))
    header = max(wordy, key=len, default=[])
    wanted = [*(column for columns in choices[0].values() for column in columns), *options.keep]
    missing = [column for column in wanted if not _matches(header, column)] or wanted
    by_width = f", nor {size} columns of numbers beside those of --keep" if size else ""
    seen = f" Its header seems to be {listing(header, 30)}." if header else ""
    raise InputError(
        f"{str(path)!r} has no column {listing(missing)}{by_width}.{seen} Choose columns with --column INPUT=COLUMN"
    )


def _matches(header: Sequence[str], column: str) -> list[int]:
    exact = [at for at, cell in enumerate(header) if cell == column]
    return exact or [at for at, cell in enumerate(header) if _plain(cell) == _plain(column)]


def _plain(name: str) -> str:
    return "_".join(name.casefold().split())


def _position(header: Sequence[str], column: str, line: int) -> int:
    first, *others = _matches(header, column)
    if others:
        raise InputError(f"the header on line {line} has {len(others) + 1} columns called {column!r}: rename some")
    return first


def _by_names(
    delimiter: str, rows: Sequence[Row], choice: Mapping[str, Sequence[str]], keep: Sequence[str]
) -> _Layout | None:
    wanted = [*(column for columns in choice.values() for column in columns), *keep]
    for line, cells in rows:
        if all(_matches(cells, column) for column in wanted):
            return _Layout(
                delimiter=delimiter,
                header=cells,
                first_line=line + 1,
                positions={name: [_position(cells, column, line) for column in choice[name]] for name in choice},
                kept=[_position(cells, column, line) for column in keep],
            )
    return None


def _by_width(delimiter: str, rows: Sequence[Row], name: str, size: int, keep: Sequence[str]) -> _Layout | None:
    """For a model that takes one vector: every column that is not kept, in order, with or without a header."""
    first = next(
        (index for index, (_, cells) in enumerate(rows) if sum(map(is_number, cells)) >= (size + 1) // 2), None
    )
    if first is None:
        return None
    # pandas numbers the columns that have no name.
    is_numbered = size > 1 and rows[first][1] == [str(position) for position in range(size)]
    line, header = rows[first] if is_numbered else rows[first - 1] if first else (0, [])
    # A column without a name is the index that pandas writes, and no feature.
    if len(header) == size + len(keep) and all(header) and all(_matches(header, column) for column in keep):
        kept = [_position(header, column, line) for column in keep]
        positions = [at for at in range(len(header)) if at not in kept]
        note = f"Reading the columns {listing(header[at] for at in positions)}, in this order, as input {name!r}."
        return _Layout(
            delimiter=delimiter,
            header=header,
            first_line=line + 1,
            positions={name: positions},
            kept=kept,
            notes=[note],
        )
    if keep or len(header) > 1 or len(rows[first][1]) != size:
        return None
    return _Layout(
        delimiter=delimiter,
        header=[f"column {position + 1}" for position in range(size)],
        first_line=rows[first][0],
        positions={name: range(size)},
        kept=[],
        notes=[f"The table has no header: reading its {size} columns, in order, as input {name!r}."],
    )


@dataclass(frozen=True)
class _RowDecoder:
    layout: _Layout
    decimal_mark: str

    def __call__(self, reader: InputReader, row: Row) -> dict[str, Array]:
        line, cells = row
        try:
            if len(cells) > len(self.layout.header):
                raise InputError(
                    f"it has {len(cells)} cells, but the header has {len(self.layout.header)}: "
                    f"put a cell that holds {self.layout.delimiter!r} in quotes"
                )
            values = {
                name: [self._value(cells, at, reader.specs[name].dtype == STRING) for at in positions]
                for name, positions in self.layout.positions.items()
            }
            return row_inputs(reader, values)
        except InputError as error:
            raise InputError(f"line {line}: {error}") from None

    def _value(self, cells: Sequence[str], position: int, is_text: bool) -> Any:
        cell = _cell(cells, position)
        if is_text:
            return cell
        column = self.layout.header[position]
        if cell.startswith("["):
            return parse_json(cell, f"the list in {column!r}")
        number = parse_number(cell, self.decimal_mark)
        if number is None:
            raise InputError(f"{column!r} must be a number, but is {reprlib.repr(cell) if cell else 'empty'}")
        return number
