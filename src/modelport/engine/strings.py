"""Strings cross ONNX Runtime as int64 handles, because it would cut them at NUL and insist on UTF-8."""

from __future__ import annotations

import numpy as np

from modelport.graph.dtypes import INT64, STRING, Array


class StringPool:
    """Equal strings get equal handles, and the empty string 0, so comparing and zero-padding work on handles.

    A run's pool extends its program's, which holds the constants and no longer changes.
    """

    def __init__(self, base: StringPool | None = None) -> None:
        self._base_handles: dict[bytes, int] = base._handles if base else {}
        self._base_strings: list[bytes] = base._strings if base else []
        self._handles: dict[bytes, int] = {} if base else {b"": 0}
        self._strings = list(self._handles)

    def handles(self, strings: Array) -> Array:
        flat = np.fromiter(map(self._handle, strings.ravel().tolist()), INT64, strings.size)
        return flat.reshape(strings.shape)

    def _handle(self, string: bytes) -> int:
        handle = self._base_handles.get(string, self._handles.get(string))
        if handle is None:
            handle = self._handles[string] = len(self._base_strings) + len(self._strings)
            self._strings.append(string)
        return handle

    def strings(self, handles: Array) -> Array:
        base, own, split = self._base_strings, self._strings, len(self._base_strings)
        found = (base[h] if h < split else own[h - split] for h in handles.ravel().tolist())
        return np.fromiter(found, STRING, handles.size).reshape(handles.shape)
