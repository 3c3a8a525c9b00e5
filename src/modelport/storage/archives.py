"""Zip and tar archives as stores. No member is ever written under its own name."""

from __future__ import annotations

import gzip
import io
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import IO, Any, NamedTuple

from modelport import forking
from modelport.errors import FormatError, UnsupportedError, printable
from modelport.limits import MIB, Limits
from modelport.storage.diagnosis import is_zip
from modelport.storage.gzipped import is_gzipped
from modelport.storage.names import KnownNames, children, inside
from modelport.storage.spool import Spool, write
from modelport.storage.store import Store, StoredBytes, subfolders

_PAPERWORK = ("readme", "license", "licence", "notice")


class _Member(NamedTuple):
    size: int
    read: Callable[[], memoryview]
    peek: Callable[[int], bytes] | None = None
    """A function for the first bytes, given where `read` would unpack the whole member."""


class ArchiveStore(Store):
    """The files in an archive, or in one folder of it."""

    def __init__(self, members: Mapping[str, _Member], place: str, is_on_disk: bool, folder: str = "") -> None:
        self.folder = folder
        """Where in the archive it is rooted."""
        self._members = members
        self._place = place
        self.is_on_disk = is_on_disk

    def describe(self, name: str) -> str:
        return printable(posixpath.join(self._place, name.partition("?")[0]).removesuffix("/"))

    def exists(self, name: str) -> bool:
        return inside(name) in self._members

    def size(self, name: str) -> int:
        return self._member(name).size

    def read(self, name: str, start: int = 0, stop: int | None = None) -> memoryview:
        return self._member(name).read()[start:stop]

    def peek(self, name: str, length: int) -> bytes:
        peek = self._member(name).peek
        return peek(length) if peek else super().peek(name, length)

    def names(self, folder: str = "") -> Sequence[str]:
        return children(list(self._members), folder)

    def folders(self, folder: str = "") -> Sequence[str]:
        return subfolders(self._members, folder)

    def under(self, folder: str) -> ArchiveStore:
        prefix = f"{folder}/" if folder else ""
        members = {name[len(prefix) :]: member for name, member in self._members.items() if name.startswith(prefix)}
        place, within = (posixpath.join(outer, folder).removesuffix("/") for outer in (self._place, self.folder))
        return ArchiveStore(members, place, self.is_on_disk, within)

    def locate(self, path: str, known: KnownNames) -> tuple[ArchiveStore, str | None]:
        """The folder and the file that `path` names. Folders that only wrap the contents may be left out."""
        unwrapped = self._unwrapped()
        if not path:
            only = next(iter(unwrapped._members)) if len(unwrapped._members) == 1 else None
            return (unwrapped, only) if only else (unwrapped._around_sole_model(known), None)
        path = inside(path)
        first = path.partition("/")[0]
        root = self if first in (*self.folders(), *self.names()) else unwrapped
        if root.under(path)._members:
            return root.under(path), None
        folder, name = posixpath.split(path)
        return root.under(folder), name

    def _unwrapped(self) -> ArchiveStore:
        contents = [name for name in self._members if not posixpath.basename(name).lower().startswith(_PAPERWORK)]
        return self.under(posixpath.commonpath([posixpath.dirname(name) for name in contents]) if contents else "")

    def _around_sole_model(self, known: KnownNames) -> ArchiveStore:
        """The folder of the only model, where what lies beside it, such as a package's code, is not another."""
        folders = [posixpath.dirname(name) for name in self._members if posixpath.basename(name) in known.main_files]
        if len(folders) != 1 or not folders[0]:
            return self
        beside = (name for name in self._members if not name.startswith(f"{folders[0]}/"))
        # A JSON file on its own is more likely a package's settings than a model.
        suffixes = tuple(set(known.file_suffixes) - {".json"})
        is_alone = not any(name.endswith(suffixes) or "shard" in name for name in beside)
        return self.under(folders[0]) if is_alone else self

    def _member(self, name: str) -> _Member:
        if not self.exists(name):
            raise self._missing(name)
        return self._members[inside(name)]


def open_archive(
    data: memoryview | StoredBytes, place: str, limits: Limits, *, is_on_disk: bool = False
) -> ArchiveStore:
    with _reporting_damage(place):
        members = (_zip_members if is_zip(bytes(data[:8])) else _tar_members)(data, place, limits)
    members = {name: member for name, member in members.items() if not _is_litter(name)}
    return ArchiveStore(members, place, is_on_disk)


def _is_litter(name: str) -> bool:
    """What macOS and Windows add to a folder."""
    base = posixpath.basename(name)
    return name.startswith("__MACOSX/") or base.startswith("._") or base in (".DS_Store", "Thumbs.db", "desktop.ini")


@contextmanager
def _reporting_damage(place: str) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise UnsupportedError.at(
            place, f"uses a feature of zip that Python lacks ({error})", "Unpack it first."
        ) from None
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        zlib.error,
        OSError,
        EOFError,
        ValueError,
        OverflowError,
        IndexError,
        RecursionError,
    ) as error:
        raise FormatError.at(place, f"is damaged or cut short ({printable(str(error))})", "Get a fresh copy.") from None


def _member_name(name: str, place: str) -> str:
    try:
        return inside(name)
    except FormatError:
        raise FormatError.at(
            place, f"holds the path {name!r}, which leads outside the archive", "Pack the model again."
        ) from None


def _copy(stream: IO[bytes], spool: Spool) -> None:
    while chunk := stream.read(MIB):
        write(spool, chunk)


def _zip_members(data: memoryview | StoredBytes, place: str, limits: Limits) -> dict[str, _Member]:
    archive, lock = zipfile.ZipFile(_ViewFile(data)), forking.Lock()
    entries = archive.infolist()
    limits.enforce("archive_files", len(entries), f"the number of files in {place}")
    limits.enforce("archive_bytes", sum(entry.file_size for entry in entries), f"the unpacked size of {place}")

    @contextmanager
    def opened(entry: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
        what = f"{place}/{printable(entry.filename)}"
        if entry.flag_bits & 1:
            raise UnsupportedError.at(what, "needs a password", "Unpack the archive first.")
        # Python puts no bound on what one read of the other methods expands to.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UnsupportedError.at(
                what, "is compressed with another method than Deflate", "Unpack the archive first."
            )
        with lock, _reporting_damage(what), archive.open(entry) as stream:
            yield stream

    def peek(entry: zipfile.ZipInfo, length: int) -> bytes:
        with opened(entry) as stream:
            return stream.read(length)

    def unpack(entry: zipfile.ZipInfo) -> memoryview:
        with opened(entry) as stream, Spool() as spool:
            _copy(stream, spool)
            if spool.tell() != entry.file_size:
                raise EOFError(f"it has {spool.tell():,} of {entry.file_size:,} bytes")
            return spool.view()

    return {
        _member_name(_zip_name(entry), place): _Member(
            entry.file_size, cache(partial(unpack, entry)), partial(peek, entry)
        )
        for entry in entries
        if not entry.filename.endswith(("/", "\\"))
    }


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """macOS and Info-ZIP write UTF-8 names without the flag that says so."""
    unflagged_unix = entry.create_system == 3 and not entry.flag_bits & 0x800
    return entry.filename.encode("cp437").decode(errors="replace") if unflagged_unix else entry.filename


def _tar_members(data: memoryview | StoredBytes, place: str, limits: Limits) -> dict[str, _Member]:
    """A compressed tar can only be read from end to end, so all its files go into one spool."""
    stream: Any = gzip.GzipFile(fileobj=_ViewFile(data)) if is_gzipped(data[:3]) else _ViewFile(data)
    guarded: Any = _Guarded(stream, place, limits)
    extents: dict[str, slice] = {}
    links: dict[str, str] = {}
    with tarfile.open(fileobj=guarded, mode="r:") as archive, Spool() as spool:
        for count, entry in enumerate(archive, 1):
            limits.enforce("archive_files", count, f"the number of files in {place}, so far")
            limits.enforce("archive_bytes", spool.tell() + entry.size, f"the unpacked size of {place}, so far")
            name = _member_name(entry.name, place)
            if entry.islnk() or entry.issym():
                links[name] = posixpath.join(posixpath.dirname(name) if entry.issym() else "", entry.linkname)
            elif entry.isfile() and (contents := archive.extractfile(entry)):
                start = spool.tell()
                _copy(contents, spool)
                extents[name] = slice(start, spool.tell())
        # The checksum of a gzip stream is at its very end.
        while guarded.read(MIB):
            pass
        unpacked = spool.view()

    def refuse(name: str) -> memoryview:
        raise FormatError(
            f"{place}/{printable(name)} is a link to {links[name]!r}, which is outside the archive",
            remedy="Pack the file itself.",
        )

    members = {name: _Member(at.stop - at.start, unpacked[at].toreadonly) for name, at in extents.items()}
    linked = {
        name: members.get(posixpath.normpath(to), _Member(0, partial(refuse, name))) for name, to in links.items()
    }
    return linked | members


class _Guarded:
    """A tar stream within the limits. `tarfile` reads a name or a header in one piece, however long it claims to be."""

    def __init__(self, stream: IO[bytes], place: str, limits: Limits) -> None:
        self._stream, self._place, self._limits = stream, place, limits
        self.tell = stream.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MIB:
            raise ValueError(f"a header claims {size:,} bytes")
        self._reach(self.tell())
        return self._stream.read(size)

    def seek(self, position: int) -> int:
        if position < self.tell():
            raise ValueError("a header points backwards")
        self._reach(position)
        return self._stream.seek(position)

    def seekable(self) -> bool:
        return True

    def _reach(self, position: int) -> None:
        self._limits.enforce("archive_bytes", position, f"the unpacked size of {self._place}, so far")


class _ViewFile(io.RawIOBase):
    """A file over bytes that are in memory or in a store. `io.BytesIO` would copy them."""

    def __init__(self, data: memoryview | StoredBytes) -> None:
        self._data, self._position = data, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        chunk = bytes(self._data[self._position : self._position + size if size >= 0 else None])
        self._position += len(chunk)
        return chunk

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._data))[whence]
        if position < 0:
            raise OSError("an offset points before the start")
        self._position = position
        return position
