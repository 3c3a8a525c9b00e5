"""The rows of a CSV file, split at a given delimiter."""

from __future__ import annotations

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from modelport.data.paths import open_text
from modelport.errors import InputError

NO_DELIMITER = "\x1f"
"""The delimiter of a table of one column, whose cells may hold commas without quotes."""
LONGEST_CELL = 2**24


class Row(NamedTuple):
    """One row of a CSV file. A quoted cell can make it span several lines."""

    line: int
    """The line that it starts on."""
    cells: list[str]
    """Its cells, without spaces around them, and without the empty ones at the end."""
    width: int
    """How many cells were written, empty ones included. A blank line has none."""
    text: str

    def cell(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""


def read_rows(
    path: Path, delimiter: str, encoding: str | None, *, first_line: int = 1, strict: bool = True
) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    taken: list[str] = []

    def lines() -> Iterator[str]:
        with open_text(path, encoding) as file:
            for number, text in enumerate(file, 1):
                if number >= first_line:
                    # Files that were joined end to end have a byte order mark at each join.
                    taken.append(text if taken else text.removeprefix("\ufeff"))
                    yield taken[-1]

    line = first_line
    try:
        for raw in csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=strict):
            cells, text = list(map(str.strip, raw)), "".join(taken)
            while cells and not cells[-1]:
                cells.pop()
            yield Row(line, cells, len(raw) if len(raw) > 1 or text.strip() else 0, text)
            line += len(taken)
            taken.clear()
    except csv.Error as error:
        raise InputError(f"{str(path)!r}, line {line}: a quoted cell is not closed properly ({error})") from None
