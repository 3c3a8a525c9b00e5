"""Base paths: where a model's versions are, and whether their files have changed, wherever they are stored."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from html import unescape
from pathlib import Path
from urllib.parse import urljoin

import httpx

from modelport.errors import FetchError, ModelportError
from modelport.formats.table import known_names
from modelport.limits import MIB
from modelport.serving.watching import Listing, list_files, local_path, numbered_folders, version_number
from modelport.storage import open_source
from modelport.storage.names import ARCHIVE_SUFFIXES, is_http, without_secrets
from modelport.storage.remote.addresses import Address
from modelport.storage.remote.delegated import FsspecTransport
from modelport.storage.remote.network import PrivateAddressError
from modelport.storage.remote.pages import read_page_address
from modelport.storage.remote.session import HttpSession

_MOST_INDEX_BYTES = 4 * MIB


class Base:
    """A place of which nothing can be learnt but by loading it."""

    path: Path | None = None
    """The folder or file, if it is on this machine."""

    def __init__(self, source: str) -> None:
        self.source = source

    def versions(self, named: Collection[int] | None) -> dict[int, str]:
        """What `load` takes for each numbered folder, newest first. `named` are those that a policy asks for."""
        return {}

    def files(self, place: str) -> Listing:
        return frozenset()

    def is_empty(self) -> bool:
        """Whether it is known to hold nothing yet."""
        return False

    def _numbered(self, names: Iterable[str]) -> dict[int, str]:
        path, mark, query = self.source.partition("?") if is_http(self.source) else (self.source, "", "")
        found = sorted(((n, name) for name in names if (n := version_number(name)) is not None), reverse=True)
        return {number: f"{path.rstrip('/')}/{name}{mark}{query}" for number, name in found}


class _Local(Base):
    path: Path

    def __init__(self, source: str, path: Path) -> None:
        self.source, self.path = source, path
        self._archive: tuple[Listing, dict[int, str]] = frozenset(), {}
        """The versions in it when it was last opened, which may take long."""

    def versions(self, named: Collection[int] | None) -> dict[int, str]:
        if not os.path.isfile(self.path):
            return {number: str(folder) for number, folder in numbered_folders(self.path).items()}
        if (files := list_files([self.path])) != self._archive[0]:
            self._archive = files, {}
            with suppress(ModelportError):  # Loading it says what is wrong.
                opened = open_source(self.source, known_names())
                self._archive = files, self._numbered(opened.store.folders() if opened.archive else ())
        return self._archive[1]

    def files(self, place: str) -> Listing:
        return list_files([local_path(place) or self.path])

    def is_empty(self) -> bool:
        is_prefix = any(os.path.isfile(f"{self.path}{suffix}") for suffix in known_names().prefix_suffixes)
        return not is_prefix and not list_files([self.path])


class _Bucket(Base):
    """Any store that fsspec has a driver for."""

    def __init__(self, source: str) -> None:
        self.source, self._transport = source, FsspecTransport(Address(source.rstrip("/") + "/"))

    def versions(self, named: Collection[int] | None) -> dict[int, str]:
        return self._numbered((self._transport.entries("") or ((), ()))[1])

    def files(self, place: str) -> Listing:
        # The folder of a model that is named by itself may hold any amount of other things.
        folder = place.removeprefix(self.source.rstrip("/")).strip("/")
        return frozenset(self._transport.stamps(folder).items()) if folder else frozenset()

    def is_empty(self) -> bool:
        return not any(self._transport.entries("") or ())


class _Site(Base):
    """HTTP lists nothing, so the versions are those that the folder's index page links to, or that a policy names."""

    def __init__(self, source: str, headers: Mapping[str, str]) -> None:
        self.source, self._session, self._has_index = source, HttpSession(source, headers), False
        self._session.name(source)

    def versions(self, named: Collection[int] | None) -> dict[int, str]:
        path, mark, query = self.source.partition("?")
        folder = path.rstrip("/") + "/"
        links = re.findall(r"""href=["']([^"']*\d/?)["']""", self._index(folder + mark + query), re.IGNORECASE)
        names = [urljoin(folder, unescape(link)).removeprefix(folder).removesuffix("/") for link in links]
        return self._numbered(names) or self._numbered(map(str, named or ()))

    def _index(self, url: str) -> str:
        try:
            with self._session.request("GET", url, {}, is_named=True) as response:
                is_page = response.status_code == 200 and "html" in response.headers.get("content-type", "")
                self._has_index |= is_page
                return next(response.iter_text(_MOST_INDEX_BYTES), "") if is_page else ""
        except (httpx.HTTPError, httpx.InvalidURL, PrivateAddressError):
            if not self._has_index:  # Loading it tries harder, and says what is wrong.
                return ""
            raise FetchError(f"{without_secrets(url)} cannot be reached") from None


def _names_file(source: str) -> bool:
    suffixes = (*known_names().file_suffixes, *ARCHIVE_SUFFIXES, ".gz")
    return any(part.lower().endswith(suffixes) for part in without_secrets(source).split("/")[3:])


def open_base(source: str, headers: Mapping[str, str]) -> Base:
    if path := local_path(source):
        return _Local(source, path)
    page = read_page_address(source := source.strip())
    if _names_file(source) or (page and page.is_known_site):
        return Base(source)
    return _Site(source, headers) if is_http(source) else _Bucket(source)
