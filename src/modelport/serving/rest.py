"""The REST routes, as a bare ASGI application: a framework would take longer than a small model does."""

from __future__ import annotations

import asyncio
import gzip
import io
import json
import re
import zlib
from functools import lru_cache, partial
from typing import Any

import prometheus_client
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modelport.serving import refusals
from modelport.serving.calls import Servable
from modelport.serving.catalog import Wanted
from modelport.serving.descriptions import describe_metadata, describe_status
from modelport.serving.json_calls import answer
from modelport.serving.records import Visit
from modelport.serving.refusals import RefusalError, require_size
from modelport.serving.service import Service, explain
from modelport.serving.workers import SMALL_BYTES

_MODEL = r"/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>[^/:]+))?"
_QUESTION = re.compile(_MODEL + r"(?:/(?P<method>metadata))?", re.IGNORECASE | re.ASCII)
_CALL = re.compile(_MODEL + r":(?P<method>predict|classify|regress)", re.IGNORECASE | re.ASCII)
_PATHS = {"GET": _QUESTION, "HEAD": _QUESTION, "POST": _CALL}
_METRICS = ("/metrics", "/monitoring/prometheus/metrics")
_BODY = "The request's body"


def make_app(service: Service) -> ASGIApp:
    routes, origins = _Routes(service), service.settings.origins
    return CORSMiddleware(routes, origins, allow_methods=list(_PATHS), allow_headers=["*"]) if origins else routes


class _Routes:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        visit = Visit("rest", (scope["client"] or "-")[0], scope["method"], scope["path"])
        kind = b"application/json"
        try:
            if visit.path.startswith("/v1/"):
                body = await self._api(scope, receive, visit)
            elif visit.path in _METRICS and visit.verb in ("GET", "HEAD"):
                body, kind = self._service.records.page(), prometheus_client.CONTENT_TYPE_LATEST.encode()
            else:
                body = self._health(visit)
            visit.code = refusals.OK
        except Exception as error:
            visit.code, message = explain(error)
            body = _json({"error": message})
        visit.sent = len(body)
        self._service.finish(visit)
        headers = [(b"content-type", kind), (b"content-length", b"%d" % len(body))]
        if visit.code is refusals.BUSY:
            headers.append((b"retry-after", b"1"))
        await send({"type": "http.response.start", "status": visit.code.http, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def _health(self, visit: Visit) -> bytes:
        if visit.path not in ("/health", *_METRICS):
            raise RefusalError(refusals.NOT_FOUND, "Not Found")
        if visit.verb not in ("GET", "HEAD"):
            raise RefusalError(refusals.WRONG_VERB, "Method Not Allowed")
        available = {name: list(map(str, numbers)) for name, numbers in self._service.catalog.available().items()}
        if not any(available.values()):
            raise RefusalError(refusals.BUSY, "No model is available yet")
        if len(available) > 1:
            return _json({"status": "ok", "models": available})
        ((name, numbers),) = available.items()
        return _json({"status": "ok", "model": name, "version": numbers[0]})

    async def _api(self, scope: Scope, receive: Receive, visit: Visit) -> bytes:
        service, visit.method = self._service, "unknown"
        wanted, visit.method = _route(visit.verb, visit.path)
        visit.model = wanted.name
        if visit.method == "status":
            return _json(describe_status(service.catalog.statuses(wanted)))
        if visit.method == "metadata":
            served = service.find(wanted, visit)
            return _json(describe_metadata(wanted.name, served.number, served.signatures))
        headers = dict(scope["headers"])
        length = int(headers.get(b"content-length", b"").lstrip(b"0") or 0)  # Python limits digits, zeros too.
        require_size(length, service.settings.body_bytes, _BODY)
        # The body comes first, so that a slow client holds neither a place in the queue nor an old version.
        message = await receive()
        if 0 < length <= SMALL_BYTES and len(body := message.get("body", b"")) == length:
            visit.received = length
        else:
            body = await self._read_body(message, receive, visit)
        served = service.find(wanted, visit)
        job = partial(_answer, visit.method, body, headers.get(b"content-encoding", b"identity").lower())
        if (response := service.workers.at_once(served, job, len(body))) is not None:
            return response
        return await _unless_abandoned(asyncio.ensure_future(service.workers.answer(served, job)), receive)

    async def _read_body(self, message: Message, receive: Receive, visit: Visit) -> bytes:
        pieces = []
        while message["type"] == "http.request":
            pieces.append(message["body"])
            require_size(size := visit.received + len(pieces[-1]), self._service.settings.body_bytes, _BODY)
            self._service.hold(visit, size)
            if not message.get("more_body"):
                return b"".join(pieces)
            message = await receive()
        raise RefusalError(refusals.STALLED, "The request's body did not arrive")


@lru_cache(64)
def _route(verb: str, path: str) -> tuple[Wanted, str]:
    if verb not in _PATHS:
        raise RefusalError(refusals.WRONG_VERB, "Method Not Allowed")
    if (match := _PATHS[verb].fullmatch(path)) is None:
        raise RefusalError(refusals.INVALID, f"Malformed request: {verb} {path}")
    name, version, label, method = match.groups()
    return Wanted(name, None if version is None else int(version), label), (method or "status").lower()


async def _unless_abandoned(work: asyncio.Future[bytes], receive: Receive) -> bytes:
    """Once the body is read, the only message left to receive is that the client has gone."""
    gone = asyncio.ensure_future(receive())
    gone.add_done_callback(lambda _: work.cancel())
    try:
        return await work
    except asyncio.CancelledError:
        raise RefusalError(refusals.ABANDONED, "The request was abandoned") from None
    finally:
        gone.cancel()


def _answer(method: str, body: bytes, encoding: bytes, servable: Servable) -> bytes:
    if encoding == b"gzip":
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(servable.most_bytes + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise RefusalError(refusals.INVALID, f"{_BODY} is not gzip: {error}") from None
        require_size(len(body), servable.most_bytes, _BODY)
    elif encoding != b"identity":
        name = encoding.decode("latin-1")
        raise RefusalError(refusals.WRONG_ENCODING, f"The content encoding {name!r} is not supported: use gzip or none")
    return answer(servable, method, body)


def _json(content: Any) -> bytes:
    return json.dumps(content).encode() + b"\n"
