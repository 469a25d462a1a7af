"""Serve an ASGI app, such as FastAPI's or an MCP server's, with its lifespan."""

from __future__ import annotations

import asyncio
import time
import traceback
from contextlib import suppress
from http import HTTPStatus
from inspect import isroutine
from urllib.parse import unquote

from spec27._python.event_loop import event_loop
from spec27._world import doubts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine
    from typing import Any

    from spec27._world.http import Request
    from spec27._world.work import Call, Exchange

    Message = dict[str, Any]

_REASON_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_VERSIONS = {"version": "3.0", "spec_version": "2.3"}


class AsgiServer:
    """Runs an ASGI app. The app, `setup` and `state` share one event loop, in the main thread."""

    def __init__(self, app: Any, on_crash: Callable[[BaseException], object]) -> None:
        self._app = app
        self._on_crash = on_crash
        self.loop = event_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._state: dict[str, Any] = {}
        self._lifespan_events: asyncio.Queue[Message] = asyncio.Queue()
        self._is_stopping = False

    def start(self) -> None:
        """Run the app's start-up, and raise any error that it raised."""
        started: asyncio.Future[BaseException | None] = self.loop.create_future()
        self._lifespan = self.loop.create_task(self._run_lifespan(started))
        if error := self.loop.run_until_complete(started):
            raise error

    def stop(self) -> None:
        """Shut the app down, and return once it has. Call this from another thread."""
        asyncio.run_coroutine_threadsafe(self.shut_down(), self.loop).result()

    async def shut_down(self) -> None:
        self._is_stopping = True
        self._lifespan_events.put_nowait({"type": "lifespan.shutdown"})
        await self._lifespan

    async def finish_requests(self) -> None:
        """Wait for what the app still does after its responses, such as saving the history."""
        await asyncio.gather(*self._tasks)

    def run_forever(self) -> None:
        self.loop.run_forever()

    def serve(self, exchange: Exchange) -> None:
        self._submit(self._serve(exchange))

    def call(self, call: Call) -> None:
        self._submit(self._call(call))

    def _submit(self, work: Coroutine[Any, Any, None]) -> None:
        def begin() -> None:
            self._tasks.add(task := self.loop.create_task(work))  # The loop holds it only weakly.
            task.add_done_callback(self._tasks.discard)

        self.loop.call_soon_threadsafe(begin)

    async def _run_lifespan(self, started: asyncio.Future[BaseException | None]) -> None:
        startup_errors: list[BaseException] = []

        def end_start_up() -> None:
            if not started.done():
                started.set_result(startup_errors[0] if startup_errors else None)

        async def send(message: Message) -> None:
            if message["type"] == "lifespan.startup.complete":
                end_start_up()
            elif message["type"] == "lifespan.startup.failed":
                startup_errors.append(RuntimeError(message.get("message") or "Start-up failed."))
                # An app that goes on to raise has the better traceback, and gets there first.
                self.loop.call_soon(end_start_up)
            elif not message["type"].startswith("lifespan."):
                raise RuntimeError("The app has no lifespan.")

        self._lifespan_events.put_nowait({"type": "lifespan.startup"})
        scope = {"type": "lifespan", "asgi": _VERSIONS, "state": self._state}
        try:
            await self._app(scope, self._lifespan_events.get, send)
        except BaseException as error:
            if self._is_stopping:
                traceback.print_exc()
            elif started.done():
                self._on_crash(error)
            else:
                # An app that raises without reporting a failure is saying that it has no lifespan.
                startup_errors = [error] if startup_errors else []
        end_start_up()

    async def _call(self, call: Call) -> None:
        with call:
            value: Any = call.function()
            call.finish(await value if hasattr(value, "__await__") else value)

    async def _serve(self, exchange: Exchange) -> None:
        exchange.connection.setblocking(False)
        with exchange:
            while not exchange.request.is_complete:
                exchange.feed(await self._receive(exchange))
            await self._respond(exchange)

    async def _receive(self, exchange: Exchange) -> bytes:
        with suppress(OSError):
            return await self.loop.sock_recv(exchange.connection, 65536)
        return b""

    async def _respond(self, exchange: Exchange) -> None:
        request, response = exchange.request, exchange.response
        unread = [{"type": "http.request", "body": bytes(request.body), "more_body": False}]
        scope, is_over, statuses = self._scope(request), asyncio.Event(), [0]

        def on_hang_up() -> None:
            self.loop.remove_reader(exchange.connection)
            exchange.is_abandoned = not response.is_complete
            is_over.set()

        async def receive() -> Message:
            if unread:
                return unread.pop()
            await is_over.wait()
            return {"type": "http.disconnect"}

        async def send(message: Message) -> None:
            if message["type"] == "http.response.start":
                statuses.append(status := int(message["status"]))
                # Starlette's endpoint may be an app that is mounted, and Litestar has a handler.
                is_routed = isroutine(scope.get("endpoint")) or "route_handler" in scope
                doubts.note_status(status, request, is_routed)
                exchange.note_routing(is_routed)
                data = exchange.start(
                    status, _REASON_PHRASES.get(status, ""), message.get("headers", ())
                )
            else:
                doubts.note_body(statuses[-1], message.get("body", b""), request)
                is_last = not message.get("more_body")
                data = response.piece(message.get("body", b""), is_last=is_last)
            exchange.sending_since = time.monotonic()
            try:
                await self.loop.sock_sendall(exchange.connection, data)
            except OSError:
                on_hang_up()
                if message.get("more_body"):  # An endless stream must stop.
                    raise
            finally:
                exchange.sending_since = None
            if response.is_complete:
                is_over.set()

        self.loop.add_reader(exchange.connection, on_hang_up)
        try:
            await self._app(scope, receive, send)
        finally:
            self.loop.remove_reader(exchange.connection)

    def _scope(self, request: Request) -> dict[str, Any]:
        return {
            "type": "http",
            "asgi": _VERSIONS,
            "http_version": "1.1",
            "method": request.method,
            "scheme": request.scheme,
            "path": unquote(request.path.decode()),
            "raw_path": request.path,
            "query_string": request.query,
            "root_path": "",
            "headers": request.headers,
            "client": ("127.0.0.1", 0),
            "server": request.server,
            "state": self._state.copy(),
        }
