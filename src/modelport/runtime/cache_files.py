"""The cache's folder and files. Each file starts with a SHA-256 of its key and of all that follows.

A cache that is damaged, or cannot be read or written, only costs time.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from modelport.graph.dtypes import Array

MOST_BYTES = 1 << 30
LARGEST_FILE_BYTES = MOST_BYTES // 4
CHECKSUM_BYTES = 32
PROGRAM, _NOTE = ".program", ".note"
_BLOCK_BYTES = 4096
"""What the smallest file takes of a disk."""
_FRONTS = {"__pycache__", "batch", "cli", "serving", "tasks"}
"""The folders whose code has no say in what a compiled program holds."""
_room: dict[Path, int] = {}
"""How many more bytes this process may store in a folder before it scans that again."""


def folder() -> Path | None:
    chosen = os.environ.get("MODELPORT_CACHE")
    if chosen is not None:
        return None if chosen.lower() in ("", "0", "off") else Path(chosen)
    try:
        home = platformdirs.user_cache_path("modelport", appauthor=False, opinion=False)
    except RuntimeError:  # The user has no home folder.
        return None
    return home if home.is_absolute() else None


def key_of(*parts: object) -> str:
    """For plain values, whose `repr` says all about them."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _code_digest() -> str | None:
    """Of the code that reads and compiles, by its contents. None where that cannot be read, as in a zip."""
    digest = hashlib.sha256()
    try:
        digest.update(Path(__file__).read_bytes())
        for home, folders, names in os.walk(Path(__file__).parents[1]):
            folders[:] = sorted(set(folders) - _FRONTS)
            for name in sorted(name for name in names if name.endswith((".py", ".pyc", ".json"))):
                with open(os.path.join(home, name), "rb", buffering=0) as file:
                    digest.update(os.fsencode(name) + file.readall())
    except OSError:
        return None
    return digest.hexdigest()


code_digest = cache(_code_digest)
"""As it was at its first use."""


def _checksum(key: str, pieces: Iterable[bytes | memoryview]) -> bytes:
    """It covers the key too, so that another program's entry does not pass under this one's name."""
    digest = hashlib.sha256(key.encode())
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


def load(key: str, suffix: str) -> Array | None:
    """The whole file, or None if it is absent or damaged. It is then made again."""
    if (home := folder()) is None:
        return None
    path = home / f"{key}{suffix}"
    try:
        if not path.is_file() or path.stat().st_size > MOST_BYTES:
            return None
        data = np.fromfile(path, np.uint8)
    except OSError:
        return None
    if data[:CHECKSUM_BYTES].tobytes() != _checksum(key, [data[CHECKSUM_BYTES:].data]):
        return None
    with suppress(OSError):
        os.utime(path)
    return data


def store(key: str, suffix: str, pieces: Sequence[bytes | memoryview]) -> None:
    import tempfile

    if (home := folder()) is None or (size := max(sum(map(len, pieces)), _BLOCK_BYTES)) > LARGEST_FILE_BYTES:
        return
    # Modules are imported late, so after an upgrade under a running process, no one version made this.
    if (code := _code_digest()) is None or code != code_digest():
        return
    with suppress(OSError):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A scan leaves room for a little more, so that a process which stores many small programs seldom needs one.
        _room[home] = _room.get(home, 0) - size
        if _room[home] < 0:
            _room[home] = MOST_BYTES // 64
            _evict(home, MOST_BYTES - size - _room[home])
        handle, scratch = tempfile.mkstemp(".part", key, home)
        try:
            with os.fdopen(handle, "wb") as file:
                file.writelines([_checksum(key, pieces), *pieces])
            os.replace(scratch, home / f"{key}{suffix}")
        finally:
            Path(scratch).unlink(missing_ok=True)


def load_note(key: str) -> Any:
    data = load(key, _NOTE)
    return None if data is None else json.loads(data[CHECKSUM_BYTES:].tobytes())


def store_note(key: str, note: Any) -> None:
    text = json.dumps(note)
    if load_note(key) != json.loads(text):
        store(key, _NOTE, [text.encode()])


def _evict(home: Path, room: int) -> None:
    """Remove what was used longest ago. The folder may be the user's, so only our names count."""
    found = []
    for suffix in (PROGRAM, _NOTE, "*.part"):
        for path in home.glob("[0-9a-f]" * 64 + suffix):
            with suppress(OSError):  # Another process may be evicting too.
                found.append((path.stat(), path))
    for status, path in sorted(found, key=lambda pair: pair[0].st_mtime, reverse=True):
        room -= max(status.st_size, _BLOCK_BYTES)
        if room < 0:
            path.unlink(missing_ok=True)
