"""What a way of fetching files must do, and the record of one transfer."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from modelport import forking
from modelport.errors import FetchError
from modelport.limits import Limits


class AbsentError(FetchError):
    """The other side answered, but not with the file. Asking again would not help."""


class RefusedError(AbsentError):
    """The file is withheld, which does not say whether it exists."""


class ChangedError(FetchError):
    """The model was redeployed between two reads."""

    @classmethod
    def of(cls, place: str) -> ChangedError:
        return cls.at(place, "changed on the server while the model was being read", "Load the model again.")


class Stamp(NamedTuple):
    """What is known of a file without fetching it."""

    size: int | None = None
    version: str | None = None
    """A validator: it differs whenever the bytes do, and may differ when they do not."""


class DownloadBudget:
    """Counts all that is downloaded for one model."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._spent = 0
        self._lock = forking.Lock()

    def foresee(self, amount: int, place: str) -> None:
        self.limits.enforce("download_bytes", self._spent + amount, f"the bytes downloaded, with {place}")

    def spend(self, amount: int, place: str) -> None:
        with self._lock:
            self.foresee(amount, place)
            self._spent += amount


@dataclass(kw_only=True)
class Transfer:
    """Bytes `start` to `stop` of a file on their way into `out`, which may hold the first of them already."""

    place: str
    out: IO[bytes]
    budget: DownloadBudget
    start: int = 0
    stop: int | None = None
    size: int | None = None
    """Of the whole file, once known."""
    limit: str = "download_bytes"
    """The limit on this one file."""
    advance: Callable[[float], None] | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)
    version: str | None = None
    """The validator of the bytes in `out`. Without one, nothing may be joined to them."""
    compressed: bool = False
    """Whether the request allowed compression, which can change the validator."""
    on_version: Callable[[str | None], object] | None = None
    """Told the validator while `out` is empty, by one who keeps the bytes for another process."""
    interrupted: bool = False

    @property
    def position(self) -> int:
        return self.start + self.out.tell()

    @property
    def end(self) -> int | None:
        return min((bound for bound in (self.stop, self.size) if bound is not None), default=None)

    def expect(self, size: int | None) -> None:
        """Note the file's size, and refuse now what would be refused later."""
        self.size = size
        if self.end is not None:
            self.budget.limits.enforce(self.limit, self.end - self.start, f"the size of {self.place}")
            self.budget.foresee(self.end - self.position, self.place)

    def rewind(self) -> None:
        """Drop what has arrived."""
        self.out.seek(0)
        self.out.truncate()

    def restart_whole(self, size: int | None) -> None:
        """The whole file is coming, whatever was asked for."""
        self.rewind()
        self.start, self.stop = 0, None
        self.expect(size)

    def admit(self, version: str | None) -> bool:
        """Give whether bytes with this validator may be added, and note it if they are the first."""
        if self.out.tell():
            return version is not None and version == self.version
        self.version = version
        if self.on_version:
            self.on_version(version)
        return True

    def add(self, chunk: bytes) -> None:
        self.pause(0)
        self.budget.spend(len(chunk), self.place)
        self.budget.limits.enforce(self.limit, self.out.tell() + len(chunk), f"the size of {self.place}, so far")
        from modelport.storage.spool import write

        write(self.out, chunk)
        if self.advance and self.end and self.end > self.start:
            self.advance(self.out.tell() / (self.end - self.start))

    def pause(self, seconds: float) -> None:
        if self.cancelled.wait(seconds):
            raise FetchError.at(self.place, "was not fetched, because its download was cancelled")


class Transport(ABC):
    """Reaches the files under one remote folder. Both `stamp` and `fill` raise AbsentError for a missing one."""

    @abstractmethod
    def describe(self, name: str) -> str: ...

    @abstractmethod
    def stamp(self, name: str) -> Stamp: ...

    @abstractmethod
    def fill(self, name: str, transfer: Transfer) -> None:
        """Complete `transfer`, or turn it into one of the whole file and complete that."""

    def version(self, name: str, compressed: bool) -> str | None:
        """The file's validator now, as a transfer would get it."""
        return self.stamp(name).version

    def entries(self, folder: str) -> tuple[Sequence[str], Sequence[str]] | None:
        """The files and the folders in `folder`, or None where there is no listing."""
        return None
