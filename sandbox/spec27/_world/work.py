"""The two kinds of work that a service's app is given: a request, and a call from the host."""

from __future__ import annotations

import sys
import threading
import time
import traceback

from spec27._python.failures import ContractError, is_authors_file
from spec27._world import doubts, functions
from spec27._world.deadline import Deadline
from spec27._world.http import Request, Response

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from socket import socket
    from types import FrameType
    from typing import Any, Protocol

    class Failures(Protocol):
        """Whoever is told that the app has raised or hung. For a service, that is its session."""

        def fail(self, error: BaseException) -> None: ...
        def report_failure(self, description: dict[str, object]) -> None: ...

    class Caller(Failures, Protocol):
        """Whoever is also told what a call returned."""

        def answer(self, *frame: object) -> None: ...


class Exchange:
    """One request and its response. Its `with` block is the app's work on it."""

    def __init__(
        self,
        session: Failures,
        connection: socket,
        scheme: str,
        timeout: float,
        under_way: set[Exchange],
    ) -> None:
        self.connection = connection
        self.request = Request(scheme)
        self.response = Response(self.request)
        self.is_abandoned = False
        """Whether the agent hung up before the end, which is not the app's failure."""
        self.is_strict = False
        """Whether an exception is the app's failure even after a whole response."""
        self.sending_since: float | None = None
        """Set while a write to the agent is under way."""
        self.thread: object = None
        self.lines: set[tuple[str, int]] | None = None
        """If this is a set, it gets the author's lines that run in the request's own thread."""
        self.way = 0
        """A hash of those lines and of the routing, as of the start of the response."""
        self._session = session
        self._timeout = timeout
        self._under_way = under_way
        self.deadline = Deadline("A request", timeout, self._report_hang)
        under_way.add(self)

    def _report_hang(self, failure: dict[str, object]) -> None:
        """Report a missed deadline, unless the app has long been waiting for the agent to read."""
        since = self.sending_since
        if since is None or time.monotonic() - since < self._timeout / 2:
            self._session.report_failure(failure)

    def feed(self, data: bytes) -> None:
        self.is_abandoned = not data
        self.request.feed(data)
        self.deadline.what = str(self.request)

    def note_routing(self, is_routed: bool) -> None:
        self.way = hash((is_routed, frozenset(self.lines or ())))

    def _trace(self, frame: FrameType, event: str, _: object) -> Any:
        if self.lines is None or not is_authors_file(frame.f_code.co_filename):
            return None
        self.lines.add((frame.f_code.co_filename, frame.f_lineno))
        return self._trace

    def start(self, status: int, reason: str, headers: Iterable[tuple[bytes, bytes]]) -> bytes:
        head = self.response.start(status, reason, headers)
        if self.response.is_subscription:
            self.deadline.cancel()
        return head

    @property
    def is_stalled(self) -> bool:
        """Whether an agent may be waiting for an event. MCP's own stream is idle by design."""
        is_mcp = any(name.startswith(b"mcp-") for name, _ in self.request.headers)
        silence = time.monotonic() - self.response.written_at
        is_open = self in self._under_way and self.response.is_subscription
        return is_open and not is_mcp and silence > self._timeout / 2

    def __enter__(self) -> None:
        self.thread = threading.current_thread()
        if self.lines is not None:  # No agent's request follows, so the trace is not taken off.
            sys.settrace(self._trace)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        is_answered = self.response.is_complete or self.is_abandoned
        is_excused = self.is_abandoned or (is_answered and not self.is_strict)
        if error is None and not is_answered:
            error = ContractError(f"The app returned before it had answered {self.request}.")
        if error is not None and not (is_excused and isinstance(error, Exception)):
            self._session.fail(error)
        elif error is not None and not self.is_abandoned:
            traceback.print_exception(error)  # FastAPI, for one, raises after it has sent a 500.
            doubts.note_exception(error)
        self._under_way.discard(self)
        self.deadline.cancel()
        self.connection.close()
        return True


class Call:
    """A call of `setup` or `state`. Its `with` block calls `function`, and then `finish`."""

    def __init__(
        self, session: Caller, number: int, name: str, function: Callable[[], Any], seconds: float
    ) -> None:
        self.function = function
        self._session = session
        self._number = number
        self._name = name
        self._deadline = Deadline(f"{name}()", seconds, session.report_failure)

    def finish(self, value: object) -> None:
        self._session.answer("returned", self._number, functions.answer_of(self._name, value))

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        self._deadline.cancel()
        if error is not None:
            self._session.fail(error)
        return True
