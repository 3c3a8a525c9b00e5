"""The file that rows are added to. It is its own record of progress, so there is no other to fall out of step."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from modelport.batch.items import Item
from modelport.batch.job import Job, Tally
from modelport.batch.runner import ROUNDING
from modelport.errors import InputError

_FRACTION = re.compile(rb"(-?\d+(?:\.\d+(?:e[+-]\d+)?|e[+-]\d+))")


@contextmanager
def open_results(path: Path, *, may_exist: bool) -> Iterator[BinaryIO]:
    """The file, locked and still unchanged."""
    if not may_exist and path.exists():
        raise InputError(f"{str(path)!r} already exists: continue it with --resume, or replace it with --overwrite")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another run is still writing {str(path)!r}") from None
        try:
            yield file
        finally:
            if not may_exist and not path.stat().st_size:
                path.unlink()


def skip_finished(file: BinaryIO, job: Job, items: Iterator[Item]) -> Tally:
    """Consume the items whose rows are in the file, and cut off a row that was left half written."""

    def refusal(reason: str) -> InputError:
        return InputError(f"{file.name!r} cannot be resumed: {reason}. It is unchanged; --overwrite starts afresh")

    file.seek(0)
    header = job.rows.header
    if not header.startswith(file.read(len(header))):
        raise refusal("its header is not the one that this run writes")
    tally, end, last_good = Tally(), len(header), None
    for row in job.rows.whole_rows(file):
        item = next(items, None)
        if item is None:
            raise refusal(f"it has more rows than the {tally.rows:,} inputs")
        if not row.startswith(job.rows.start_of(item.key)):
            raise refusal(f"row {tally.rows + 1:,} is not for {item.key[0]!r}, so the inputs are not the same")
        try:
            error = job.rows.error_in(row)
        except ValueError:
            raise refusal(f"row {tally.rows + 1:,} is damaged") from None
        tally.count(error)
        end += len(row)
        last_good = last_good if error else (item, row)
    if last_good and not _is_reproduced(job, *last_good):
        key = last_good[0].key[0]
        raise refusal(f"{key!r} now gets another result, so the model, the options or that input have changed")
    file.seek(0)
    if not tally.rows and not header and file.read(1) not in b"{":
        raise refusal("it does not hold results")
    file.truncate(end if tally.rows else 0)
    tally.resumed = tally.rows
    return tally


def _is_reproduced(job: Job, item: Item, row: bytes) -> bool:
    """Running the last input again shows a change of any kind, where a record of the options would miss some."""
    again = job([item])[0]
    # A model with random ops does not even agree with itself, and proves nothing.
    return _same_but_for_rounding(row, again) or not _same_but_for_rounding(again, job([item])[0])


def _same_but_for_rounding(first: bytes, second: bytes) -> bool:
    ours, theirs = _FRACTION.split(first), _FRACTION.split(second)
    if ours[::2] != theirs[::2]:
        return False
    values, others = (np.array([float(number) for number in parts[1::2]]) for parts in (ours, theirs))
    return np.allclose(values, others, rtol=0, atol=ROUNDING * np.abs(values).max(initial=0))
