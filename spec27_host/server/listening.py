"""The HTTP server of `spec27 serve`."""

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
    """uvicorn's server, with a graceful shutdown and a timeout for a request's headers."""

    def __init__(self, app: FastAPI) -> None:
        super().__init__(
            uvicorn.Config(
                app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=2
            )
        )
        self._service: Service = app.state.service
        self._waiting_since: dict[Any, tuple[object, float]] = {}
        """For each connection that awaits a request: its last request, and the wait's start."""
        self.on_start: Callable[[], object] = lambda: None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self.on_start()  # Not earlier, since a signal causes a clean shutdown only from here on.

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # Ctrl-C, or a second signal, ends the grace period.
        if sig == signal.SIGINT or self.should_exit:
            self._service.grace = 0
        self.should_exit = True

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_PER_SECOND == 0:
            self._close_stalled_connections()
        return await super().on_tick(counter)

    def _close_stalled_connections(self) -> None:
        """Close connections whose headers are overdue. uvicorn would wait for them for ever."""
        now = time.monotonic()
        earlier, self._waiting_since = self._waiting_since, {}
        connection: Any
        for connection in list(self.server_state.connections):
            if (cycle := connection.cycle) is None or cycle.response_complete:
                last_cycle, since = earlier.get(connection, (cycle, now))
                since = since if last_cycle is cycle else now
                self._waiting_since[connection] = (cycle, since)
                if now - since >= REQUEST_TIMEOUT_SECONDS:
                    connection.transport.abort()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Drain while still listening, so that clients are told why new work is refused, and can
        # still read their transcripts.
        await self._service.aclose()
        await super().shutdown(sockets)
