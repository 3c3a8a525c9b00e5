"""Why a request gets no answer, in the codes of both protocols."""

from __future__ import annotations

from typing import NamedTuple


class Code(NamedTuple):
    http: int
    grpc: str


OK = Code(200, "OK")
INVALID = Code(400, "INVALID_ARGUMENT")
NO_SIGNATURE = Code(400, "FAILED_PRECONDITION")
NO_METHOD = Code(400, "UNIMPLEMENTED")
NOT_FOUND = Code(404, "NOT_FOUND")
WRONG_VERB = Code(405, "UNIMPLEMENTED")
STALLED = Code(408, "DEADLINE_EXCEEDED")
TOO_LARGE = Code(413, "RESOURCE_EXHAUSTED")
WRONG_ENCODING = Code(415, "UNIMPLEMENTED")
ABANDONED = Code(499, "CANCELLED")
"""No client sees it. The number is the one that nginx logs."""
BROKEN = Code(500, "INTERNAL")
BUSY = Code(503, "UNAVAILABLE")
LATE = Code(504, "DEADLINE_EXCEEDED")


class RefusalError(Exception):
    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


def require_size(size: int, most: int, what: str) -> None:
    if size > most:
        raise RefusalError(TOO_LARGE, f"{what} is above the limit of {most:,} bytes")
