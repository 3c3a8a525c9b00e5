"""Turns whatever a caller gave as a model into a `Source`."""

from __future__ import annotations

import json
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from modelport.errors import InputError, listing
from modelport.limits import Limits
from modelport.storage.diagnosis import is_zip
from modelport.storage.local import FolderStore, MemoryStore
from modelport.storage.names import ARCHIVE_SUFFIXES, KnownNames, is_http, is_url
from modelport.storage.progress import Progress
from modelport.storage.remote.addresses import Address
from modelport.storage.remote.pages import read_page_address
from modelport.storage.remote.snapshot import Snapshot
from modelport.storage.remote.transport import AbsentError, DownloadBudget, Transport
from modelport.storage.source import Source
from modelport.storage.store import Span, Store, StoredBytes

if TYPE_CHECKING:
    from modelport.storage.remote.session import HttpSession

IN_MEMORY = "<bytes>"
"""The name of the one file of a model that was given as bytes or as parsed JSON."""

_BYTES = (bytes, bytearray, memoryview)


def open_source(
    source: Any,
    known: KnownNames = KnownNames(),  # noqa: B008 - it cannot change
    *,
    weights: Any = None,
    headers: Mapping[str, str] | None = None,
    fetch: Callable[[str], bytes] | None = None,
    progress: Callable[[float], None] | None = None,
    limits: Limits | None = None,
    bring_archive: Callable[[Source, str], memoryview | StoredBytes] | None = None,
) -> Source:
    """Resolve a path, URL, archive, bytes or parsed JSON. Whether it is a model is for the readers to say.

    `known` helps to tell a file from a folder on a server, and to find the model in an archive.
    `bring_archive` gives the bytes of a remote archive, for a caller who keeps what arrives.
    """
    if fetch is not None and not callable(fetch):
        raise InputError(f"fetch= must be a function from a URL to bytes, not {type(fetch).__name__}")
    if headers is not None and not isinstance(headers, Mapping):
        raise InputError(f"headers= must be a mapping of names to values, not {type(headers).__name__}")
    opener = _Opener(known, limits or Limits(), headers or {}, fetch, Progress(progress), bring_archive or _whole)
    opened = opener.open(_serialized(source) if isinstance(source, Mapping | list) else source)
    if isinstance(weights, Mapping):
        return replace(opened, weights=_shards(weights, opened.limits))
    if weights is not None:
        return replace(opened, weights=opener.open(weights))
    if fetch and isinstance(opened.store, MemoryStore):
        return replace(opened, weights=opener.remote(Address(""), None))
    return opened


def open_member(
    source: Source,
    name: str,
    path: str = "",
    known: KnownNames = KnownNames(),  # noqa: B008 - it cannot change
    data: memoryview | StoredBytes | None = None,
) -> Source:
    """The place `path` in the archive `name`, whose bytes a caller may have as `data` already."""
    from modelport.storage.archives import open_archive

    store = source.store
    store.pin([name], keep=True)
    data = data or (_whole(source, name) if store.remote else StoredBytes(store, name))
    archive = open_archive(data, store.describe(name), source.limits, is_on_disk=store.is_on_disk)
    inner, member = archive.locate(path, known)
    opened = Source(inner, member, source.limits, progress=source.progress, archive=replace(source, name=name))
    around, folder = posixpath.split(inner.folder)
    is_inner = folder in known.inner_folders
    return replace(opened, outer=replace(opened, store=archive.under(around), name=None)) if is_inner else opened


class _Opener:
    """What a model and its `weights=` share: connections, the download limit and the progress."""

    def __init__(
        self,
        known: KnownNames,
        limits: Limits,
        headers: Mapping[str, str],
        fetch: Callable[[str], bytes] | None,
        progress: Progress,
        bring_archive: Callable[[Source, str], memoryview | StoredBytes],
    ) -> None:
        self._limits, self._headers, self._fetch, self._progress = limits, headers, fetch, progress
        self._known, self._bring_archive = known, bring_archive
        self._budget = DownloadBudget(limits)
        self._snapshot = Snapshot(limits)
        self._session: HttpSession | None = None

    def open(self, source: Any) -> Source:
        if isinstance(source, _BYTES):
            advice = "The model was given in memory, so say where its other files are with weights=."
            store = MemoryStore({IN_MEMORY: _unchanging(source)}, when_missing=advice)
            return self._unpacked(self._source(store, IN_MEMORY))
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"expected a path, a URL, bytes or parsed JSON, but got {type(source).__name__}")
        location = os.fsdecode(source)
        location = location.strip() if is_url(location.strip()) else location  # As pasted.
        if not location or "\0" in location:
            raise InputError(f"expected a path or a URL, but got {location!r}")
        if location.lstrip().startswith(("{", "[")) and '"' in location:
            raise InputError("expected a path or a URL, but got JSON text", remedy="Parse it, or encode it to bytes.")
        if location.startswith("file://") and not self._fetch:
            from urllib.request import url2pathname

            return self._local(Path(url2pathname(location.removeprefix("file://").removeprefix("localhost"))))
        if self._fetch or is_url(location):
            return self._behind_page(location)
        return self._local(Path(os.path.expanduser(location)))

    def remote(self, address: Address, name: str | None) -> Source:
        from modelport.storage.remote.store import RemoteStore

        store = RemoteStore(self._transport(address), self._budget, self._progress, self._snapshot)
        around, folder = Address.split(address.prefix.removesuffix(address.separator) + address.query)
        outer = self.remote(around, None) if folder in self._known.inner_folders else None
        return replace(self._source(store, name), outer=outer)

    def _source(self, store: Store, name: str | None) -> Source:
        return Source(store, name, self._limits, progress=self._progress)

    def _local(self, path: Path) -> Source:
        if os.path.isdir(path):
            if not any(os.path.lexists(path / name) for name in self._known.main_files):
                path = next(filter(os.path.isdir, (path / name for name in self._known.inner_folders)), path)
            is_inner = path.name in self._known.inner_folders
            outer = self._source(FolderStore(path.parent), None) if is_inner else None
            return replace(self._source(FolderStore(path), None), outer=outer)
        file = next((part for part in (path, *path.parents) if os.path.isfile(part)), path)
        named = self._source(FolderStore(file.parent, file.name), file.name)
        if os.path.isfile(file) and _is_archive(named.head(file.name)):
            return self._unpacked(named, "/".join(path.parts[len(file.parts) :]))
        return named if file == path else self._source(FolderStore(path.parent, path.name), path.name)

    def _behind_page(self, location: str) -> Source:
        """Open a URL, or what its page shows, if it is one of a site for models or code."""
        page = read_page_address(location)
        if page is None:
            return self._located(location)
        first = None
        for candidate in page.downloads if page.is_known_site else (location, *page.downloads):
            opened = self._located(candidate)
            if opened.archive or any(
                map(opened.store.exists, [opened.name] if opened.name else self._known.main_files)
            ):
                return opened
            first = first or opened
        if first is None or page.is_known_site:
            raise page.error(location)
        return first

    def _located(self, location: str) -> Source:
        known = self._known
        archives = ARCHIVE_SUFFIXES + known.archive_suffixes
        archive = rf"(\w+://[^/]+/|(?!\w+://))[^?]*?({'|'.join(map(re.escape, archives))})"
        if into := re.fullmatch(rf"(?P<archive>{archive})/(?P<path>[^?]+)(?P<query>\?.*)?", location):
            outer = self.remote(*Address.split(into["archive"] + (into["query"] or "")))
            if _is_there(outer) and (inner := self._unpacked(outer, unquote(into["path"]))) is not outer:
                return inner
        address, name = Address.split(location)
        named = self.remote(address, name or None)
        if not name or _is_there(named):
            return self._unpacked(named)
        # No such file: either a mistake that a reader will report, the prefix of a model's files, or a folder.
        is_file = name.lower().endswith((".gz", *archives, *known.file_suffixes))
        if is_file or any(named.store.exists(name + suffix) for suffix in known.prefix_suffixes):
            return named
        return self.remote(address.folder(name), None)

    def _unpacked(self, source: Source, path: str = "") -> Source:
        """The place `path` in the archive that `source` names, or `source` itself if it names none."""
        if source.name is None or not _is_archive(source.head(source.name)):
            return source
        source.store.pin([source.name], keep=True)
        data = self._bring_archive(source, source.name) if source.store.remote else None
        return open_member(source, source.name, path, self._known, data)

    def _transport(self, address: Address) -> Transport:
        from modelport.storage.remote.delegated import FsspecTransport, FunctionTransport

        if self._fetch:
            return FunctionTransport(address, self._fetch)
        if not is_http(address.prefix):
            return FsspecTransport(address)
        from modelport.storage.remote.http import HttpTransport
        from modelport.storage.remote.session import HttpSession

        # The first URL that is opened, the model's own if it has one, is the only origin that gets the headers.
        self._session = self._session or HttpSession(address.prefix, self._headers)
        return HttpTransport(address, self._session)


def _unchanging(data: bytes | bytearray | memoryview) -> memoryview:
    """The bytes themselves where nothing can change them, and otherwise a copy."""
    view = memoryview(data)
    return view.cast("B") if isinstance(view.obj, bytes) and view.c_contiguous and view else memoryview(bytes(view))


def _whole(source: Source, name: str) -> memoryview:
    source.store.prefetch([Span(name)])  # Which reports progress.
    return source.store.read(name)


def _is_there(source: Source) -> bool:
    """Whether the named remote file exists. Its first bytes are needed next, so asking for them saves a request."""
    assert source.name is not None
    try:
        source.head(source.name)
    except AbsentError:
        return False
    return True


def _is_archive(head: bytes) -> bool:
    return is_zip(head) or head[257:263] in (b"ustar\0", b"ustar ")


def _serialized(parsed: Any) -> bytes:
    try:
        return json.dumps(parsed, default=dict).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the mapping or list given as a model is not parsed JSON: {error}") from None


def _shards(shards: Mapping[Any, Any], limits: Limits) -> Source:
    if wrong := [name for name, data in shards.items() if not (isinstance(name, str) and isinstance(data, _BYTES))]:
        raise InputError(f"weights= must map the names of files to their bytes, which {listing(wrong)} does not")
    files = {name: _unchanging(data) for name, data in shards.items()}
    return Source(
        MemoryStore(files, when_missing=f"Add it to weights=, which holds only {listing(shards)}."), None, limits
    )
