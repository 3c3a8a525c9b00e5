"""Listings of a model's files, which tell whether any of them has changed without reading one."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias
from urllib.request import url2pathname

from modelport.storage.names import is_url

Listing: TypeAlias = frozenset[tuple[str, Hashable]]
"""The path of each file, and what changes with its contents."""


def local_path(source: str) -> Path | None:
    """The folder or file that `source` names, or the archive that it leads into. None for a remote place."""
    if source.startswith("file://"):
        source = url2pathname(source.removeprefix("file://").removeprefix("localhost"))
    elif is_url(source.strip()):
        return None
    path = Path(os.path.expanduser(source))
    return next((part for part in path.parents if os.path.isfile(part)), path)


def version_number(name: str) -> int | None:
    return int(name) if name.isascii() and name.isdigit() and int(name) < 2**63 else None


def numbered_folders(base: Path) -> dict[int, Path]:
    """The version folders in `base`, newest first. There are none if it cannot be listed just now."""
    found = [(n, path) for path in _entries(base) if (n := version_number(path.name)) is not None]
    return {number: path for number, path in sorted(found, reverse=True) if os.path.isdir(path)}


def neighbours(files: Iterable[Path]) -> list[Path]:
    """The files that are in one folder with any of these."""
    return [path for folder in {file.parent for file in files} for path in _entries(folder) if os.path.isfile(path)]


def list_files(places: Iterable[Path]) -> Listing:
    """These files, and those at any depth in these folders.

    The server's own log is left out, or each reload that it told of would cause the next.
    """
    logs, files = [], set()
    for descriptor in (1, 2):
        with suppress(OSError):
            logs.append(os.fstat(descriptor))
    for path in (path for place in places for path in _files_at(place)):
        with suppress(OSError, ValueError):
            status = os.stat(path)
            if not (status.st_ino and any(os.path.samestat(status, log) for log in logs)):
                # A copy can keep the time of modification, but not that of change.
                files.add((path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)))
    return frozenset(files)


def _files_at(place: Path) -> Iterator[str]:
    if not os.path.isdir(place):
        yield str(place)
        return
    for parent, _, names in os.walk(place):
        yield from (os.path.join(parent, name) for name in names)


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except (OSError, ValueError):
        return []
