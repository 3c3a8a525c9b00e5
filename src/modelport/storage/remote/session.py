"""The HTTP requests for one model: where they may go, and who may see their credentials."""

from __future__ import annotations

import base64
import logging
import re
import weakref
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx

from modelport import forking
from modelport.errors import FetchError, InputError
from modelport.storage.remote.network import Perimeter

TIMEOUT_SECONDS = 30.0
MOST_REDIRECTS = 10

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_MOST_DRAINED_BYTES = 8192

Origin = tuple[str, bytes, int | None]

# httpx logs each whole URL, and httpcore the headers of each answer, with its cookies and signed redirect.
_is_sending = ContextVar("is_sending", default=False)
for _logger in ("httpx", *(f"httpcore.{part}" for part in ("connection", "http11", "http2", "proxy", "socks"))):
    logging.getLogger(_logger).addFilter(lambda _: not _is_sending.get())


class HttpSession:
    """Reused connections, and the caller's headers with the one origin that may see them."""

    def __init__(self, home: str, headers: Mapping[str, str]) -> None:
        url = _parsed(home)
        self._origin = _origin(url)
        self._headers = httpx.Headers()
        if url.userinfo:
            login = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
            self._headers["Authorization"] = f"Basic {login}"
        for name, value in headers.items():
            if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
                raise InputError("the name of a header may hold only letters, digits and dashes")
            if not (isinstance(value, str) and value.isascii() and value.strip().isprintable()):
                raise InputError(f"the value of the header {name!r} must be one line of ASCII text")
            self._headers[name] = value.strip()
        self._perimeter = Perimeter()
        self._connect()
        self._cookies: dict[Origin, httpx.Cookies] = {}
        self._named: set[str] = set()
        self._is_public = False

    def _connect(self) -> None:
        client = _client()
        weakref.finalize(self, client.close)
        # httpx has no parameter for this. Only direct connections are meant: a proxy is the user's own choice.
        direct: Any = client._transport
        direct._pool._network_backend = self._perimeter
        self._client, self._fork_depth = client, forking.depth

    def name(self, location: str) -> None:
        """Note a folder whose URL the caller gave."""
        self._named.add(_host(_parsed(location)))

    @contextmanager
    def request(
        self, method: str, location: str, headers: Mapping[str, str], *, is_named: bool
    ) -> Iterator[httpx.Response]:
        """The streamed answer. Redirects are followed here because httpx would take most headers along.

        `is_named` says that `location` is in a folder that the caller gave, and is not a whole URL from the model.
        """
        url = httpx.URL(location)
        trusted = is_named or self._is_all_private()
        for _ in range(MOST_REDIRECTS + 1):
            if not (url.scheme in ("http", "https") and url.raw_host):
                raise httpx.UnsupportedProtocol("")
            if not self._perimeter.admit(_host(url), trusted=trusted):
                trusted = False
                self._is_public |= is_named and _host(url) not in self._named
            with closing(self._send(method, url, headers)) as response:
                if encoding_of(response) == "x-gzip":  # An old name, which httpx does not know.
                    response.headers["Content-Encoding"] = "gzip"
                if response.next_request is None:
                    yield response
                    return
                url = response.next_request.url
                start_of(response)
        raise httpx.TooManyRedirects("")

    def _is_all_private(self) -> bool:
        """Whether nothing that the caller named is at a public address, or has redirected to one."""
        return not self._is_public and all(self._perimeter.admit(host, trusted=True) for host in self._named)

    def _send(self, method: str, url: httpx.URL, headers: Mapping[str, str]) -> httpx.Response:
        if self._fork_depth != forking.depth:  # Two processes on one connection would get each other's answers.
            self._connect()
        sent = self._headers.copy() if _origin(url) == self._origin else httpx.Headers()
        sent.update(headers)
        if "Authorization" in sent:
            url = url.copy_with(username="", password="")
        request = self._client.build_request(method, url, headers=sent)
        if (cookies := self._cookies.get(_origin(url))) is not None:
            cookies.set_cookie_header(request)
        sending = _is_sending.set(True)
        try:
            response = self._client.send(request, stream=True)
        finally:
            _is_sending.reset(sending)
        if "Set-Cookie" in response.headers:
            self._cookies.setdefault(_origin(url), httpx.Cookies()).extract_cookies(response)
        return response


def encoding_of(response: httpx.Response) -> str:
    encoding: str = response.headers.get("Content-Encoding", "").strip().lower()
    # Uploaders leave these two in S3's metadata, and neither changes the bytes.
    return "" if encoding in ("identity", "utf-8", "aws-chunked") else encoding


def start_of(response: httpx.Response) -> bytes:
    """The first bytes of a body. A short one is read to its end, which lets its connection be used again."""
    start = b""
    if encoding_of(response) in ("", "gzip"):
        for chunk in response.iter_bytes():
            start += chunk
            if len(start) > _MOST_DRAINED_BYTES:
                break
    return start


def _client() -> httpx.Client:
    # The client's own jar would share cookies between ports, schemes and the hosts of a domain.
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    try:
        return httpx.Client(timeout=TIMEOUT_SECONDS, headers={"User-Agent": "modelport"}, cookies=no_cookies)
    except (OSError, ImportError, ValueError, httpx.InvalidURL) as error:
        kind = type(error).__name__  # Its text may hold a password, so it is not kept as the context either.
    raise FetchError(
        f"the environment's settings for HTTP cannot be used ({kind})",
        remedy="Check SSL_CERT_FILE, HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY. A SOCKS proxy needs "
        "`pip install socksio`.",
    )


def _parsed(location: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, ValueError):
        return httpx.URL(location)
    raise InputError("the model's address is not a valid URL", remedy="In a password, percent-encode / ? and #.")


def _host(url: httpx.URL) -> str:
    return url.raw_host.decode("ascii")


def _origin(url: httpx.URL) -> Origin:
    return url.scheme, url.raw_host, url.port
