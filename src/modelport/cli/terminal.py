"""Printing. Results go to standard output, notes and progress to standard error, and a model's text stays inert."""

from __future__ import annotations

import json
import sys
import threading
import time
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Self

import click

from modelport.errors import printable

WIDEST_PADDED_CELL = 72
BAR_CELLS = 24
SECONDS_BETWEEN_DRAWS = 0.1


def say(text: str = "") -> None:
    """One line of a result."""
    click.echo(printable(text))


def note(text: str) -> None:
    """One line on standard error."""
    click.echo(printable(text), err=True)


def print_json(data: Any) -> None:
    click.echo(json.dumps(data, indent=2))


def print_table(
    rows: Iterable[Sequence[object]],
    *,
    header: Sequence[str] = (),
    right: Collection[int] = (),
    indent: int = 0,
    err: bool = False,
) -> None:
    """Rows in aligned columns. Whole numbers get thousands separators; `right` lists the right-aligned columns."""
    table = [[_cell(value) for value in row] for row in ([header, *rows] if header else rows)]
    widths = [min(max(map(_width, column)), WIDEST_PADDED_CELL) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [gaps[index] + cell if index in right else cell + gaps[index] for index, cell in enumerate(row)]
        lines.append((" " * indent + "  ".join(cells)).rstrip())
    if header:
        lines[0] = click.style(lines[0], bold=True)
    if lines:
        click.echo("\n".join(lines), err=err)


def _cell(value: object) -> str:
    return f"{value:,}" if type(value) is int else printable(str(value))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def byte_size(count: float) -> str:
    """`812 B`, `3.4 MB`."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.95 or unit == "GB":
            break
        count /= 1000
    return f"{count:,.0f} B" if unit == "B" else f"{count:,.1f} {unit}"


class ProgressBar:
    """One line on standard error that redraws itself, and is wiped at the end. Silent unless that is a terminal.

    Call it with the fraction done, from any thread: it fits `progress=`.
    """

    def __init__(self, label: str) -> None:
        self._label = printable(label)
        self._visible = sys.stderr.isatty()
        self._drawn_width = 0
        self._drawn_at = -SECONDS_BETWEEN_DRAWS
        self._lock = threading.Lock()

    def __call__(self, fraction: float | None, detail: str = "") -> None:
        """`fraction` is None where the total is unknown."""
        if fraction is not None and fraction >= 1:
            self.clear()
        elif self._visible and time.monotonic() - self._drawn_at >= SECONDS_BETWEEN_DRAWS:
            bar = "" if fraction is None else f" [{'#' * int(fraction * BAR_CELLS):-<{BAR_CELLS}}] {fraction:4.0%}"
            self._draw(f"{self._label}{bar} {detail}")
            self._drawn_at = time.monotonic()

    def clear(self) -> None:
        if self._drawn_width:
            self._draw("")

    def _draw(self, line: str) -> None:
        with self._lock:
            click.echo(f"\r{line:<{self._drawn_width}}\r{line}", err=True, nl=False)
            self._drawn_width = len(line)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()


def download_progress() -> ProgressBar:
    """A bar for `progress=` that is wiped when the command ends, however it ends."""
    return click.get_current_context().with_resource(ProgressBar("Downloading"))
