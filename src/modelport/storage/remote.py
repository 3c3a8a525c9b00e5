"""A store over a transport: fetches in parallel, only what is asked for, and each byte once."""

from __future__ import annotations

import threading
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from typing import IO

from modelport.limits import Limits
from modelport.storage.names import inside
from modelport.storage.progress import Progress
from modelport.storage.spool import Spool
from modelport.storage.store import Span, Store
from modelport.storage.transport import AbsentError, Budget, Stamp, Transfer, Transport

MOST_PARALLEL = 12
_BRIDGED_GAP = 16 * 1024
"""Ranges that lie closer than this are cheaper as one request."""

Job = Callable[[threading.Event], object]


@dataclass
class _File:
    """What has arrived of one file. Both `starts` and the ends of the pieces rise."""

    size: int | None = None
    absent: AbsentError | None = None
    starts: list[int] = field(default_factory=list)
    pieces: list[memoryview] = field(default_factory=list)
    fetching: threading.RLock = field(default_factory=threading.RLock)

    def find(self, start: int, stop: int | None) -> memoryview | None:
        if self.size is not None:
            stop = self.size if stop is None else min(stop, self.size)
        if stop is None:
            return None
        if stop <= start:
            return memoryview(b"")
        index = bisect_right(self.starts, start) - 1
        if index < 0 or self.starts[index] + len(self.pieces[index]) < stop:
            return None
        return self.pieces[index][start - self.starts[index] : stop - self.starts[index]]

    def keep(self, start: int, piece: memoryview) -> None:
        if self.find(start, start + len(piece)) is None:
            first = last = bisect_right(self.starts, start - 1)
            while last < len(self.starts) and self.starts[last] + len(self.pieces[last]) <= start + len(piece):
                last += 1
            self.starts[first:last], self.pieces[first:last] = [start], [piece]


class RemoteStore(Store):
    remote = True

    def __init__(self, transport: Transport, budget: Budget, progress: Progress) -> None:
        self._transport = transport
        self._budget = budget
        self._progress = progress
        self._files: dict[str, _File] = {}

    def describe(self, name: str) -> str:
        return self._transport.describe(name)

    def exists(self, name: str) -> bool:
        try:
            self.size(name)
        except AbsentError:
            return False
        return True

    def size(self, name: str) -> int:
        file = self._file(name)
        with file.fetching:
            if file.size is None and not _is_document(name):
                file.size = self.stamp(name).size
            return len(self.read(name)) if file.size is None else file.size

    def sizes(self, names: Sequence[str]) -> list[int]:
        unknown = [name for name in dict.fromkeys(names) if self._file(name).size is None]
        in_parallel([partial(lambda name, _: self.size(name), name) for name in unknown])
        return [self.size(name) for name in names]

    def stamp(self, name: str) -> Stamp:
        file = self._file(name)
        if file.absent:
            raise file.absent
        try:
            return self._transport.stamp(name)
        except AbsentError as error:
            file.absent = error
            raise

    def read(self, name: str, start: int = 0, stop: int | None = None) -> memoryview:
        return self._bring(Span(name, start, stop), "json_bytes" if _is_document(name) else "download_bytes")

    def read_within(self, name: str, limits: Limits, limit: str) -> memoryview:
        data = self._bring(Span(name), limit)
        limits.enforce(limit, len(data), f"the size of {self.describe(name)}")
        return data

    def names(self, folder: str = "") -> Sequence[str] | None:
        entries = self._transport.entries(folder)
        return None if entries is None else [inside(f"{folder or '.'}/{name}") for name in entries[0]]

    def folders(self) -> Sequence[str]:
        entries = self._transport.entries("")
        return entries[1] if entries else ()

    def prefetch(self, spans: Iterable[Span]) -> None:
        wanted = _merged(span for span in spans if self._cached(span) is None)
        if not wanted:
            return
        lengths = [self._length(span) for span in wanted]
        self._budget.foresee(sum(length or 0 for length in lengths), self.describe(wanted[0].name))
        advances = self._progress.split(lengths)
        jobs = [
            partial(self._bring, span, "download_bytes", advance)
            for span, advance in zip(wanted, advances, strict=True)
        ]
        in_parallel(jobs)

    def download(
        self, name: str, out: IO[bytes], size: int | None, advance: Callable[[float], None], cancelled: threading.Event
    ) -> None:
        """Complete the copy of the file in `out`, without keeping it here."""
        transfer = Transfer(
            place=self.describe(name), out=out, budget=self._budget, size=size, advance=advance, cancelled=cancelled
        )
        self._transport.fill(name, transfer)
        advance(1.0)

    def held(self, name: str) -> memoryview | None:
        """The whole file, if it has arrived already."""
        return self._cached(Span(name))

    def _file(self, name: str) -> _File:
        return self._files.get(name) or self._files.setdefault(name, _File())

    def _cached(self, span: Span) -> memoryview | None:
        file = self._file(span.name)
        with file.fetching:
            return file.find(span.start, span.stop)

    def _length(self, span: Span) -> int | None:
        stop = self._file(span.name).size if span.stop is None else span.stop
        return None if stop is None else stop - span.start

    def _bring(
        self,
        span: Span,
        limit: str,
        advance: Callable[[float], None] | None = None,
        cancelled: threading.Event | None = None,
    ) -> memoryview:
        name, start, stop = span
        file = self._file(name)
        # One request at a time for each file: a server that ignores Range answers every one with all of it.
        with file.fetching:
            if file.absent:
                raise file.absent
            if file.find(start, stop) is None:
                whole = _is_document(name) or (start == 0 and file.size is not None and (stop or 0) >= file.size)
                with Spool() as spool:
                    transfer = Transfer(
                        place=self.describe(name),
                        out=spool,
                        budget=self._budget,
                        start=0 if whole else start,
                        stop=None if whole else stop,
                        size=file.size,
                        limit=limit,
                        advance=advance,
                        cancelled=cancelled or threading.Event(),
                    )
                    try:
                        self._transport.fill(name, transfer)
                    except AbsentError as error:
                        file.absent = error
                        raise
                    file.size = transfer.position if transfer.size is None else transfer.size
                    file.keep(transfer.start, spool.view())
            found = file.find(start, stop)
        assert found is not None
        if advance:
            advance(1.0)
        return found


def in_parallel(jobs: Sequence[Job]) -> None:
    """Run the jobs, a bounded number at once. Each gets an event that is set when one fails, or on Ctrl-C."""
    cancelled = threading.Event()
    pool = ThreadPoolExecutor(MOST_PARALLEL, "modelport-fetch")
    try:
        futures = [pool.submit(job, cancelled) for job in jobs]
        finished, _ = wait(futures, return_when=FIRST_EXCEPTION)
    except BaseException:
        cancelled.set()
        pool.shutdown(wait=False, cancel_futures=True)
        raise
    cancelled.set()
    pool.shutdown(cancel_futures=True)
    for future in futures:
        if future in finished:
            future.result()


def _is_document(name: str) -> bool:
    """Whoever asks about a JSON file is about to read all of it, so one request serves for everything."""
    return name.lower().endswith(".json")


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: span[:2]):
        last = merged[-1] if merged else None
        if last and last.name == span.name and (last.stop is None or span.start <= last.stop + _BRIDGED_GAP):
            merged[-1] = last._replace(
                stop=None if last.stop is None or span.stop is None else max(last.stop, span.stop)
            )
        else:
            merged.append(span)
    return merged
