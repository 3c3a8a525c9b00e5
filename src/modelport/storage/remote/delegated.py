"""Transports that leave the work to others: the caller's function, and fsspec."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from modelport.errors import FetchError, InputError, UnsupportedError, printable
from modelport.limits import MIB
from modelport.storage.names import inside, without_tokens
from modelport.storage.remote.addresses import Address
from modelport.storage.remote.transport import AbsentError, ChangedError, RefusedError, Stamp, Transfer, Transport

_BLOCK_BYTES = 16 * MIB
_VERSION_KEYS = ("ETag", "etag", "blob_id", "sha", "mtime", "last_modified", "modificationTime", "created")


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
        data: object = None
        place = self.describe(name)
        failure = f"fetch= has nothing for {place}"
        try:
            data = self._fetch(location)
        except Exception as error:  # It is not chained, since it may hold the URL with its token.
            failure = f"fetch= failed for {place}: {_summary(error)}"
        if data is None:
            # Each library has its own way to say "not found", and optional files are asked for too.
            raise RefusedError(failure, place=place, remedy="Have fetch= return that file's bytes.")
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InputError(f"fetch= must return bytes, but gave {type(data).__name__} for {place}", place=place)
        whole = bytes(data)
        transfer.restart_whole(len(whole))
        transfer.add(whole)


class FsspecTransport(Transport):
    """Fetches from S3, Google Cloud Storage and whatever else fsspec has a driver for."""

    def __init__(self, address: Address) -> None:
        self._address = address
        scheme = address.prefix.partition("://")[0]
        try:
            import fsspec
        except ImportError:
            raise UnsupportedError.at(
                f"{scheme}://", "needs fsspec", "Run `pip install 'modelport[stores]'`."
            ) from None
        try:
            self._system, self._root = fsspec.core.url_to_fs(address.prefix)
            return
        except Exception as error:
            cause = _summary(error)
        raise UnsupportedError(
            f"fsspec cannot open {scheme}:// addresses: {cause}", remedy="Install a driver for them."
        )

    def describe(self, name: str) -> str:
        return self._address.describe(name)

    def stamp(self, name: str) -> Stamp:
        return _stamp(self._ask(name, self._info))

    def stamps(self, folder: str) -> dict[str, Stamp]:
        """Of the files at any depth in a folder, at the cost of its listings alone."""
        found = {}
        with suppress(AbsentError):
            for entry in self._ask(folder, self._list):
                name = f"{folder}/{posixpath.basename(entry['name'].rstrip('/'))}"
                if entry["type"] != "directory":
                    found[name] = _stamp(entry)
                elif not entry["name"].rstrip("/").endswith(posixpath.join(self._root, folder)):  # Some list it too.
                    found |= self.stamps(name)
        return found

    def fill(self, name: str, transfer: Transfer) -> None:
        stamp = self.stamp(name)
        if not transfer.admit(stamp.version):
            transfer.rewind()
            transfer.admit(stamp.version)
        transfer.expect(stamp.size)
        if transfer.size is None or transfer.end is None:
            raise FetchError.at(
                self.describe(name), "is in a store that does not give its size", "Copy it to this machine."
            )
        # Without a validator, two blocks could be of two versions.
        step = _BLOCK_BYTES if stamp.version else transfer.size + 1
        for start in range(transfer.position, transfer.end, step):
            stop = min(start + step, transfer.end)
            block = self._ask(name, partial(self._system.cat_file, start=start, end=stop))
            if len(block) != stop - start or self.stamp(name) != stamp:
                raise ChangedError.of(self.describe(name))
            transfer.add(block)

    def entries(self, folder: str) -> tuple[Sequence[str], Sequence[str]] | None:
        try:
            found = self._ask(folder, self._list)
        except AbsentError:
            return None
        is_folder = {posixpath.basename(entry["name"].rstrip("/")): entry["type"] == "directory" for entry in found}
        return sorted(n for n in is_folder if not is_folder[n]), sorted(n for n in is_folder if is_folder[n])

    def _info(self, path: str) -> Any:
        self._forget_listings(path)
        facts = self._system.info(path)
        if facts["type"] == "directory":
            raise FileNotFoundError
        return facts

    def _list(self, path: str) -> Any:
        self._forget_listings(path.rstrip("/"))
        return self._system.ls(path, detail=True)

    def _forget_listings(self, path: str) -> None:
        """Drivers answer from listings that they keep for as long as the process lives."""
        for listed in (path, posixpath.dirname(path)):
            self._system.invalidate_cache(listed)
            with suppress(KeyError):
                del self._system.dircache[listed]

    def _ask(self, name: str, question: Callable[[str], Any]) -> Any:
        """The driver's answer about a file. Its errors are not chained, since they may hold signed URLs."""
        path = posixpath.join(self._root, inside(name)) if name else self._root
        failure: FetchError
        try:
            return question(path)
        except FileNotFoundError:
            failure = AbsentError.at(self.describe(name), "does not exist", "Check the address.")
        except PermissionError:
            failure = RefusedError.at(self.describe(name), "may not be read", "Check the store's credentials.")
        except Exception as error:
            failure = FetchError(f"{self.describe(name)} could not be fetched: {_summary(error)}")
        raise failure


def _stamp(facts: Any) -> Stamp:
    return Stamp(
        facts["size"], next((f"{facts[key]} {facts['size']}" for key in _VERSION_KEYS if facts.get(key)), None)
    )


def _summary(error: Exception) -> str:
    return printable(without_tokens(f"{type(error).__name__}: {error}"))
