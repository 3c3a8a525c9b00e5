"""`Source`, from which every reader takes its bytes, text and JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from modelport.limits import Limits
from modelport.storage.gzipped import GZIP_HEADER_BYTES, gunzip, gunzip_head, is_gzipped
from modelport.storage.jsontext import decode_text, parse_json
from modelport.storage.progress import Progress
from modelport.storage.store import Store


@dataclass(frozen=True, eq=False)
class Source:
    """A model's place: a store, and the file or folder in it that the caller named."""

    store: Store
    """The store is rooted at the folder that was named, or at the one that holds the named file."""
    name: str | None
    """The file that was named, which need not exist (a checkpoint prefix); None for a folder."""
    limits: Limits
    weights: Source | None = None
    """Where `weights=` says that the weight files are: a folder, or one file."""
    progress: Progress = field(default_factory=Progress)
    archive: Source | None = None
    """The source that names the archive, if `store` is the inside of one."""
    outer: Source | None = None
    """The folder around this one, if this is one of `KnownNames.inner_folders`."""
    _parsed: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def is_on_disk(self) -> bool:
        """Whether both the model and its weights come from files on this machine's disk."""
        return self.store.is_on_disk and (self.weights is None or self.weights.is_on_disk)

    def head(self, name: str, length: int = 512) -> bytes:
        """The file's first bytes, unzipped if it is gzipped: enough to recognise it by."""
        start = self.store.peek(name, max(length, 3))
        if is_gzipped(start):
            return gunzip_head(self.store.peek(name, 2 * length + GZIP_HEADER_BYTES), length)
        return start[:length]

    def text_head(self, name: str, length: int = 512) -> bytes:
        """The file's first characters, with those in ASCII as themselves whichever Unicode encoding the file has."""
        return self.head(name, length).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n")

    def contents(self, name: str, limit: str) -> memoryview:
        """The whole file, unzipped if it is gzipped, within the limit named `limit`."""
        what = self.store.describe(name)
        data = self.store.read_within(name, self.limits, limit)
        return gunzip(data, what, self.limits, limit) if is_gzipped(data) else data

    def json(self, name: str) -> Any:
        """The parsed file, within the limits. It is parsed only once, since several formats may look at it."""
        if name not in self._parsed:
            self._parsed[name] = parse_json(self.contents(name, "json_bytes"), self.store.describe(name), self.limits)
        return self._parsed[name]

    def text(self, name: str) -> str:
        """The file's text, without a byte order mark and with its line ends as they are."""
        return decode_text(self.contents(name, "json_bytes"), self.store.describe(name))
