"""Fetching over HTTP from servers that throttle, drop, redirect, compress and ignore ranges."""

from __future__ import annotations

import base64
import itertools
import random
import re
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from email.utils import mktime_tz, parsedate_tz
from typing import TypeVar

import httpx

from modelport.errors import FetchError, InputError, printable
from modelport.storage.addresses import Address
from modelport.storage.diagnosis import diagnose, is_markup
from modelport.storage.transport import AbsentError, Stamp, Transfer, Transport

T = TypeVar("T")

TIMEOUT_SECONDS = 30.0
ATTEMPTS = 5
FIRST_BACKOFF_SECONDS = 0.25
LONGEST_WAIT_SECONDS = 60
MOST_REDIRECTS = 10

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTENT_RANGE = re.compile(r"bytes (?:(\d{1,19})-(\d{1,19})|\*)/(?:(\d{1,19})|\*)")
_MARKUP_SUFFIXES = (".htm", ".html", ".svg", ".xml")
_ADVICE = {
    401: "Give your credentials with --header (headers=).",
    403: "Check the address, and whether it has expired or needs credentials (--header, headers=).",
    404: "Check the address, and that the file was uploaded under exactly this name.",
}


class _PassingError(Exception):
    """A failure that may not happen again."""

    def __init__(self, cause: str, wait: float = 0.0) -> None:
        super().__init__(cause)
        self.wait = wait


class _UnusableRangeError(Exception):
    """The server answered a request for a range with something else than that range or the whole file."""


class Session:
    """Reused connections, and the caller's headers with the one origin that may see them."""

    def __init__(self, home: str, headers: Mapping[str, str], transport: httpx.BaseTransport | None = None) -> None:
        try:
            url = httpx.URL(home)
        except (httpx.InvalidURL, ValueError):
            raise InputError(
                "the model's address is not a valid URL. In a password, percent-encode / ? and #."
            ) from None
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
        try:
            self._client = httpx.Client(
                timeout=TIMEOUT_SECONDS, headers={"User-Agent": "modelport"}, transport=transport
            )
        except (OSError, ImportError, ValueError, httpx.InvalidURL) as error:  # Their text may hold a password.
            raise FetchError(
                f"the environment's settings for HTTP cannot be used ({type(error).__name__}): check SSL_CERT_FILE, "
                "HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY. A SOCKS proxy needs `pip install socksio`."
            ) from None
        weakref.finalize(self, self._client.close)

    @contextmanager
    def request(self, method: str, location: str, headers: Mapping[str, str]) -> Iterator[httpx.Response]:
        """The streamed answer. Redirects are followed here because httpx would take most headers along."""
        url = httpx.URL(location)
        for _ in range(MOST_REDIRECTS + 1):
            sent = self._headers.copy() if _origin(url) == self._origin else httpx.Headers()
            sent.update(headers)
            if "Authorization" in sent:
                url = url.copy_with(username="", password="")
            request = self._client.build_request(method, url, headers=sent)
            with closing(self._client.send(request, stream=True)) as response:
                if response.next_request is None:
                    yield response
                    return
                url = response.next_request.url
                if not (url.scheme in ("http", "https") and url.raw_host):
                    raise httpx.UnsupportedProtocol("")
                _start_of(response)
        raise httpx.TooManyRedirects("")


class HttpTransport(Transport):
    def __init__(self, address: Address, session: Session) -> None:
        self._address = address
        self._session = session
        self._marks: dict[tuple[str, str], str] = {}

    def describe(self, name: str) -> str:
        return self._address.describe(name)

    def stamp(self, name: str) -> Stamp:
        return self._persist(name, lambda: self._stamp(name), time.sleep, lambda: 0)

    def fill(self, name: str, transfer: Transfer) -> None:
        self._persist(name, lambda: self._fill(name, transfer), transfer.pause, lambda: transfer.position)

    def _persist(self, name: str, attempt: Callable[[], T], pause: Callable[[float], None], at: Callable[[], int]) -> T:
        """Try until it works, or has failed `ATTEMPTS` times without getting further."""
        failures, furthest = 0, at()
        while True:
            try:
                with _translated(self.describe(name)):
                    return attempt()
            except _PassingError as error:
                failures, furthest = 1 if at() > furthest else failures + 1, max(furthest, at())
                if error.wait > LONGEST_WAIT_SECONDS:
                    raise FetchError(
                        f"{self.describe(name)} could not be fetched: {error}, and asks for a wait of "
                        f"{error.wait:,.0f} seconds. Try again then."
                    ) from None
                if failures == ATTEMPTS:
                    raise FetchError(
                        f"{self.describe(name)} could not be fetched in {ATTEMPTS} attempts: {error}."
                    ) from None
                pause(max(error.wait, FIRST_BACKOFF_SECONDS * 2 ** (failures - 1) * random.uniform(0.75, 1.25)))

    def _stamp(self, name: str) -> Stamp:
        url, plain = self._address.locate(name), {"Accept-Encoding": "identity"}
        with self._session.request("HEAD", url, plain) as response:
            response.read()
            if response.status_code == 200 and _length(response) and not _typed_as_markup(response):
                return Stamp(_length(response), self._version(name, response))
        # A presigned URL is good for GET alone, and only a body shows what an error or a page is.
        with self._session.request("GET", url, {**plain, "Range": "bytes=0-511"}) as response:
            if response.status_code == 416:
                return Stamp()
            self._require_success(name, response)
            self._require_file(name, response, b"" if _encoding(response) else _start_of(response))
            size = _range(response)[2] if response.status_code == 206 else _length(response)
            return Stamp(None if _encoding(response) else size, self._version(name, response))

    def _fill(self, name: str, transfer: Transfer) -> None:
        try:
            # Some servers send less than was asked for.
            while not self._get(name, transfer):
                pass
        except _UnusableRangeError:
            transfer.restart_whole(None)
            self._get(name, transfer)

    def _get(self, name: str, transfer: Transfer) -> bool:
        """Make one request for what `transfer` lacks. Gives whether it is now complete."""
        ranged = transfer.position > 0 or transfer.stop is not None
        if ranged and transfer.end is not None and transfer.position >= transfer.end:
            return True
        last = "" if transfer.stop is None else transfer.stop - 1
        headers = {"Accept-Encoding": "identity", "Range": f"bytes={transfer.position}-{last}"}
        url = self._address.locate(name)
        with self._session.request("GET", url, headers if ranged else {"Accept-Encoding": "gzip"}) as response:
            if ranged and response.status_code == 416:
                raise _UnusableRangeError
            self._require_success(name, response)
            self._version(name, response)
            whole = not (ranged and response.status_code == 206)
            if whole:
                if response.status_code == 206 and _range(response)[:2] != (0, _range(response)[2]):
                    raise FetchError(f"{self.describe(name)} comes only in parts, and not in those that are asked for.")
                transfer.restart_whole(_length(response))
            else:
                first, stop, size = _range(response)
                if _encoding(response) or first != transfer.position or size is None or not first < stop <= size:
                    raise _UnusableRangeError
                transfer.expect(size)
            chunks = response.iter_bytes()
            opening = next(chunks, b"")
            if transfer.position == 0:
                self._require_file(name, response, opening)
            for chunk in itertools.chain([opening], chunks):
                transfer.add(chunk)
        if whole and transfer.size not in (None, transfer.position):
            raise FetchError(
                f"{self.describe(name)} came with {transfer.position:,} bytes, "
                f"but the server announced {transfer.size:,}."
            )
        if not whole and transfer.position != stop:
            raise _UnusableRangeError
        return whole

    def _version(self, name: str, response: httpx.Response) -> str | None:
        """What tells this version of the file from others. Parts of two versions must never be joined."""
        # Hosts weaken a tag wherever they might compress.
        tag: str = "" if _encoding(response) else response.headers.get("ETag", "").removeprefix("W/")
        date: str = response.headers.get("Last-Modified", "")
        # Some servers call everything modified just now.
        header, mark = ("ETag", tag) if tag else ("Last-Modified", "" if date == response.headers.get("Date") else date)
        if mark and self._marks.setdefault((name, header), mark) != mark:
            raise FetchError(f"{self.describe(name)} changed on the server while it was being read. Start again.")
        return tag or date or None

    def _require_success(self, name: str, response: httpx.Response) -> None:
        code = response.status_code
        status = f"{code} {httpx.codes.get_reason_phrase(code)}".strip()
        if code in (200, 203, 206):
            if _encoding(response) not in ("", "gzip", "deflate"):
                raise FetchError(
                    f"{self.describe(name)} comes with Content-Encoding {_encoding(response)!r}, which was not asked "
                    "for. Have the server send it plain or gzipped."
                )
            return
        body = diagnose(_start_of(response))
        if code in (408, 429) or code >= 500:
            raise _PassingError(f"the server answered {status}", _retry_after(response))
        looks = f" In its answer, {body.partition(', not the file')[0]}." if body else ""
        raise AbsentError(f"{self.describe(name)} answered {status}.{looks} {_ADVICE.get(code, '')}".strip())

    def _require_file(self, name: str, response: httpx.Response, start: bytes) -> None:
        """Refuse the page that many hosts send, with status 200, for whatever they do not have."""
        if is_markup(start) and not name.lower().endswith(_MARKUP_SUFFIXES):
            raise AbsentError(f"{self.describe(name)} answered {response.status_code}, but {diagnose(start)}.")


@contextmanager
def _translated(place: str) -> Iterator[None]:
    """httpx's errors in our words. Their own may quote a header or a whole URL, tokens included."""
    try:
        yield
    except httpx.TimeoutException:
        raise _PassingError(f"the server sent nothing for {TIMEOUT_SECONDS:g} seconds") from None
    except (httpx.ConnectError, httpx.ProxyError) as error:
        if "CERTIFICATE" in str(error):
            raise FetchError(f"{place} has a certificate that is not trusted: {printable(str(error))}") from None
        raise _PassingError(f"no connection ({printable(str(error))})") from None
    except (httpx.NetworkError, httpx.RemoteProtocolError):
        raise _PassingError("the connection was dropped, or the answer was cut short") from None
    except httpx.DecodingError:
        raise FetchError(f"{place} is not compressed in the way that its Content-Encoding says.") from None
    except httpx.TooManyRedirects:
        raise FetchError(f"{place} redirects more than {MOST_REDIRECTS} times.") from None
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError):
        raise FetchError(f"{place} is not a valid http(s) URL, or redirects to something that is not.") from None


def _origin(url: httpx.URL) -> tuple[str, bytes, int | None]:
    return url.scheme, url.raw_host, url.port


def _encoding(response: httpx.Response) -> str:
    encoding: str = response.headers.get("Content-Encoding", "").strip().lower()
    # Uploaders leave these two in S3's metadata, and neither changes the bytes.
    return "" if encoding in ("identity", "utf-8", "aws-chunked") else encoding


def _length(response: httpx.Response) -> int | None:
    length = response.headers.get("Content-Length", "")
    return int(length) if length.isdecimal() and not _encoding(response) else None


def _range(response: httpx.Response) -> tuple[int, int, int | None]:
    """The start and stop of the bytes that were sent, and the size of the file."""
    found = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    if not (found and found[1]):
        return 0, 0, None
    return int(found[1]), int(found[2]) + 1, int(found[3]) if found[3] else None


def _typed_as_markup(response: httpx.Response) -> bool:
    return any(kind in response.headers.get("Content-Type", "") for kind in ("html", "xml"))


def _start_of(response: httpx.Response) -> bytes:
    """The first bytes of a body. A short one is read to its end, which lets its connection be used again."""
    start = b""
    if _encoding(response) in ("", "gzip"):
        for chunk in response.iter_bytes():
            start += chunk
            if len(start) > 8192:
                break
    return start


def _retry_after(response: httpx.Response) -> float:
    value = response.headers.get("Retry-After", "").strip()
    try:
        date = parsedate_tz(value)
        return max(0.0, mktime_tz(date) - time.time() if date else float(value))
    except (ValueError, OverflowError):
        return 0.0
