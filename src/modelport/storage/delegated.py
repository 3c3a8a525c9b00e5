"""Transports that leave the work to others: the caller's function, and fsspec."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from modelport.errors import FetchError, InputError, ModelportError, UnsupportedError, printable
from modelport.limits import MIB
from modelport.storage.addresses import Address
from modelport.storage.names import inside
from modelport.storage.transport import AbsentError, Stamp, Transfer, Transport

_BLOCK_BYTES = 16 * MIB
_VERSION_KEYS = ("ETag", "etag", "blob_id", "mtime", "created")


class FunctionTransport(Transport):
    """`fetch=`: given a file's URL or path, it returns all its bytes."""

    def __init__(self, address: Address, fetch: Callable[[str], bytes]) -> None:
        self._address = address
        self._fetch = fetch

    def describe(self, name: str) -> str:
        return self._address.describe(name)

    def stamp(self, name: str) -> Stamp:
        return Stamp()

    def fill(self, name: str, transfer: Transfer) -> None:
        location = self._address.locate(name)
        try:
            data: object = self._fetch(location)
        except Exception as error:
            # Each library has its own way to say "not found", and optional files are asked for too.
            raise AbsentError(f"fetch= failed for {self.describe(name)}: {_summary(error)}") from error
        if data is None:
            raise AbsentError(f"fetch= has nothing for {self.describe(name)}")
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InputError(f"fetch= must return bytes, but gave {type(data).__name__} for {self.describe(name)}")
        whole = bytes(data)
        transfer.restart_whole(len(whole))
        transfer.add(whole)


class FsspecTransport(Transport):
    def __init__(self, address: Address) -> None:
        self._address = address
        scheme = address.prefix.partition("://")[0]
        try:
            import fsspec
        except ImportError:
            raise UnsupportedError(f"{scheme}:// needs fsspec: run `pip install 'modelport[stores]'`") from None
        try:
            self._system, self._root = fsspec.core.url_to_fs(address.prefix)
        except Exception as error:
            raise UnsupportedError(f"fsspec cannot open {scheme}:// addresses: {_summary(error)}") from None

    def describe(self, name: str) -> str:
        return self._address.describe(name)

    def stamp(self, name: str) -> Stamp:
        with self._reaching(name) as path:
            facts: dict[str, Any] = self._system.info(path)
            if facts["type"] == "directory":
                raise FileNotFoundError
            return Stamp(facts["size"], next((str(facts[key]) for key in _VERSION_KEYS if key in facts), None))

    def fill(self, name: str, transfer: Transfer) -> None:
        transfer.expect(self.stamp(name).size if transfer.size is None else transfer.size)
        if transfer.size is None or transfer.end is None:
            raise FetchError(f"the store does not give the size of {self.describe(name)}")
        for start in range(transfer.position, transfer.end, _BLOCK_BYTES):
            stop = min(start + _BLOCK_BYTES, transfer.end)
            with self._reaching(name) as path:
                block = self._system.cat_file(path, start=start, end=stop)
            if len(block) != stop - start:
                raise FetchError(f"{self.describe(name)} changed in the store while it was being read. Start again.")
            transfer.add(block)

    def entries(self, folder: str) -> tuple[Sequence[str], Sequence[str]] | None:
        try:
            with self._reaching(folder) as path:
                found = self._system.ls(path, detail=True)
        except AbsentError:
            return None
        is_folder = {posixpath.basename(entry["name"].rstrip("/")): entry["type"] == "directory" for entry in found}
        return sorted(n for n in is_folder if not is_folder[n]), sorted(n for n in is_folder if is_folder[n])

    @contextmanager
    def _reaching(self, name: str) -> Iterator[str]:
        try:
            yield posixpath.join(self._root, inside(name)) if name else self._root
        except ModelportError:
            raise
        except FileNotFoundError:
            raise AbsentError(f"{self.describe(name)} does not exist.") from None
        except PermissionError:
            raise AbsentError(f"{self.describe(name)} may not be read: check the store's credentials.") from None
        except Exception as error:
            raise FetchError(f"{self.describe(name)} could not be fetched: {_summary(error)}") from error


def _summary(error: Exception) -> str:
    """Another library's error, without the parts of URLs that hold tokens."""
    return printable(re.sub(r"\?\S+|(?<=://)[^/\s]*@", "", f"{type(error).__name__}: {error}"))
