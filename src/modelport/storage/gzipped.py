"""Files that were gzipped for a web server and kept their plain names."""

from __future__ import annotations

import gzip
import io
import zlib

from modelport.errors import FormatError
from modelport.limits import MIB, Limits


def is_gzipped(head: bytes | memoryview) -> bool:
    return head[:3] == b"\x1f\x8b\x08"


def gunzip(data: bytes | memoryview, what: str, limits: Limits, limit: str = "archive_bytes") -> memoryview:
    """The read-only contents of `data`, refused as soon as they pass the limit named `limit`."""
    contents = bytearray()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
            while chunk := stream.read(MIB):
                contents += chunk
                limits.enforce(limit, len(contents), f"{what} is gzipped, and its bytes unzipped so far")
    except (OSError, EOFError, zlib.error) as error:
        raise FormatError(f"{what} is gzipped, but damaged or cut short ({error}). Get a fresh copy.") from None
    return memoryview(contents).toreadonly()


def gunzip_head(start: bytes | memoryview, length: int) -> bytes:
    """Up to `length` first bytes of a gzip stream that begins with `start`, or `start` itself if it is none."""
    try:
        return zlib.decompressobj(wbits=31).decompress(start, length)
    except zlib.error:
        return bytes(start[:length])
