"""HTTP connections that no client can hold for ever. uvicorn itself limits only the time between requests."""

from __future__ import annotations

import asyncio
import math
import time

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEADER_SECONDS = 10
BODY_SECONDS = 60
IDLE_SECONDS = 75
"""Longer than the usual minute of load balancers, so that they close an idle connection first."""
MOST_HEADER_BYTES = 1 << 16
_LOOK_SECONDS = 2
_TOO_SLOW = b"HTTP/1.1 408 Request Timeout\r\n"
_TOO_LONG = b"HTTP/1.1 431 Request Header Fields Too Large\r\n"


class _UpgradeParser(httptools.HttpRequestParser):
    """httptools drops the body of a request that offers an upgrade, as Java's client does by default."""

    plain_head = b""
    """The head of such a request without its offer, which is parsed again with what follows."""

    def feed_data(self, data: bytes) -> None:  # type: ignore[override]
        while True:
            try:
                return super().feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                if not self.plain_head:
                    raise
                data, self.plain_head = self.plain_head + data[upgrade.args[0] :], b""


class Connection(HttpToolsProtocol):
    """A timer for each request would cost more than a small model, so one looks at the deadline now and then."""

    parser: _UpgradeParser
    _header_bytes: int | None = None
    """None unless a header is arriving."""
    _is_receiving = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.parser = _UpgradeParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn sets its own.
        self._due = time.monotonic() + IDLE_SECONDS
        self._timer = self.loop.call_later(_LOOK_SECONDS, self._look)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        was_in_header = self._header_bytes is not None
        super().data_received(data)
        if was_in_header and self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > MOST_HEADER_BYTES:
                self._hang_up(_TOO_LONG, "The request's header is too large")

    def on_message_begin(self) -> None:
        self._due, self._header_bytes, self._is_receiving = time.monotonic() + HEADER_SECONDS, 0, True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        parser = self.parser
        if parser.should_upgrade() and parser.get_method() != b"CONNECT":
            start = b"%s %s HTTP/%s" % (parser.get_method(), self.url, parser.get_http_version().encode())
            fields = (b"%s: %s" % field for field in self.headers if field[0] != b"upgrade")
            parser.plain_head = b"\r\n".join([start, *fields, b"\r\n"])
            return
        self._due, self._header_bytes = time.monotonic() + BODY_SECONDS, None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        if self.parser.plain_head:
            return
        self._is_receiving = False
        self._due = time.monotonic() + IDLE_SECONDS if self.cycle.response_complete else math.inf
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self._is_receiving and self.cycle.response_complete:
            self._due = time.monotonic() + IDLE_SECONDS
        super().on_response_complete()

    def _look(self) -> None:
        if time.monotonic() < self._due:
            self._timer = self.loop.call_later(_LOOK_SECONDS, self._look)
        else:
            self._hang_up(_TOO_SLOW, "The request did not arrive in time")

    def _hang_up(self, status: bytes, reason: str) -> None:
        is_awaited = self._is_receiving and not self.pipeline and not self.transport.is_closing()
        if is_awaited and (self._header_bytes is not None or not self.cycle.response_started):
            body = b'{"error": "%s"}\n' % reason.encode()
            fields = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n" % len(body)
            self.transport.write(status + fields + body)
        self.transport.close()
        self._timer.cancel()
        self._timer = self.loop.call_later(_LOOK_SECONDS, self.transport.abort)  # A client may never read the rest.
