"""One version of a local file: reading it gives the bytes that it had when it was first seen, or an error.

Files are read and never mapped, since a change to a mapped file alters arrays, and a cut kills the process.
"""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from modelport.errors import FormatError
from modelport.limits import MIB
from modelport.storage import descriptors
from modelport.storage.descriptors import Descriptor

_PROBES, _PROBE_BYTES = 8, 256


class FileVersion:
    """The file is opened anew for each read, until it is copied or kept open. Then it outlives its name."""

    def __init__(self, path: str, shown: str) -> None:
        self.path, self._shown = path, shown
        self._status = Descriptor(path).status()
        self.size = self._status.st_size
        self._kept: memoryview | Descriptor | None = None
        self._probes = b""
        self._in_use: weakref.WeakValueDictionary[range, NDArray[np.uint8]] = weakref.WeakValueDictionary()

    @property
    def is_kept(self) -> bool:
        return self._kept is not None

    def read(self, start: int = 0, stop: int | None = None) -> memoryview:
        """Read-only bytes. Those of a range that is still in use are shared, and not read again."""
        kept = self._kept
        if isinstance(kept, memoryview):
            return kept[start:stop]
        span = range(self.size)[start:stop]
        data = self._in_use.get(span)
        if data is None:
            data = np.empty(len(span), np.uint8)
            with self._reporting():
                file = kept or Descriptor(self.path)
                # A write moves the file's times before its bytes, so looking afterwards misses none.
                if not (file.fill(data.data, span.start) and self._is_unchanged(file)):
                    raise self._changed()
            data.flags.writeable = False
            self._in_use[span] = data
        return data.data

    def require_in_place(self) -> None:
        """Raise unless the file's name still leads to this version."""
        with self._reporting():
            if not self._is_unchanged(Descriptor(self.path)):
                raise self._changed()

    def keep_copy(self, data: memoryview) -> None:
        self._kept = data
        _open_files.pop(self, None)

    def keep_open(self) -> None:
        with self._reporting():
            file = Descriptor(self.path)
            probes = self._probe(file)
            if not self._is_unchanged(file):
                raise self._changed()
        self._kept, self._probes = file, probes
        descriptors.holders.add(file)
        _open_files[self] = None

    def close(self) -> None:
        self._kept = None
        _open_files.pop(self, None)

    def _is_unchanged(self, file: Descriptor) -> bool:
        then, now = self._status, file.status()
        if not os.path.samestat(now, then) or (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
            return False
        if now.st_ctime_ns == then.st_ctime_ns:
            # On Windows, ctime may be when the file was made.
            return sys.platform != "win32" or not self._probes or self._probe(file) == self._probes
        # Only ctime shows a write whose mtime was put back, as by `cp -p`. Removing or linking the file moves it too,
        # and must do no harm. The probes are for a file that was both written and removed.
        if now.st_nlink == then.st_nlink or self._probe(file) != self._probes:
            return False
        self._status = now
        return True

    def _probe(self, file: Descriptor) -> bytes:
        """A few bytes from all over the file."""
        probes = np.zeros((_PROBES, _PROBE_BYTES), np.uint8)
        for index, probe in enumerate(probes):
            file.fill(probe.data, max(self.size - _PROBE_BYTES, 0) * index // (_PROBES - 1))
        return probes.tobytes()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError):
            raise self._changed() from None
        except OSError as error:
            raise FormatError.at(
                self._shown, f"cannot be read: {error.strerror}", "Check the file and its disk."
            ) from None

    def _changed(self) -> FormatError:
        return FormatError.at(self._shown, "was changed after the model was opened", "Load the model again.")


_open_files: weakref.WeakKeyDictionary[FileVersion, None] = weakref.WeakKeyDictionary()


def copy_to_scratch(files: Sequence[FileVersion]) -> None:
    """Keep these files in one nameless scratch file, which takes one descriptor and no memory until it is read."""
    from modelport.storage.spool import Spool, write

    with Spool() as spool:
        for file in files:
            for start in range(0, file.size, MIB):
                write(spool, file.read(start, start + MIB))
        data = spool.view()
    for file in files:
        file.keep_copy(data[: file.size])
        data = data[file.size :]


def open_under(path: Path) -> list[FileVersion]:
    """The files at or below `path` that this process's models keep open. Windows cannot rename or remove those."""
    files = [reference() for reference in _open_files.keyrefs()]  # Safe while another thread adds one.
    return [file for file in files if file and Path(file.path).is_relative_to(path)]
