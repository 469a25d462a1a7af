"""Serve an ASGI app, such as FastAPI's or an MCP server's, with its lifespan."""

from __future__ import annotations

import asyncio
import sys
import time
import traceback
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import unquote

from spec27._python.async_session import event_loop
from spec27._python.failures import is_authors_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine
    from typing import Any

    from spec27._world.http import Request
    from spec27._world.service import Call, Visit

    Message = dict[str, Any]

_REASONS = {status.value: status.phrase for status in HTTPStatus}
_VERSIONS = {"version": "3.0", "spec_version": "2.3"}


class AsgiServer:
    """The app, `setup` and `state` all run on one event loop, in the main thread."""

    def __init__(self, app: Any, on_crash: Callable[[BaseException], object]) -> None:
        self._app = app
        self._on_crash = on_crash
        self._loop = event_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._state: dict[str, Any] = {}
        self._lifespan_events: asyncio.Queue[Message] = asyncio.Queue()
        self._is_stopping = False
        self._not_waited_for: set[asyncio.Task[Any]] | None = None
        """The tasks that began before the first request, and those that outlasted a wait."""

    def start(self) -> None:
        """Raises what the app's start-up raised."""
        started: asyncio.Future[BaseException | None] = self._loop.create_future()
        self._lifespan = self._loop.create_task(self._live(started))
        if error := self._loop.run_until_complete(started):
            raise error

    def stop(self) -> None:
        """From another thread. It returns once the app has shut down."""

        async def shut_down() -> None:
            self._is_stopping = True
            self._lifespan_events.put_nowait({"type": "lifespan.shutdown"})
            await self._lifespan

        asyncio.run_coroutine_threadsafe(shut_down(), self._loop).result()

    def wait_for_background_work(self, seconds: float) -> None:
        """From another thread: wait for the author's tasks that requests have started."""
        deadline = time.monotonic() + seconds
        while self._not_waited_for is not None:
            tasks = asyncio.all_tasks(self._loop) - self._not_waited_for
            if not (pending := {task for task in tasks if _is_the_authors(task)}):
                return
            if time.monotonic() > deadline:
                self._not_waited_for |= pending
                print(f"[spec27] A task is still running after {seconds:g} s.", file=sys.stderr)
                return
            time.sleep(0.005)

    def run_forever(self) -> None:
        self._loop.run_forever()

    def serve(self, visit: Visit) -> None:
        self._submit(self._serve(visit))

    def call(self, call: Call) -> None:
        self._submit(self._call(call))

    def _submit(self, work: Coroutine[Any, Any, None]) -> None:
        def begin() -> None:
            self._tasks.add(task := self._loop.create_task(work))  # The loop holds it only weakly.
            task.add_done_callback(self._tasks.discard)

        self._loop.call_soon_threadsafe(begin)

    async def _live(self, started: asyncio.Future[BaseException | None]) -> None:
        refusals: list[BaseException] = []

        def end_start_up() -> None:
            if not started.done():
                started.set_result(refusals[0] if refusals else None)

        async def send(message: Message) -> None:
            if message["type"] == "lifespan.startup.complete":
                end_start_up()
            elif message["type"] == "lifespan.startup.failed":
                refusals.append(RuntimeError(message.get("message") or "Its start-up failed."))
                # An app that goes on to raise has the better traceback, and gets there first.
                self._loop.call_soon(end_start_up)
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
                refusals = [error] if refusals else []  # Raising is how an app says it has none.
        end_start_up()

    async def _call(self, call: Call) -> None:
        with call:
            value: Any = call.function()
            call.finish(await value if hasattr(value, "__await__") else value)

    async def _serve(self, visit: Visit) -> None:
        if self._not_waited_for is None:
            self._not_waited_for = asyncio.all_tasks(self._loop)
        visit.connection.setblocking(False)
        with visit:
            while not visit.request.is_complete:
                visit.feed(await self._receive(visit))
            await self._respond(visit)

    async def _receive(self, visit: Visit) -> bytes:
        with suppress(OSError):
            return await self._loop.sock_recv(visit.connection, 65536)
        return b""

    async def _respond(self, visit: Visit) -> None:
        request, response = visit.request, visit.response
        unread = [{"type": "http.request", "body": bytes(request.body), "more_body": False}]
        is_over = asyncio.Event()

        def on_hang_up() -> None:
            self._loop.remove_reader(visit.connection)
            visit.is_abandoned = not response.is_complete
            is_over.set()

        async def receive() -> Message:
            if unread:
                return unread.pop()
            await is_over.wait()
            return {"type": "http.disconnect"}

        async def send(message: Message) -> None:
            if message["type"] == "http.response.start":
                status = int(message["status"])
                data = visit.start(status, _REASONS.get(status, ""), message.get("headers", ()))
            else:
                is_last = not message.get("more_body")
                data = response.piece(message.get("body", b""), is_last=is_last)
            visit.sending_since = time.monotonic()
            try:
                await self._loop.sock_sendall(visit.connection, data)
            except OSError:
                on_hang_up()
                if message.get("more_body"):  # An endless stream must stop.
                    raise
            finally:
                visit.sending_since = None
            if response.is_complete:
                is_over.set()

        self._loop.add_reader(visit.connection, on_hang_up)
        try:
            await self._app(self._scope(request), receive, send)
        finally:
            self._loop.remove_reader(visit.connection)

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


def _is_the_authors(task: asyncio.Task[Any]) -> bool:
    """A library's own tasks, such as an MCP session, may last as long as the app does."""
    code = getattr(task.get_coro(), "cr_code", None)
    return code is not None and is_authors_file(code.co_filename)
