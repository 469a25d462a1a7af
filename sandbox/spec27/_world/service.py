"""A service: the author's ASGI or WSGI app, which answers one conversation's requests.

The app has the main thread. A second thread listens to the host on the two pipes, and to the
gateway on a channel that brings a new connection for each request.
"""

from __future__ import annotations

import gc
import select
import socket
import threading
import time
from contextlib import suppress
from functools import partial

from spec27._python import loader
from spec27._python.background import pending_work
from spec27._python.factories import app_in
from spec27._python.failures import ContractError, is_authors_file
from spec27._python.memory import collecting_rarely
from spec27._world import doubts, functions
from spec27._world.deadline import Deadline
from spec27._world.work import Call, Exchange
from spec27._world.wsgi import WsgiServer, is_asgi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

    from spec27._python.layout import Layout
    from spec27._python.session import Session
    from spec27._world.asgi import AsgiServer

_BACKGROUND_WAIT_SECONDS = 5
_MANY_OBJECTS = 50_000


class Service:
    """Loads a service's app, and passes it the gateway's requests and the host's calls."""

    _module: ModuleType
    _server: WsgiServer | AsgiServer

    def __init__(self, session: Session, channel: int, settings: dict[str, Any]) -> None:
        self.session = session
        self.timeout: float = settings["timeout"]
        self.exchanges: set[Exchange] = set()
        self._load_timeout: float = settings["load_timeout"]
        self._lasting_work: set[object] | None = None
        """The threads and tasks that began before the first request."""
        self._waited_for: set[object] = set()
        self._channel = socket.socket(fileno=channel)
        self._channel.set_inheritable(False)

    def run(self, layout: Layout) -> None:
        """Load the app and serve it. This raises if the app does not load or its loop stops."""
        with Deadline("Loading the app", self._load_timeout, self.session.report_failure):
            with collecting_rarely():  # It may read megabytes of data, none of which is garbage.
                self._module = loader.import_main(layout)
                if gc.get_count()[0] > _MANY_OBJECTS:
                    gc.freeze()
            self._server = self._server_for(app_in(self._module, layout.function))
            names = functions.defined_in(self._module, is_optional=True)
            self._server.start()
        doubts.watch_a_service(self._server.loop)
        threading.Thread(target=self._listen, daemon=True).start()
        self.session.answer("loaded", names)
        self._server.run_forever()
        raise ContractError(
            "The app stopped its event loop. A service must leave the loop running."
        )

    def _server_for(self, app: Any) -> WsgiServer | AsgiServer:
        if not is_asgi(app):
            return WsgiServer(app)
        from spec27._world.asgi import AsgiServer

        return AsgiServer(app, self.session.fail)

    def _listen(self) -> None:
        wire = self.session.wire
        watched = [self._channel.fileno(), wire.inbox]
        while True:
            ready, _, _ = select.select(watched, [], [])
            if self._channel.fileno() in ready:
                if not self._accept():
                    watched.remove(self._channel.fileno())
                continue  # A request that came before the host's message counts as under way.
            wire.read()
            while (message := wire.buffered()) is not None:
                self._handle_message(message)

    def _accept(self) -> bool:
        """Serve the gateway's next connection. Return False if the gateway closed the channel."""
        mark, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1)
        for descriptor in descriptors:
            self._serve(socket.socket(fileno=descriptor), "https" if mark == b"s" else "http")
        return bool(mark)

    def _serve(self, connection: socket.socket, scheme: str, *, is_tried: bool = False) -> Exchange:
        if self._lasting_work is None:
            self._lasting_work = pending_work(is_authors_file, self._server.loop)
        connection.set_inheritable(False)
        exchange = Exchange(self.session, connection, scheme, self.timeout, self.exchanges)
        exchange.lines = set() if is_tried else None
        self._server.serve(exchange)
        return exchange

    def _try_out(self, number: int, scheme: bytes, request: bytes) -> None:
        """Give the app a request from the host. Answer with its status, and its way to that."""
        ours, theirs = socket.socketpair()
        exchange, status = self._serve(theirs, scheme.decode(), is_tried=True), b""
        with ours, suppress(OSError):
            ours.sendall(request)
            status = ours.recv(12, socket.MSG_WAITALL)[9:]
        self.session.answer("returned", number, b"%b %d" % (status, exchange.way))

    def _handle_message(self, message: list[Any]) -> None:
        if message[0] == "end":
            self._server.stop()
            self.session.end()
        _, number, name, argument = message
        if name == "moment":
            assert self.session.repeatable is not None
            self.session.repeatable.begin(float(argument))
            self.session.answer("returned", number, b"")
        elif name == "was asked":
            self.session.answer("returned", number, b"" if self._lasting_work is None else b"yes")
        elif name == "try out":
            given = (number, *argument.split(b" ", 1))
            threading.Thread(target=self._try_out, args=given, daemon=True).start()
        elif name == "settle":
            work = partial(self._wait_for_requests, number, agent_timed_out=bool(argument))
            threading.Thread(target=work, daemon=True).start()
        else:
            seconds = self._load_timeout if name == "setup" else self.timeout
            function = partial(functions.call, self._module, name, argument)
            self._server.call(Call(self.session, number, name, function, seconds))

    def _wait_for_requests(self, number: int, *, agent_timed_out: bool) -> None:
        """Answer the host once each request under way has finished or missed its deadline."""
        for exchange in list(self.exchanges):
            exchange.deadline.wait()
            if agent_timed_out and exchange.is_stalled:
                exchange.deadline.expire()
        deadline = time.monotonic() + min(self.timeout, _BACKGROUND_WAIT_SECONDS)
        while (work := self._background_work()) - self._waited_for and time.monotonic() < deadline:
            time.sleep(0.005)
        self._waited_for |= work
        self.session.report_imports()
        self.session.answer("returned", number, doubts.as_answer(bool(work)))

    def _background_work(self) -> set[object]:
        """Return the work that requests have started, other than streams that are still open."""
        if self._lasting_work is None:
            return set()
        work = pending_work(is_authors_file, self._server.loop) - self._lasting_work
        return work - {exchange.thread for exchange in list(self.exchanges)}
