"""Files that were gzipped for a web server and kept their plain names."""

from __future__ import annotations

import gzip
import io
import zlib

from modelport.errors import FormatError
from modelport.limits import MIB, Limits

GZIP_HEADER_BYTES = 4096
"""Room for a gzip header with a file name, and for the code tables that come before the first byte."""


def is_gzipped(head: bytes | memoryview) -> bool:
    return head[:3] == b"\x1f\x8b\x08"


def gunzip(data: bytes | memoryview, what: str, limits: Limits, limit: str = "archive_bytes") -> memoryview:
    """The read-only contents of `data`, refused as soon as they pass the limit named `limit`."""
    from modelport.storage.spool import Spool, write

    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream, Spool() as contents:
            while chunk := stream.read(MIB):
                write(contents, chunk)
                limits.enforce(limit, contents.tell(), f"the unzipped size of {what}, so far")
            return contents.view()
    except (OSError, EOFError, zlib.error) as error:
        raise FormatError.at(what, f"is gzipped, but damaged or cut short ({error})", "Get a fresh copy.") from None


def gunzip_head(start: bytes | memoryview, length: int) -> bytes:
    """Up to `length` first bytes of a gzip stream that begins with `start`, or `start` itself if it is none."""
    try:
        return zlib.decompressobj(wbits=31).decompress(start, length)
    except zlib.error:
        return bytes(start[:length])
