"""Opens the ports, and makes the server that shuts down without dropping a request."""

from __future__ import annotations

import asyncio
import signal
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING

import uvicorn

from modelport.errors import InputError
from modelport.serving.connections import IDLE_SECONDS, Connection
from modelport.serving.rest import make_app
from modelport.serving.service import Service

if TYPE_CHECKING:
    from modelport.serving.rpc import RpcServer

SHUTDOWN_SECONDS = 60
BACKLOG = 2048


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host} port {port}: {error.strerror}", remedy="Change --host or --port."
        ) from None
    # asyncio leaves this off for a socket made this way, and each answer would then wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Server(uvicorn.Server):
    """Once it runs, SIGTERM and Ctrl-C close the ports, let the requests under way finish, and return."""

    def __init__(
        self, service: Service, host: str, grpc_port: int | None, announce: Callable[[int | None], None]
    ) -> None:
        """`announce` is told the gRPC port when requests can come."""
        config = uvicorn.Config(
            make_app(service),
            http=Connection,
            interface="asgi3",
            lifespan="off",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            ws="none",
            backlog=BACKLOG,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        super().__init__(config)
        self._service, self._host, self._grpc_port, self._announce = service, host, grpc_port, announce
        self._rpc: RpcServer | None = None
        # uvicorn puts these back and raises the signal again when it is done. Being asked to stop is no failure.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "should_exit", True))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        if self._grpc_port is not None:
            from modelport.serving.rpc import RpcServer

            self._rpc = RpcServer(self._service)
            self._grpc_port = await self._rpc.start(self._host, self._grpc_port)
        await super().startup(sockets)
        self._announce(self._grpc_port)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await asyncio.gather(super().shutdown(sockets), *([self._rpc.stop(SHUTDOWN_SECONDS)] if self._rpc else []))
        self._service.workers.close()
