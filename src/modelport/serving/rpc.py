"""The gRPC services: TensorFlow Serving's PredictionService and ModelService, and the standard health service."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias
from urllib.parse import unquote

import grpc

from modelport.errors import InputError, ModelportError, listing, printable
from modelport.serving import refusals
from modelport.serving.calls import Servable
from modelport.serving.catalog import Wanted
from modelport.serving.descriptions import describe_status, signature_defs
from modelport.serving.messages import Message, decode, new
from modelport.serving.proto_calls import METHODS
from modelport.serving.records import Visit
from modelport.serving.refusals import RefusalError
from modelport.serving.service import Service, explain

PREDICTION, MODELS, HEALTH = (
    "tensorflow.serving.PredictionService",
    "tensorflow.serving.ModelService",
    "grpc.health.v1.Health",
)
_SIGNATURES_URL = "type.googleapis.com/tensorflow.serving.SignatureDefMap"
_MOST_DETAIL_CHARACTERS = 600
"""Clients drop a reply whose metadata is above 8 KiB, and a character may take twelve bytes there."""
_WATCH_SECONDS = 0.2

Context: TypeAlias = Any
Handler: TypeAlias = Callable[[Message, Context, Visit], Awaitable[bytes]]


class RpcServer:
    """It must be made, started and stopped on the event loop."""

    def __init__(self, service: Service) -> None:
        self._service, self._is_stopping = service, False
        options = {
            "grpc.max_receive_message_length": min(service.settings.body_bytes, 2**31 - 1),
            "grpc.so_reuseport": 0,  # A second server would otherwise share the port, and take some of its requests.
        }
        self._server = grpc.aio.server(options=list(options.items()))
        for name, method in METHODS.items():
            self._add(PREDICTION, method.rpc, name, method.request, self._infer)
        self._add(PREDICTION, "GetModelMetadata", "metadata", "GetModelMetadataRequest", self._metadata)
        self._add(MODELS, "GetModelStatus", "status", "GetModelStatusRequest", self._status)
        self._add(HEALTH, "Check", "", "HealthCheckRequest", self._check)
        watch = {"Watch": grpc.unary_stream_rpc_method_handler(self._watch)}
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(HEALTH, watch)])

    async def start(self, host: str, port: int) -> int:
        """The port that it listens on."""
        try:
            taken: int = self._server.add_insecure_port(f"{host}:{port}")
        except RuntimeError:
            raise InputError(f"cannot listen on {host} port {port}", remedy="Change --host or --grpc-port.") from None
        await self._server.start()
        return taken

    async def stop(self, grace_seconds: float) -> None:
        self._is_stopping = True
        await self._server.stop(grace_seconds)

    def _add(self, service: str, rpc: str, method: str, kind: str, handler: Handler) -> None:
        handle = grpc.unary_unary_rpc_method_handler(partial(self._handle, f"/{service}/{rpc}", method, kind, handler))
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, {rpc: handle})])

    async def _handle(
        self, path: str, method: str, kind: str, handler: Handler, data: bytes, context: Context
    ) -> bytes:
        client = unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")
        visit = Visit("grpc", client or "-", "POST", path, method=method)
        try:
            self._service.hold(visit, len(data))
            response = await handler(decode(kind, data), context, visit)
            visit.code, visit.sent = refusals.OK, len(response)
            return response
        except asyncio.CancelledError:
            visit.code = refusals.LATE if context.time_remaining() == 0 else refusals.ABANDONED
            raise
        except ModelportError as error:
            visit.code, detail = refusals.INVALID, str(error)
        except Exception as error:
            visit.code, detail = explain(error)
        finally:
            self._service.finish(visit)
        context.set_code(grpc.StatusCode[visit.code.grpc])
        context.set_details(printable(detail)[:_MOST_DETAIL_CHARACTERS])
        return b""

    async def _infer(self, request: Message, context: Context, visit: Visit) -> bytes:
        named = next(iter(request.tasks), new("InferenceTask")) if visit.method == "multi_inference" else request
        served, workers = self._service.find(_wanted(named.model_spec), visit), self._service.workers
        job = partial(_answer, visit.method, request)
        if (response := workers.at_once(served, job, visit.received)) is not None:
            return response
        return await workers.answer(served, job, context.time_remaining())

    async def _metadata(self, request: Message, _context: Context, visit: Visit) -> bytes:
        if set(request.metadata_field) != {"signature_def"}:
            raise InputError(f"metadata_field must be 'signature_def', but is {listing(request.metadata_field)}")
        served = self._service.find(_wanted(request.model_spec), visit)
        spec = {"name": request.model_spec.name, "version": {"value": served.number}}
        packed = new("Any", type_url=_SIGNATURES_URL, value=_bytes(signature_defs(served.signatures)))
        return _bytes(new("GetModelMetadataResponse", model_spec=spec, metadata={"signature_def": packed}))

    async def _status(self, request: Message, _context: Context, visit: Visit) -> bytes:
        visit.model = request.model_spec.name
        found = describe_status(self._service.catalog.statuses(_wanted(request.model_spec)))["model_version_status"]
        return _bytes(
            new("GetModelStatusResponse", model_version_status=[s | {"version": int(s["version"])} for s in found])
        )

    def _health(self, service: str) -> str:
        if service not in ("", PREDICTION, MODELS):
            return "SERVICE_UNKNOWN"
        return "SERVING" if any(self._service.catalog.available().values()) and not self._is_stopping else "NOT_SERVING"

    async def _check(self, request: Message, _context: Context, _visit: Visit) -> bytes:
        if (status := self._health(request.service)) == "SERVICE_UNKNOWN":
            raise RefusalError(refusals.NOT_FOUND, f"There is no service {request.service!r}")
        return _bytes(new("HealthCheckResponse", status=status))

    async def _watch(self, data: bytes, context: Context) -> AsyncIterator[bytes]:
        try:
            service, last = decode("HealthCheckRequest", data).service, ""
        except InputError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        while True:
            is_last = self._is_stopping
            if (status := self._health(service)) != last:
                yield _bytes(new("HealthCheckResponse", status=(last := status)))
            if is_last:
                return
            await asyncio.sleep(_WATCH_SECONDS)


def _answer(method: str, request: Message, servable: Servable) -> bytes:
    return _bytes(METHODS[method].answer(servable, request))


def _wanted(spec: Message) -> Wanted:
    version = spec.version.value if spec.HasField("version") else None
    return Wanted(spec.name, version, spec.version_label if spec.HasField("version_label") else None)


def _bytes(message: Message) -> bytes:
    data: bytes = message.SerializeToString()
    return data
