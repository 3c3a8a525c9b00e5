"""The options of `modelport serve` that bound the service."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class BatchSettings(NamedTuple):
    rows: int
    wait_seconds: float


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    workers: int
    queue: int
    """How many requests may wait for a worker."""
    body_bytes: int
    timeout: float | None
    batching: BatchSettings | None = None
    origins: tuple[str, ...] = ()
    """Those whose pages may call the REST routes."""
    access_log: str | None = None
    """Its format."""
