"""The HTTP server of `spec27 serve`: uvicorn, with a drain and a timeout for a request's head."""

import signal
import socket
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

import uvicorn
from fastapi import FastAPI

from spec27_host.server.guard import REQUEST_TIMEOUT_SECONDS
from spec27_host.server.service import Service

_TICKS_PER_SECOND = 10


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI) -> None:
        super().__init__(
            uvicorn.Config(
                app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=2
            )
        )
        self._service: Service = app.state.service
        self._waiting_since: dict[Any, tuple[object, float]] = {}
        self.on_start: Callable[[], object] = lambda: None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self.on_start()  # Only now, when a signal would shut it down in good order.

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig == signal.SIGINT or self.should_exit:
            self._service.grace = 0
        self.should_exit = True

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_PER_SECOND == 0:
            self._close_stalled_connections()
        return await super().on_tick(counter)

    def _close_stalled_connections(self) -> None:
        """uvicorn waits for ever for the rest of a request's head."""
        now, earlier, self._waiting_since = time.monotonic(), self._waiting_since, {}
        connection: Any
        for connection in list(self.server_state.connections):
            if (cycle := connection.cycle) is None or cycle.response_complete:
                last_cycle, since = earlier.get(connection, (cycle, now))
                since = since if last_cycle is cycle else now
                self._waiting_since[connection] = (cycle, since)
                if now - since >= REQUEST_TIMEOUT_SECONDS:
                    connection.transport.abort()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # While it still listens, so that clients are told why, and can read what they have.
        await self._service.aclose()
        await super().shutdown(sockets)
