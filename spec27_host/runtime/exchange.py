"""What a sandbox has sent towards its next answer. No I/O: frames go in, events come out."""

from collections import deque
from io import StringIO
from typing import Any

from spec27._frames import FrameTooLarge
from spec27_host.events import Event
from spec27_host.runtime.logs import Logs
from spec27_host.runtime.masking import MaskedStream, Masker
from spec27_host.runtime.protocol import (
    Failed,
    Frame,
    Learned,
    Loaded,
    Lookup,
    Paused,
    Piece,
    Reply,
)

LOADING = -1
_BACKLOG = 64  # Past this many unheard events, text is joined, up to the size below.
_JOINED = 16_384


def size_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


class Exchange:
    def __init__(self, conversation_id: str, mask: Masker, limit: int, *, heard: bool) -> None:
        self.index = LOADING
        self.answer: Loaded | Reply | Failed | None = None
        self.learned: Learned | None = None
        self.lookup: Lookup | None = None
        self.refusal: str | None = None
        """The last connection that was refused in this turn, with its remedy."""
        self.paused = False
        self.events: deque[Event] = deque()
        self._id = conversation_id
        self._limit = limit
        self._heard = heard
        self._logs = Logs(mask)
        self._log_index = 0
        self._stream = MaskedStream(mask)
        self._pieces = StringIO(newline="")
        self._size = 0

    def reset(self) -> None:
        """Another sandbox is about to load."""
        self.index, self.answer = LOADING, None

    def begin_turn(self) -> None:
        self.index += 1
        self.answer, self.refusal, self.paused, self._size = None, None, False, 0

    def on_frame(self, frame: Frame) -> None:
        """Raises ValueError for a frame that is not allowed now."""
        if isinstance(frame, Failed):
            # Between turns too: a background task can call `sys.exit`.
            if not isinstance(self.answer, Failed):
                self.answer = frame
        elif isinstance(frame, Lookup):
            self.lookup = frame
        elif isinstance(frame, Paused):
            if not self.paused:
                self.paused = True
                self.emit("paused")
        elif self.answer is not None:
            raise ValueError("a frame that nothing asked for")
        elif isinstance(frame, Learned):
            self.learned = frame
        elif isinstance(frame, Loaded) and self.index == LOADING:
            self.answer = frame
        elif isinstance(frame, Loaded) or frame.turn != self.index or self.index == LOADING:
            raise ValueError("a frame out of turn")
        else:
            self._on_text(frame)

    def _on_text(self, frame: Piece | Reply) -> None:
        self._size += size_of(frame.text)
        if self._size > self._limit:
            raise FrameTooLarge(self._size)
        if isinstance(frame, Piece):
            self._pieces.write(frame.text)
            if self._heard and (text := self._stream.feed(frame.text)):
                self.emit("piece", text=text)
            return
        if self._pieces.tell():
            frame.text = self._pieces.getvalue() + frame.text
            self._pieces = StringIO(newline="")
            if text := self._stream.feed("", last=True):
                self.emit("piece", text=text)
        self.answer = frame

    def on_log(self, data: bytes) -> None:
        if text := self._logs.add(data):
            self.emit("log", text=text)

    def on_refusal(self, text: str) -> None:
        if text != self.refusal:  # Clients retry.
            self.refusal = text
            self.on_log(f"[spec27] {text}\n".encode())

    @property
    def printed(self) -> str:
        return self._logs.so_far

    def take_logs(self) -> str:
        whole, unheard = self._logs.take()
        if unheard:
            self.emit("log", text=unheard)
        self._log_index = self.index + 1
        return whole

    def emit(self, kind: Any, **fields: Any) -> None:
        if not self._heard:
            return
        index = self._log_index if kind == "log" else max(self.index, 0)
        last = self.events[-1] if len(self.events) >= _BACKLOG else None
        joins = last and (last.type, last.index) == (kind, index) and len(last.text) < _JOINED
        if joins and kind in ("log", "piece"):
            fields["text"] = self.events.pop().text + fields["text"]
        self.events.append(Event(type=kind, conversation_id=self._id, index=index, **fields))
