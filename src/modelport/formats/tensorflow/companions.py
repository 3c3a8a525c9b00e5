"""A SavedModel's files beside its graph and variables: assets, whether listed or not, and what other tools add."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np

from modelport.errors import FormatError
from modelport.formats.tensorflow import names
from modelport.graph.dtypes import Array
from modelport.graph.weights import Weight
from modelport.storage import Store, diagnose

_BYTE = np.dtype(np.uint8)
_USUAL_NAMES = (*names.SIDE_FILES, names.WARM_UP_FILE, "debug/saved_model_debug_info.pb")
"""The files that a server is asked for, since it lists nothing."""


def asset_key(file: str) -> str:
    return f"{names.ASSETS_FOLDER}/{file}"


def open_assets(store: Store, files: Sequence[str]) -> dict[str, Weight]:
    """The assets that the graph lists. A missing one is an error only when it is read, as in TensorFlow."""
    assets = {}
    for key in map(asset_key, files):
        if store.exists(key):
            assets[key] = Weight(key, _BYTE, (store.size(key),), partial(_read_asset, store, key))
        else:
            assets[key] = Weight(key, _BYTE, (0,), partial(_missing_asset, store.describe(key)))
    return assets


def _read_asset(store: Store, key: str) -> Array:
    data = store.read(key)
    # Nothing but this guards an asset: a pointer or an error page would otherwise be read as a vocabulary.
    if (found := diagnose(data, is_list=True)) and (found.is_pointer or _is_unexpected_page(key, data)):
        raise found.error(store.describe(key), "cannot be read")
    return np.frombuffer(data, _BYTE)


def _is_unexpected_page(key: str, data: memoryview) -> bool:
    """A vocabulary may well start with the word `<html>`, so only a page that also ends as one counts."""
    is_page = bytes(data[-64:]).rstrip().lower().endswith((b"</html>", b"</error>"))
    return is_page and key.startswith(asset_key("")) and not key.lower().endswith((".html", ".htm", ".xml"))


def _missing_asset(place: str) -> NoReturn:
    raise FormatError.at(place, "is missing", "Copy or download the model's whole folder.")


class Companions:
    """The files that are there. Finding remote ones costs requests, so that waits until they are wanted."""

    def __init__(self, store: Store, listed_assets: Mapping[str, Weight], *, keep: bool) -> None:
        self._store = store
        self._listed = listed_assets
        if not store.remote:
            pinned = list(listed_assets)
            with suppress(FormatError):  # A folder that cannot be listed is an error only for a copy of the model.
                pinned += self.files
            store.pin(pinned, keep=keep)

    @cached_property
    def files(self) -> dict[str, Weight]:
        """The files as vectors of bytes, each by its name in the model's folder."""
        store = self._store
        at_root = store.names()
        if at_root is None:
            found = [*filter(store.has_file, _USUAL_NAMES), *filter(store.exists, self._listed)]
        else:
            found = [name for name in names.SIDE_FILES if name in at_root] + sorted(self._walk())
        return {name: self._listed.get(name) or self._open(name) for name in found}

    def _walk(self) -> Iterator[str]:
        pending = list(names.SIDE_FOLDERS)
        while pending:
            folder = pending.pop()
            yield from self._store.names(folder) or ()
            pending += self._store.folders(folder)

    def _open(self, name: str) -> Weight:
        size = 0
        with suppress(FormatError):  # The model runs without it, so it is an error only when it is read.
            size = self._store.size(name)
        return Weight(name, _BYTE, (size,), partial(_read_asset, self._store, name))

    def __getstate__(self) -> dict[str, Any]:
        return {"files": self.files}
