"""One conversation, from the guest's side. The host's `protocol.py` lists the frames."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from time import monotonic
from types import AsyncGeneratorType, GeneratorType

from spec27 import _channel, _context, context
from spec27._python import failures, tool_reports
from spec27._python.debugger import Debugger
from spec27._python.replies import piece_text, reply_text
from spec27._python.wire import Wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spec27._python.lesson import Lesson
    from spec27._python.repeatable import Repeatable

ABOUT_WORK = ("work left", "late work", "bring forward")
"""The calls from the host that the guest answers itself, and a fixture does not."""
_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


class Session:
    """The state of one conversation in its sandbox, and the messages that it sends the host."""

    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.turn = -1
        self.repeatable: Repeatable | None = None
        self._debugger = Debugger(wire)
        self._turn_began = 0.0
        self._reports_tools = False
        self._lesson: Lesson | None = None

    def take_settings(self, settings: dict[str, Any]) -> None:
        vars(context).update(settings["context"])
        for name, value in settings["env"].items():
            os.environb[name] = value
        _channel.wire, _channel.settings = self.wire, settings
        self._debugger.mode = settings["debugger"]
        if settings["awaits_late_work"] and not settings["serves"]:
            from spec27._python import timed_waits

            timed_waits.install()
        if settings["moment"] is not None:
            from spec27._python.repeatable import Repeatable

            self.repeatable = Repeatable(
                settings["seed"],
                settings["moment"],
                settings["waits"],
                is_replayed=settings["is_replayed"],
            )
            _channel.share_clock = self.repeatable.share
        if settings["report_lookups"]:
            sys.addaudithook(self._report_lookup)
        if settings["learn"]:
            from spec27._python.lesson import Lesson

            self._lesson = Lesson()
        _context.on_read = self._report_context_read

    def _report_context_read(self) -> None:
        """Tell the host that the agent read its context while it was loading.

        This is sent at once, since a load that goes on to crash or hang can send nothing later.
        """
        _context.on_read = None
        _channel.tell("readcontext")

    def _report_lookup(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Tell the host of each name lookup.

        The warden sees only addresses, and a refusal is more useful if it names the host.
        """
        if event == "socket.getaddrinfo" and self.wire.is_owner:
            host, port = (a.decode("latin-1") if isinstance(a, bytes) else a for a in arguments[:2])
            self.wire.send("lookup", str(host)[:255], str(port)[:20])

    def begin(self, message: list[Any]) -> str:
        """Start a turn, and return the user's text."""
        _, self.turn, text, moment, stops = message
        self._turn_began = monotonic()
        if self.repeatable is not None:
            self.repeatable.begin(moment)
        if stops:
            self._debugger.stop_in_the_agent()
        assert isinstance(text, str)
        return text

    def stream(self, piece: object) -> None:
        if text := piece_text(piece):
            self.wire.send("piece", self.turn, text)

    def reply(self, value: object) -> None:
        if isinstance(value, GeneratorType):
            for piece in value:
                self.stream(piece)
            value = None
        self._debugger.after_a_turn()
        text = reply_text(value)
        self.report_imports()
        self.answer("reply", self.turn, text, monotonic() - self._turn_began)

    def report_imports(self) -> None:
        """Tell the host what the agent has imported, so that the next template can preload it.

        This is sent once, and only if the host asked for it.
        """
        if (lesson := self._lesson) is not None:
            self._lesson = None
            lesson.finish()

    def report_work(self, number: int, question: str) -> None:
        """Answer "work left", which is about any work, or a call about that of the turns."""
        from spec27._python import background, late_work

        if question == "work left":
            found = b"yes" if background.has_work_left() else b""
        else:
            found = late_work.answer(question)
        self.answer("returned", number, found)

    def fail(self, error: BaseException) -> None:
        self._debugger.after_a_turn(error)
        self.report_failure(failures.describe(error))

    def report_failure(self, description: dict[str, object]) -> None:
        self.answer("failed", self.turn, description)

    def answer(self, *message: object) -> None:
        """Send the message that ends the host's current request, after any pending output."""
        # The agent may have put buffered streams in place of ours, and what it has printed
        # belongs to this turn.
        _flush(sys.stdout)
        _flush(sys.stderr)
        if not self._reports_tools and tool_reports.are_made():
            self._reports_tools = True
            self.wire.send("reportstools")
        self.wire.send(*message)

    def end(self) -> None:
        """Run exit handlers, flush open files, and exit.

        Python's full shutdown would touch, and so copy, every page that the template shares.
        """
        try:
            atexit._run_exitfuncs()
            # A template's objects are frozen, so these are only the conversation's own.
            for file in [item for item in gc.get_objects() if type(item) in _FILES]:
                _flush(file)
        finally:
            os._exit(0)


def is_async(value: object) -> bool:
    return isinstance(value, AsyncGeneratorType) or hasattr(type(value), "__await__")


def _flush(file: Any) -> None:
    try:
        file.flush()
    except Exception:
        return  # It is closed, or is something that cannot flush.
