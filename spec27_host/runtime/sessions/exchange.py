"""What a sandbox has sent towards its next answer. No I/O: frames go in, events come out."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO

from spec27._frames import FrameTooLarge
from spec27_host.records import entries
from spec27_host.records.conversation_log import ConversationLog
from spec27_host.records.masking import MaskedStream
from spec27_host.records.transcript import DeniedStep
from spec27_host.runtime.sessions.logs import Logs
from spec27_host.runtime.sessions.protocol import (
    Answer,
    Extra,
    Failed,
    Frame,
    FrameworkRan,
    FrameworkTools,
    Learned,
    Loaded,
    Lookup,
    Paused,
    Piece,
    Progress,
    ReadContext,
    Reply,
    ReportsTools,
    Returned,
    Tool,
    Used,
    Waited,
)
from spec27_host.runtime.sessions.turn_reports import TurnReports

_MAX_LESSONS = 100
LOADING = -1
_MAX_WAITS = 10_000
_MAX_FRAMEWORK_TOOLS = 2000
_MAX_DENIALS_NOTED = 2000  # In one call. A search of the PATH makes several for each program.


def size_of(text: str) -> int:
    """Return the size of text in bytes of UTF-8."""
    return len(text) if text.isascii() else len(text.encode())


class Exchange:
    """Collects what a sandbox sends during each call, and checks that it follows the protocol.

    A *call* is a request that the sandbox must answer: to load, to run a turn, or to run a function
    of a fixture or a service. `limit` is the largest reply, in bytes.
    """

    def __init__(self, log: ConversationLog, limit: int) -> None:
        self.is_replaying = False
        self.is_repeating = False
        """Whether the turn is being replayed, and the transcript has its reports already."""
        self.reports = TurnReports(limit)
        self.answer: Answer | None = None
        """The frame that ended the latest call, or None while the call is under way."""
        self.learned: list[Learned] = []
        self.lookup: Lookup | None = None
        self.denials: list[DeniedStep] = []
        """The denials of the call that is under way, unmasked."""
        self.paused = False
        self.has_streamed = False
        self.read_context = False
        self.reports_tools = False
        self.framework_tools: set[str] = set()
        self.log = log
        self._denied: set[tuple[str, str]] = set()
        self._limit = limit
        self._logs = Logs(log.mask)
        self._call = LOADING
        self._is_a_turn = False
        self._stream = MaskedStream(log.mask)
        self._pieces = StringIO(newline="")
        self._size = 0

    @contextmanager
    def replaying(self, *, is_repeating: bool) -> Iterator[None]:
        """Mark the calls of a `with` block as a replay of earlier turns."""
        self.is_replaying, self.is_repeating = True, is_repeating
        try:
            yield
        finally:
            self.is_replaying = self.is_repeating = False

    def begin_load(self) -> None:
        self._call, self.answer = LOADING, None

    def begin_call(self, *, is_a_turn: bool = True) -> int:
        """Start a new call, and return the number that its answer must carry.

        `is_a_turn` is false for a call to a function of a fixture or a service.
        """
        self._call += 1
        self._is_a_turn = is_a_turn
        self.answer, self.paused, self._size = None, False, 0
        self.has_streamed = False
        self.denials.clear()
        self._denied.clear()
        if self._pieces.tell():  # A call that broke has left part of its reply.
            self._pieces = StringIO(newline="")
            self._stream.feed("", last=True)
        return self._call

    @property
    def reply(self) -> str:
        assert isinstance(self.answer, Reply)
        return self.answer.text

    def failed_paths(self, number: int) -> list[str]:
        """Return `Raised.failed_paths` for the error that ended the call, if one did."""
        return self.answer.error.failed_paths(number) if isinstance(self.answer, Failed) else []

    def on_frame(self, frame: Frame) -> None:
        """Take in a frame from the sandbox. Raises ValueError if it breaks the protocol."""
        if isinstance(frame, Failed):
            # Between turns too: a background task can call `sys.exit`.
            if not isinstance(self.answer, Failed):
                self.answer = frame
        elif isinstance(frame, Lookup):
            self.lookup = frame
        elif isinstance(frame, Waited):
            if len(self.log.transcript.clock_waits) < _MAX_WAITS:
                self.log.append(entries.Waited([(frame.moment, frame.reading, frame.seconds)]))
        elif isinstance(frame, ReadContext):
            self.read_context = True
        elif isinstance(frame, ReportsTools):
            self.reports_tools = True
        elif isinstance(frame, FrameworkTools):
            self._note_framework_tools(frame.names)
        elif isinstance(frame, Extra):
            self.reports_tools |= type(frame) is Tool
            if isinstance(frame, FrameworkRan):
                self._note_framework_tools([frame.name[:200]])
            if isinstance(frame, Used) or not self.is_repeating:
                self.reports.add(frame)
            if isinstance(frame, Progress):
                self.emit("progress", self.log.mask(frame.text))
        elif isinstance(frame, Paused):
            self.paused = True
        elif isinstance(frame, Learned):  # A thread may begin an import at any time.
            self.learned[_MAX_LESSONS:] = [frame]
        elif self.answer is not None:
            raise ValueError("a frame that nothing asked for")
        elif isinstance(frame, Loaded) and self._call == LOADING:
            self.answer = frame
        elif isinstance(frame, Loaded) or frame.turn != self._call or self._call == LOADING:
            raise ValueError("a frame out of turn")
        elif self._is_a_turn and not isinstance(frame, Returned):
            self._on_text(frame)
        elif not self._is_a_turn and isinstance(frame, Returned):
            self.answer = frame
        else:
            raise ValueError("an answer of another kind")

    def _note_framework_tools(self, names: list[str]) -> None:
        if len(self.framework_tools) < _MAX_FRAMEWORK_TOOLS:
            self.framework_tools.update(names)

    def _on_text(self, frame: Piece | Reply) -> None:
        self._size += size_of(frame.text)
        if self._size > self._limit:
            raise FrameTooLarge(self._size)
        if isinstance(frame, Piece):
            self.has_streamed = True
            self._pieces.write(frame.text)
            if self.log.has_listener and (text := self._stream.feed(frame.text)):
                self.emit("piece", text)
            return
        if self._pieces.tell():
            frame.text = self._pieces.getvalue() + frame.text
            self._pieces = StringIO(newline="")
            if text := self._stream.feed("", last=True):
                self.emit("piece", text)
        self.answer = frame

    def on_log(self, data: bytes) -> None:
        if text := self._logs.add(data):
            self.emit("log", text)

    def is_new_denial(self, action: str, target: str) -> bool:
        """Note a denial, and return whether it is the first of its kind in this call.

        Clients retry, so each denial is described only once in a call.
        """
        if (action, target) in self._denied or len(self._denied) >= _MAX_DENIALS_NOTED:
            return False
        self._denied.add((action, target))
        return True

    def withdraw_denial(self, action: str, target: str) -> None:
        """Forget a denial, because the agent has got the same result in another way."""
        self._denied.discard((action, target))
        self.denials[:] = [s for s in self.denials if (s.action, s.target) != (action, target)]
        self.reports.denials.pop((action, target), None)

    def on_denial(self, step: DeniedStep) -> None:
        self.denials.append(step)
        if not self.is_repeating:
            self.reports.add_denial(step)
        if step.action == "connect":
            self.on_log(f"[spec27] {step.hint}\n".encode())

    @property
    def printed(self) -> str:
        return self._logs.so_far

    def take_logs(self) -> str:
        """Return and clear what has been printed. The listener gets any part that it lacks."""
        whole, undelivered = self._logs.take()
        if undelivered:
            self.emit("log", undelivered)
        return whole

    def take_reports(self) -> TurnReports:
        reports, self.reports = self.reports, TurnReports(self._limit)
        return reports

    def emit(self, kind: str, text: str = "") -> None:
        """Queue an event for the listener. A replayed turn emits only its retries."""
        if not self.is_replaying or kind == "retry":
            self.log.show(kind, text)
