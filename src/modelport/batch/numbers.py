"""Numbers as spreadsheets write them, with either decimal mark and with grouped digits."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from modelport.errors import InputError
from modelport.graph.dtypes import Array

MARKS = {"point": ".", "comma": ","}
_WORDS: dict[str, float] = {
    "true": 1,
    "false": 0,
    **{word: float(word) for word in ("nan", "inf", "-inf", "infinity", "-infinity")},
}
_SPACES = " '\u00a0\u202f\u2009\u2019"
LONGEST_NUMBER = 400


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<group>[{other}{_SPACES}])\d{{3}}(?:(?P=group)\d{{3}})*"
    return re.compile(rf"[+-]?(?=[{mark}]?\d)(?:\d*|{grouped})(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?", re.ASCII)


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = {".": re.compile(r"[-+0-9eE.\n]*"), ",": re.compile(r"[-+0-9eE,\n]*"), "": re.compile(r"[-+0-9\n]*")}
_NEWS = {".": re.compile(r",|\.\d{3}\."), ",": re.compile(r"\.|,\d{3},")}


def parse_number(cell: str, mark: str) -> float | None:
    """The cell's value where `mark` is the decimal mark, or None. Whole numbers stay exact."""
    text = cell.replace("\u2212", "-")
    match = _PATTERNS[mark].fullmatch(text) if len(text) <= LONGEST_NUMBER else None
    if match is None:
        return _WORDS.get(text.lower())
    digits = (text.replace(match["group"], "") if match["group"] else text).replace(mark, ".")
    return int(digits) if digits.lstrip("+-").isdigit() else float(digits)


def is_number(cell: str) -> bool:
    return any(parse_number(cell, mark) is not None for mark in MARKS.values())


def parse_column(cells: Sequence[str], mark: str, *, whole: bool) -> Array | None:
    """What `parse_number` gives for each cell, if all are plain digits with a sign, a `mark` or an exponent."""
    text = "\n".join(cells)
    if not _PLAIN["" if whole else mark].fullmatch(text) or max(map(len, cells)) > LONGEST_NUMBER or "-0" in cells:
        return None
    try:
        numbers = np.array(cells if mark == "." else text.replace(mark, ".").split("\n"), np.int64 if whole else float)
    except (ValueError, OverflowError):
        return None
    return numbers if len(numbers) == len(cells) else None


class DecimalMarks:
    """Collects what the numbers of a file show of its decimal mark."""

    def __init__(self) -> None:
        self._proofs: dict[str, str] = {}
        self._doubtful: str | None = None

    def may_learn_from(self, text: str) -> bool:
        """Once one mark is proven, only the other's character, or a repeat of its own in a number, can disprove it."""
        if len(self._proofs) == 1:
            return _NEWS[next(iter(self._proofs))].search(text) is not None
        return not self._proofs and ("." in text or "," in text)

    def note(self, line: int, cell: str, is_between_commas: bool) -> None:
        """Unquoted between commas, 1.250 is what any program writes for a fraction, and no decimal comma can stand."""
        readings = [mark for mark in MARKS.values() if parse_number(cell, mark) is not None]
        if len(readings) == 1:
            self._proofs.setdefault(readings[0], f"{cell!r} on line {line}")
        elif readings and not is_between_commas:
            self._doubtful = self._doubtful or f"{cell!r} on line {line}"

    def choose(self, file: str) -> str:
        """The mark. Where the cells leave doubt, an InputError asks for it."""
        proofs, remedy = self._proofs, "Pass --decimal point or --decimal comma."
        if len(proofs) > 1:
            raise InputError(f"{file} uses both decimal marks, in {' and '.join(proofs.values())}", remedy=remedy)
        if self._doubtful and not proofs:
            cause = f"{file} has {self._doubtful}, which could be a fraction or a number of thousands"
            raise InputError(cause, remedy=remedy)
        return next(iter(proofs), ".")
