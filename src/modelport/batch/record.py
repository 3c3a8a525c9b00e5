"""The record that lies beside a results file, and shows `--resume` how each row was made.

Its first line is JSON, with the digests of the model and the options. An entry of fixed size follows for each row.
"""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

VERSION = 1
LONGEST_FIRST_LINE = 2**16
RECORD_SUFFIX, LOCK_SUFFIX = ".modelport-record", ".modelport-lock"
_DIGEST_BYTES = 8
_ENTRY = struct.Struct(f"<{_DIGEST_BYTES}s{_DIGEST_BYTES}sQ??")


class RecordEntry(NamedTuple):
    """What the record keeps of one row."""

    input_digest: bytes
    row_digest: bytes
    row_length: int
    failed: bool
    holds_nan: bool

    def pack(self) -> bytes:
        return _ENTRY.pack(*self)


def plain_entries(input_digests: Sequence[bytes], rows: Sequence[bytes]) -> bytes:
    """The packed entries of rows that neither failed nor hold NaN."""
    pairs = zip(input_digests, rows, strict=True)
    return b"".join([_ENTRY.pack(digest, short_digest(row), len(row), False, False) for digest, row in pairs])


def short_digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_DIGEST_BYTES]


def beside(results: Path, suffix: str) -> Path:
    """The path of the record or the lock. It is hidden, so that no shell's `*` passes it on as an input."""
    real = results.resolve()
    return real.with_name(f".{real.name}{suffix}")


def first_line(identity: Mapping[str, str]) -> bytes:
    return json.dumps({"version": VERSION, "identity": identity}).encode() + b"\n"


def read_identity(record: BinaryIO) -> dict[str, str] | None:
    """The digests on the first line, or None if this is no record that this version can read."""
    try:
        fields = json.loads(record.readline(LONGEST_FIRST_LINE))
        return dict(fields["identity"]) if fields["version"] == VERSION else None
    except (ValueError, KeyError, TypeError):
        return None


def read_entries(record: BinaryIO) -> Iterator[RecordEntry]:
    """The entries from the file's position on, without a last one that was cut short."""
    while len(data := record.read(_ENTRY.size)) == _ENTRY.size:
        yield RecordEntry(*_ENTRY.unpack(data))
