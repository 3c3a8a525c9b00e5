"""Finds a CSV file's delimiter, header and columns. Where the file does not show whether a row is data, it asks."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from modelport.batch.csv_rows import NO_DELIMITER, Row, read_rows
from modelport.batch.numbers import is_number
from modelport.batch.tables import TableOptions, column_choices, row_size
from modelport.data.input_files import InputReader
from modelport.errors import InputError, listing
from modelport.graph.dtypes import STRING

DELIMITERS = (";", "\t", "|", ",", NO_DELIMITER)
"""The comma comes late, because those of decimal numbers can make up any width."""
MOST_ROWS_ABOVE_HEADER = 30
_GAP = re.compile(
    r"\W*|n/?a|<na>|n\.a\.|n/?d|nat|null|nil|none|missing|unknown|err(or)?|\\n|#n/a|#\S*[!?]", re.IGNORECASE
)
"""What programs and people write in place of a missing number."""
_NAME = re.compile(r"[#\s_(\[]*[^\W\d]")
_PANDAS_INDEX = ("", "Unnamed: 0")


@dataclass(frozen=True, kw_only=True)
class CsvLayout:
    """How a CSV file is split, where its data starts, and which columns feed which input."""

    delimiter: str
    header: Row | None
    width: int
    first_line: int
    """Rows that start on this line or later are data."""
    positions: Mapping[str, Sequence[int]]
    """Each input's columns."""
    kept: Sequence[int] = ()
    notes: Sequence[str] = ()


def find_layout(path: Path, reader: InputReader, options: TableOptions) -> CsvLayout:
    """Find the delimiter and the header together: the right ones show the names, or the width, that the model needs."""
    finder = _LayoutFinder(path, reader, options)
    layout = finder.by_names() or finder.by_width()
    if layout is None:
        raise finder.mismatch()
    return layout


def _header_question(path: Path, row: Row, header_line: int | str) -> InputError:
    return InputError(
        f"{str(path)!r} does not show whether line {row.line}, {reprlib.repr(row.text.strip())}, is data",
        remedy=f"Pass --header-line {header_line} to say where the header is, or --no-header if there is none.",
    )


class _LayoutFinder:
    """Splits the first rows of a file at each delimiter, and looks for the reading that fits the model.

    The header may name the inputs' columns (`by_names`). Failing that, a model with one input takes a table that is
    just as wide as that input (`by_width`). No row that may be data is taken for a header or a title: that is an error.
    """

    def __init__(self, path: Path, reader: InputReader, options: TableOptions) -> None:
        self._path, self._specs, self._options = path, reader.specs, options
        self._choices = column_choices(reader, options)
        self._starts = {delimiter: self._first_rows(delimiter) for delimiter in DELIMITERS}
        if not self._starts[NO_DELIMITER]:
            raise InputError(
                f"{str(path)!r} is empty" + (f" from line {line} on" if (line := options.header_line) else "")
            )
        if options.header_line and self._starts[NO_DELIMITER][0].line != options.header_line:
            raise InputError(f"line {options.header_line} of {str(path)!r} is empty, so it is not the header")
        self._size = None
        """How many columns the only input takes, if they can be matched to it without their names."""
        if len(self._specs) == 1 and not options.columns:
            (spec,) = self._specs.values()
            self._size = row_size(spec) if spec.dtype != STRING else 1 if options.no_header else None

    def _first_rows(self, delimiter: str) -> list[Row]:
        options = self._options
        rows = read_rows(self._path, delimiter, options.encoding, first_line=options.header_line or 1, strict=False)
        return list(islice((row for row in rows if row.cells), MOST_ROWS_ABOVE_HEADER))

    def _possible_headers(self, delimiter: str) -> list[Row]:
        return self._starts[delimiter][: 0 if self._options.no_header else 1 if self._options.header_line else None]

    def by_names(self) -> CsvLayout | None:
        """The layout whose header names every input's columns: the first such row, split in the most cells."""
        found = [
            (row, delimiter, choice)
            for choice in self._choices
            for delimiter in reversed(DELIMITERS)
            for row in self._possible_headers(delimiter)
            if all(_matches(row.cells, column) for column in self._wanted(choice))
        ]
        if not found:
            return None
        header, delimiter, choice = min(found, key=lambda each: (each[0].line, -len(each[0].cells)))
        positions = {name: [_position(header, column) for column in columns] for name, columns in choice.items()}
        return self._below(header, delimiter, positions)

    def by_width(self) -> CsvLayout | None:
        """The layout in which the only input takes every column that is not kept, with or without a header."""
        if not self._size:
            return None
        width = self._size + len(self._options.keep)
        delimiters = DELIMITERS[:-1] if width > 1 else self._delimiters_of_one_column()
        return next(filter(None, (self._by_position(delimiter, width) for delimiter in delimiters)), None)

    def _delimiters_of_one_column(self) -> list[str]:
        """The delimiters that leave one column, if any. `1,5` is one cell only under one name, or with --decimal."""
        (spec,) = self._specs.values()
        for delimiter in DELIMITERS[:-1]:
            rows = self._starts[delimiter]
            widths = [row.width for row in rows]
            if not rows or widths[0] == 1:
                continue
            if spec.dtype == STRING:
                if len(rows) > 1 and len(set(widths)) == 1:
                    return []
            elif len(rows[0].cells) == 1:
                return [delimiter]  # It ends each row.
            elif max(widths[1:] or widths) > 1 and not (delimiter == "," and self._options.decimal):
                return []
        return [NO_DELIMITER]

    def _by_position(self, delimiter: str, width: int) -> CsvLayout | None:
        """The layout in which the first row below any titles has `width` cells, and is a header or else all numbers."""
        options, rows, (name,) = self._options, self._starts[delimiter], self._specs
        if options.no_header:
            fits = any(len(row.cells) == width for row in rows) or all(row.width == width for row in rows)
            return self._without_header(delimiter, width, 1) if fits else None
        is_stated = bool(options.header_line or options.keep)
        if is_stated:
            fitting = (
                row
                for row in self._possible_headers(delimiter)
                if all(_matches(row.cells, column) for column in options.keep)
            )
        elif any(row.width >= width and any(map(is_number, row.cells)) for row in rows):
            fitting = (row for row in rows if not _is_title(row, width))
        else:
            return None
        first = next(fitting, None)
        if first is None or not len(first.cells) <= width <= first.width:
            return None
        has_index = first.cell(0) in _PANDAS_INDEX and any(map(_is_name, first.cells[1:]))
        if is_stated or has_index or _are_names(first, width):
            return self._under_names(first, delimiter, name, width)
        above = [row for row in rows if row.line < first.line]
        is_numbered = first.cells == [str(position) for position in range(width)] and width > 1  # As pandas does.
        if is_numbered or len(first.cells) < width or not all(map(is_number, first.cells)):
            raise _header_question(self._path, first, first.line)
        if doubtful := next((row for row in above if row.width > 1), None):
            raise _header_question(self._path, doubtful, doubtful.line)
        return self._without_header(delimiter, width, above[-1].line + 1 if above else 1)

    def _under_names(self, header: Row, delimiter: str, name: str, width: int) -> CsvLayout | None:
        """The layout under a header whose names are not the input's. An index column of pandas is never an input."""
        if header.cell(0) in _PANDAS_INDEX and header.cell(0) not in self._options.keep:
            return None
        below = next((row for row in self._starts[delimiter] if row.line > header.line), None)
        if below and _are_names(below, width) and not (self._options.header_line or self._options.keep):
            raise _header_question(self._path, below, "N")
        kept = [_position(header, column) for column in self._options.keep]
        positions = [at for at in range(width) if at not in kept]
        note = f"Reading the columns {listing(map(header.cell, positions))}, in this order, as input {name!r}."
        return self._below(header, delimiter, {name: positions}, note)

    def _without_header(self, delimiter: str, width: int, first_line: int) -> CsvLayout:
        (name,) = self._specs
        note = f"The table has no header: reading its {width} columns, in order, as input {name!r}."
        return CsvLayout(
            delimiter=delimiter,
            header=None,
            width=width,
            first_line=first_line,
            positions={name: list(range(width))},
            notes=[*self._titles_note(delimiter, first_line), note],
        )

    def _below(self, header: Row, delimiter: str, positions: Mapping[str, Sequence[int]], *notes: str) -> CsvLayout:
        """The layout with this header, unless it or a row above it may be data."""
        if not self._options.header_line:
            numeric = [at for name, places in positions.items() if self._specs[name].dtype != STRING for at in places]
            for row in self._starts[delimiter]:
                # A number that --column or --keep names may as well be a value in the first row.
                is_numbers = row is header and all(is_number(cell) or _GAP.fullmatch(cell) for cell in row.cells)
                if is_numbers or (row.line < header.line and _may_be_data(row, header, numeric)):
                    raise _header_question(self._path, row, header.line)
        return CsvLayout(
            delimiter=delimiter,
            header=header,
            width=max(len(header.cells), *(at + 1 for places in positions.values() for at in places), 1),
            first_line=header.line + header.text.rstrip("\n").count("\n") + 1,
            positions=positions,
            kept=[_position(header, column) for column in self._options.keep],
            notes=[*self._titles_note(delimiter, header.line), *notes],
        )

    def _titles_note(self, delimiter: str, table_line: int) -> list[str]:
        has_titles = self._starts[delimiter][0].line < table_line
        return [f"Passing over the titles above line {table_line}."] if has_titles else []

    def _wanted(self, choice: Mapping[str, Sequence[str]]) -> list[str]:
        return [*(column for columns in choice.values() for column in columns), *self._options.keep]

    def mismatch(self) -> InputError:
        """The error for a file in which no layout was found."""
        file = repr(str(self._path))
        has_commas = any("," in row.cell(0) and is_number(row.cell(0)) for row in self._starts[NO_DELIMITER])
        decimal = "If its commas are decimal marks, pass --decimal comma." if self._size == 1 and has_commas else ""
        if self._options.no_header:
            if not self._size:
                return InputError(f"{file} needs a header: --no-header is for a model with one input of a fixed size")
            return InputError(f"{file} does not have the {self._size} columns that the model takes", remedy=decimal)
        rows = (row for delimiter in DELIMITERS for row in self._possible_headers(delimiter))
        header = max((row.cells for row in rows if not any(map(is_number, row.cells))), key=len, default=[])
        wanted = self._wanted(self._choices[0])
        missing = [column for column in wanted if not _matches(header, column)] or wanted
        by_width = f", nor {self._size} columns of numbers beside those of --keep" if self._size else ""
        seen = f". Its header seems to be {listing(header, 30)}" if header else ""
        headless = ", or pass --no-header if every row is data" if len(self._specs) == 1 else ""
        remedy = f"Choose columns with --column INPUT=COLUMN, place the header with --header-line N{headless}."
        return InputError(
            f"{file} has no column {listing(missing)}{by_width}{seen}", remedy=f"{remedy} {decimal}".strip()
        )


def _is_name(cell: str) -> bool:
    return bool(_NAME.match(cell)) and not _GAP.fullmatch(cell) and not is_number(cell)


def _are_names(row: Row, width: int) -> bool:
    """Whether the row cannot be data that has gaps or mistakes: its cells all differ, and most of them are words."""
    cells = row.cells
    is_full = len(set(cells)) == len(cells) == width and all(cells)
    return is_full and not any(map(is_number, cells)) and 2 * sum(map(_is_name, cells)) > width


def _is_title(row: Row, width: int) -> bool:
    """Whether the row starts with words and fills less than the table's width. A padded one must hold no number."""
    has_words = any(map(_is_name, row.cell(0).split())) and not _GAP.fullmatch(row.cell(0))
    return has_words and len(row.cells) < width and (row.width < width or not any(map(is_number, row.cells)))


def _may_be_data(row: Row, header: Row, numeric: Sequence[int]) -> bool:
    """Whether a row above the header fits the table too well to be passed over as a title."""
    if row.width < len(header.cells):
        return False
    if numeric:
        cells = [row.cell(at) for at in numeric]
        return any(is_number(cell) or cell.startswith("[") for cell in cells)
    return sum(map(bool, row.cells)) >= min(2, len(header.cells))


def _matches(header: Sequence[str], column: str) -> list[int]:
    exact = [at for at, cell in enumerate(header) if cell == column]
    return exact or [at for at, cell in enumerate(header) if _plain(cell) == _plain(column)]


def _plain(name: str) -> str:
    return "_".join(name.casefold().split())


def _position(header: Row, column: str) -> int:
    first, *others = _matches(header.cells, column)
    if others:
        raise InputError(
            f"the header on line {header.line} has {len(others) + 1} columns called {column!r}", remedy="Rename some."
        )
    return first
