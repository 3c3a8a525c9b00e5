"""The files that a user names as inputs and outputs, as opposed to a model's own, which `storage` reads."""

from __future__ import annotations

import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from modelport.errors import InputError
from modelport.storage.names import without_secrets


def as_path(place: str | os.PathLike[str]) -> Path:
    """`place` as a path. A URL is refused, since messages repeat a path whole, and a URL may hold a password."""
    if "://" in (name := os.fspath(place)) and not os.path.lexists(name):
        raise InputError(
            f"{without_secrets(name)!r} is a URL, but only a model can be fetched",
            remedy="Give the path of a file on this machine.",
        )
    return Path(name)


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """Open a file, by default UTF-8, to be read without its byte order mark and with plain line ends."""
    is_utf8 = encoding is None or codecs.lookup(encoding).name == "utf-8"
    try:
        with path.open(encoding="utf-8-sig" if is_utf8 else encoding) as file:
            yield file
    except UnicodeError:
        remedy = 'Save it as UTF-8 ("CSV UTF-8" in Excel), or for a table give --encoding, such as cp1252.'
        raise InputError(f"{str(path)!r} is not {'UTF-8' if is_utf8 else encoding} text", remedy=remedy) from None


def read_text(path: Path) -> str:
    with open_text(path) as file:
        text = file.read()
    if "\0" in text:  # UTF-16 without a byte order mark often passes for UTF-8, with a NUL after each letter.
        raise InputError(f"{str(path)!r} is not UTF-8 text, since it holds NUL", remedy="Save it as UTF-8.")
    return text
