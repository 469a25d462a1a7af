"""Serve a WSGI app, such as Flask's."""

from __future__ import annotations

import inspect
import io
import sys
import threading
import time
from functools import partial
from queue import SimpleQueue
from urllib.parse import unquote_to_bytes

from spec27._world import doubts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from concurrent.futures import Future
    from socket import socket
    from typing import Any

    from spec27._world.http import Request
    from spec27._world.work import Call, Exchange

_WAIT_FOR_THE_MAIN_THREAD_SECONDS = 0.25


class WsgiServer:
    """Runs a WSGI app, with the same methods as AsgiServer.

    Work runs in the main thread, where a module's SQLite connection can be used. Only work that
    would have to wait long for the main thread gets a thread of its own.
    """

    def __init__(self, app: Any) -> None:
        self.loop = None
        self._app = app
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._main_thread_is_taken = threading.Lock()

    def start(self) -> None:
        """WSGI has no start-up."""

    def stop(self) -> None:
        """WSGI has no shutdown."""

    def run_forever(self) -> None:
        while (job := self._jobs.get()) is not None:
            job()
            self._main_thread_is_taken.release()

    def run_until(self, work: Future[Any]) -> None:
        """Serve requests until `work`, which makes them in another thread, is done."""
        work.add_done_callback(lambda _: self._jobs.put(None))
        self.run_forever()

    def serve(self, exchange: Exchange) -> None:
        self._submit(partial(self._serve, exchange))

    def call(self, call: Call) -> None:
        self._submit(partial(self._call, call))

    def _submit(self, job: Callable[[], object]) -> None:
        def wait_then_run() -> None:
            if self._main_thread_is_taken.acquire(timeout=_WAIT_FOR_THE_MAIN_THREAD_SECONDS):
                self._jobs.put(job)
            else:
                job()

        if self._main_thread_is_taken.acquire(blocking=False):
            self._jobs.put(job)
        else:
            threading.Thread(target=wait_then_run, daemon=True).start()

    def _call(self, call: Call) -> None:
        with call:
            value: Any = call.function()
            if hasattr(value, "__await__"):
                import asyncio

                value = asyncio.run(value)
            call.finish(value)

    def _serve(self, exchange: Exchange) -> None:
        with exchange:
            while not exchange.request.is_complete:
                exchange.feed(_receive(exchange.connection))
            self._respond(exchange)

    def _respond(self, exchange: Exchange) -> None:
        response = exchange.response
        environ = _environ(exchange.request)
        head: list[Any] = []

        def start_response(status: str, headers: Any, error: Any = None) -> Callable[[bytes], None]:
            if error and response.has_started:
                raise error[1]
            code, _, reason = status.partition(" ")
            encoded = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
            head[:] = int(code), reason, encoded
            route = getattr(environ.get("werkzeug.request"), "url_rule", None)
            is_routed = bool(route or "bottle.route" in environ)
            doubts.note_status(int(code), exchange.request, is_routed)
            exchange.note_routing(is_routed)
            return write

        def write(data: bytes, is_last: bool = False) -> None:
            start = exchange.start(*head) if head and not response.has_started else b""
            data = start + response.piece(data, is_last=is_last)
            exchange.sending_since = time.monotonic()
            try:
                exchange.connection.sendall(data)
            except OSError:
                exchange.is_abandoned = True
                raise
            finally:
                exchange.sending_since = None

        body = self._app(environ, start_response)
        try:
            for piece in body:
                write(piece)
            write(b"", is_last=True)
        finally:
            if hasattr(body, "close"):
                body.close()


def _receive(connection: socket) -> bytes:
    try:
        return connection.recv(65536)
    except OSError:
        return b""


def _environ(request: Request) -> dict[str, Any]:
    host, port = request.server
    environ: dict[str, Any] = {
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": "",
        "PATH_INFO": unquote_to_bytes(request.path).decode("latin-1"),
        "QUERY_STRING": request.query.decode("latin-1"),
        "CONTENT_LENGTH": str(len(request.body)),
        "SERVER_NAME": host,
        "SERVER_PORT": str(port),
        "SERVER_PROTOCOL": "HTTP/1.1",
        "REMOTE_ADDR": "127.0.0.1",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": request.scheme,
        "wsgi.input": io.BytesIO(request.body),
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": False,
        "wsgi.run_once": False,
    }
    for name, value in request.headers:
        key, text = name.decode().upper().replace("-", "_"), value.decode("latin-1")
        if key not in ("CONTENT_LENGTH", "TRANSFER_ENCODING"):
            key = key if key == "CONTENT_TYPE" else f"HTTP_{key}"
            environ[key] = f"{environ[key]},{text}" if key in environ else text
    return environ


def is_asgi(app: Any) -> bool:
    """Whether an app is not for this server, but for the one in `asgi`."""
    if inspect.iscoroutinefunction(app) or inspect.iscoroutinefunction(app.__call__):
        return True
    try:
        inspect.signature(app).bind("environ", "start_response")
    except TypeError:
        return True
    except ValueError:  # The app has no signature to inspect.
        pass
    return False
