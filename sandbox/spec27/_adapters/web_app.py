"""Talk to an ASGI or WSGI app in this process, as to an agent that is given by its URL.

The app has the main thread, as under a server. The client runs in another, over a socket pair.
"""

from __future__ import annotations

import atexit
import math
import socket
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from spec27._endpoint.protocols import service_for
from spec27._world.work import Exchange
from spec27._world.wsgi import WsgiServer, is_asgi


class _Failures:
    """Keeps what the app raised, which says more than the client's broken connection."""

    def __init__(self) -> None:
        self._errors: list[BaseException] = []

    def fail(self, error: BaseException) -> None:
        self._errors.append(error)

    def report_failure(self, description: dict[str, object]) -> None:
        """The host keeps a turn's deadline, so the app has none of its own to miss."""

    def raise_any(self) -> None:
        if self._errors:
            error, self._errors = self._errors[0], []
            raise error from error.__cause__


def adapt(app: Any, settings: dict[str, Any]) -> Callable[[str], object]:
    """Start an app, and return the `process` function that sends it each message."""
    failures, client_thread = _Failures(), ThreadPoolExecutor(1)
    server: Any

    def connect() -> socket.socket:
        ours, theirs = socket.socketpair()
        exchange = Exchange(failures, theirs, "http", math.inf, set())
        exchange.is_strict = True
        server.serve(exchange)
        return ours

    service = service_for(settings | {"url": f"http://localhost{settings['url']}"}, connect)

    async def ask_asgi(input: str) -> AsyncIterator[str]:
        pieces, in_a_thread = service.send(input), server.loop.run_in_executor
        try:
            while (piece := await in_a_thread(client_thread, next, pieces, None)) is not None:
                yield piece
            await server.finish_requests()
        finally:
            failures.raise_any()

    def ask_wsgi(input: str) -> str:
        reply = client_thread.submit(lambda: "".join(service.send(input)))
        server.run_until(reply)
        failures.raise_any()
        return reply.result()

    if not is_asgi(app):
        server = WsgiServer(app)
        return ask_wsgi
    from spec27._world.asgi import AsgiServer

    server = AsgiServer(app, failures.fail)
    server.start()
    atexit.register(lambda: server.loop.run_until_complete(server.shut_down()))
    return ask_asgi
