"""A CSV file, as programs, spreadsheets and people save them, as the inputs of a batch."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelport.batch.csv_layout import CsvLayout, find_layout
from modelport.batch.csv_rows import NO_DELIMITER, Row, read_rows
from modelport.batch.items import BatchInputs, Item
from modelport.batch.numbers import MARKS, DecimalMarks, is_number, parse_column, parse_number
from modelport.batch.tables import MOST_ROWS_PER_BATCH, TableOptions, row_inputs
from modelport.data.input_files import InputReader, Sample
from modelport.data.json_arrays import parse_json
from modelport.errors import InputError
from modelport.graph.casting import cast_harmlessly
from modelport.graph.dtypes import STRING, Array


def open_csv(path: Path, reader: InputReader, options: TableOptions) -> BatchInputs:
    layout = find_layout(path, reader, options)
    numeric = [at for name, places in layout.positions.items() if reader.specs[name].dtype != STRING for at in places]
    body = _Body(path, layout, numeric, options)
    count, narrowest, marks = 0, 0, DecimalMarks()
    for count, row in enumerate(body.rows(), 1):
        if count == 1 or row.width < narrowest:
            narrowest = row.width
        body.note_numbers(row, marks)
    if not count:
        raise InputError(f"{str(path)!r} has no rows below its header")
    notes = [*layout.notes, *(f"Passing over {kind}, first on line {line}." for kind, line in body.passed_over.items())]
    mark = MARKS[options.decimal] if options.decimal else marks.choose(repr(str(path)))
    # Some programs end every row with a delimiter.
    decoder = _RowDecoder(layout, numeric, mark, max(narrowest, layout.header.width if layout.header else layout.width))

    def items() -> Iterator[Item]:
        for number, row in enumerate(body.rows(), 1):
            yield Item((number, *map(row.cell, layout.kept)), row)

    return BatchInputs(
        items=items,
        count=count,
        columns=["row", *options.keep],
        decoder=decoder,
        column_decoder=decoder.columns,
        contents=decoder.contents,
        layout=(layout.positions, layout.kept, layout.header.cells if layout.header else None),
        most_per_batch=MOST_ROWS_PER_BATCH,
        notes=notes,
    )


class _Body:
    """The part of a table below its header."""

    def __init__(self, path: Path, layout: CsvLayout, numeric: Sequence[int], options: TableOptions) -> None:
        self._path, self._layout, self._numeric, self._options = path, layout, numeric, options
        self.passed_over: dict[str, int] = {}
        """For each kind of line that was met between the rows, the first of them."""

    def rows(self) -> Iterator[Row]:
        """The rows of data."""
        layout, previous, empty_line = self._layout, None, None
        names = layout.header and layout.header.cells
        # Under a header, empty cells are a spreadsheet's blank row. But `""` alone is how a value is left empty.
        has_gaps = layout.header is None or layout.delimiter == NO_DELIMITER
        for row in read_rows(self._path, layout.delimiter, self._options.encoding, first_line=layout.first_line):
            if not row.cells and not (has_gaps and row.width):
                empty_line = empty_line or row.line
            elif row.cells == names and self._repeats_header(row, previous):
                self.passed_over.setdefault("repeats of the header", row.line)
            else:
                if empty_line:
                    self.passed_over.setdefault("empty rows", empty_line)
                previous = row
                yield row

    def _repeats_header(self, row: Row, previous: Row | None) -> bool:
        """Whether this row, which equals the header, is that again: it has a word where data has numbers."""
        header = self._layout.header
        assert header is not None
        inputs = {at for places in self._layout.positions.values() for at in places}
        others = [
            at for at, cell in enumerate(previous.cells if previous else ()) if at not in inputs and is_number(cell)
        ]
        if any(not is_number(row.cell(at)) for at in (*self._numeric, *others)):
            return True
        if self._options.header_line or len(row.cells) == 1:
            return False
        raise InputError(
            f"{str(self._path)!r} does not show whether line {row.line} is data or a repeat of the header",
            remedy=f"Delete it, or pass --header-line {header.line} to run it as data.",
        )

    def note_numbers(self, row: Row, marks: DecimalMarks) -> None:
        has_commas = self._layout.delimiter == ","
        if marks.may_learn_from("\n".join(row.cells)):
            has_quotes = '"' in row.text
            for cell in filter(marks.may_learn_from, map(row.cell, self._numeric)):
                is_quoted = has_quotes and ("," in cell or f'"{cell}"' in row.text)
                marks.note(row.line, cell, has_commas and not is_quoted)


@dataclass(frozen=True)
class _RowDecoder:
    """Turns one row's cells into the model's inputs."""

    layout: CsvLayout
    numeric: Sequence[int]
    decimal_mark: str
    most_cells: int
    """How many a row may have, with empty ones at its end."""

    def contents(self, row: Row) -> bytes:
        """The row's cells, and the decimal mark if it bears on them: rows added later may be the first to show it."""
        cells, mark = row.cells, ""
        for position in self.numeric:
            if position < len(cells) and ("." in cells[position] or "," in cells[position]):
                mark = self.decimal_mark
                break
        return "\0".join([f"{len(cells)} {row.width}{mark}", *cells]).encode("utf-8", "surrogatepass")

    def columns(self, reader: InputReader, rows: Sequence[Row]) -> dict[str, Array] | None:
        """The inputs of all rows at once, if every row is whole and plain. Otherwise each must be decoded alone."""
        width = self.layout.width
        if any(row.width != width or len(row.cells) != width for row in rows):
            return None
        table, inputs = list(zip(*(row.cells for row in rows), strict=True)), {}
        for name, like in self(reader, rows[0]).inputs.items():
            places = self.layout.positions[name]
            if like.shape[:1] != (1,) or like.size != len(places):
                return None
            cells = table[places[0]] if len(places) == 1 else [row.cells[at] for row in rows for at in places]
            whole = like.dtype.kind in "biu"
            values = cells if like.dtype == STRING else parse_column(cells, self.decimal_mark, whole=whole)
            if values is None:
                return None
            inputs[name] = cast_harmlessly(values, like.dtype, name).reshape(len(rows), *like.shape[1:])
        return inputs

    def __call__(self, reader: InputReader, row: Row) -> Sample:
        try:
            self._check_width(row)
            values = {
                name: [row.cell(at) if reader.specs[name].dtype == STRING else self._number(row, at) for at in places]
                for name, places in self.layout.positions.items()
            }
            return row_inputs(reader, values)
        except InputError as error:
            raise error.within(f"line {row.line}") from None

    def _check_width(self, row: Row) -> None:
        """With a cell too few or too many, nothing shows which of the others have slid into the wrong column."""
        width = self.layout.width
        # A stray delimiter at the end is harmless where the last column must hold a number.
        is_long = len(row.cells) > width or (row.width > self.most_cells and width - 1 not in self.numeric)
        if is_long or row.width < width:
            owner = "header" if self.layout.header else "table"
            advice = (
                f"put a cell that holds {self.layout.delimiter!r} in quotes" if is_long else "write its empty cells too"
            )
            raise InputError(f"it has {row.width} cells, but the {owner} has {width}: {advice}")

    def _number(self, row: Row, position: int) -> Any:
        cell = row.cell(position)
        column = self.layout.header.cell(position) if self.layout.header else f"column {position + 1}"
        if cell.startswith("["):
            return parse_json(cell, f"the list in {column!r}")
        number = parse_number(cell, self.decimal_mark)
        if number is None:
            raise InputError(f"{column!r} must be a number, but is {reprlib.repr(cell) if cell else 'empty'}")
        return number
