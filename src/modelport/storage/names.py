"""File names and URLs. `inside` is the one place that decides whether a path found in a model stays in it."""

from __future__ import annotations

import posixpath
import re
from typing import NamedTuple

from modelport.errors import FormatError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_DRIVE = re.compile(r"[A-Za-z]:")
_BROKEN_LOGIN = re.compile(r"(?<=://)[^/?#:\[]*:(?!\d*(?:[/?#]|$))(?:.*@|[^/?#]*)")
"""A colon before anything but a port: the password has a character that ends the host's part of a URL."""


class KnownNames(NamedTuple):
    """What the formats call their files. The fields are those of `Format`, which storage does not know."""

    main_files: tuple[str, ...] = ()
    file_suffixes: tuple[str, ...] = ()
    archive_suffixes: tuple[str, ...] = ()
    prefix_suffixes: tuple[str, ...] = ()
    inner_folders: tuple[str, ...] = ()


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def is_http(text: str) -> bool:
    return text[:8].lower().startswith(("http://", "https://"))


def without_secrets(url: str) -> str:
    """`url` for a message: no user, password, query or fragment, which is where tokens travel."""
    url = re.sub(r"(?<=://)[^/?#]*@", "", url)
    return _BROKEN_LOGIN.sub("", url, count=1).partition("?")[0].partition("#")[0]


def without_tokens(text: str) -> str:
    """Someone else's message, without the parts of URLs that hold tokens."""
    return re.sub(r"\?\S+|(?<=://)[^/\s]*@", "", text)


def inside(name: str) -> str:
    """`name` in its plain spelling, with `/` between its parts. Refuses one that leads out of the model."""
    if is_http(name):
        raise FormatError(
            f"the model names the URL {without_secrets(name)!r}, but only a model opened over HTTP may start "
            "a download",
            remedy="To allow it, give the URL of the folder as weights=, or your own function as fetch=.",
        )
    plain = posixpath.normpath(name.replace("\\", "/"))
    if is_url(name) or _DRIVE.match(plain) or plain.partition("/")[0] in ("", "..") or "\0" in plain:
        raise FormatError(
            f"the path {without_secrets(name)!r} leads outside the model",
            remedy="Move the file into the model's own folder, and correct the path.",
        )
    return plain


def children(names: list[str], folder: str) -> list[str]:
    """Those of `names` that lie directly in `folder`, sorted."""
    parent = inside(folder) if folder else "."
    return sorted(name for name in names if (posixpath.dirname(name) or ".") == parent)
