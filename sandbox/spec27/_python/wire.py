"""The guest's end of the two pipes."""

from __future__ import annotations

import os
from _thread import allocate_lock

from spec27._frames import FrameReader, frame
from spec27._msgpack import pack, unpack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PIPE_CLOSED = 74  # EX_IOERR


class Wire:
    """Sends frames to the host and receives them. The process exits if a pipe closes."""

    def __init__(self, inbox: int, outbox: int) -> None:
        self.inbox = inbox
        self._outbox = outbox
        os.set_inheritable(inbox, False)
        os.set_inheritable(outbox, False)
        self._reader = FrameReader()
        self._lock = allocate_lock()
        self._owner = os.getpid()

    @property
    def is_owner(self) -> bool:
        """Whether this is the sandbox's own process, and not a fork that the agent made."""
        return os.getpid() == self._owner

    def send(self, *message: object) -> None:
        if not self.is_owner:
            os._exit(0)  # The agent forked, and its copy has returned from `process` too.
        data = memoryview(frame(pack(message)))
        with self._lock:
            try:
                while data:
                    data = data[os.write(self._outbox, data) :]
            except OSError:
                os._exit(_PIPE_CLOSED)

    def buffered(self) -> list[Any] | None:
        """Return the next message if it has already been read, or else None."""
        body = self._reader.next()
        return None if body is None else unpack(body)

    def read(self) -> None:
        """Read once from the host's pipe into the buffer. This blocks until there is data."""
        try:
            data = os.read(self.inbox, 65536)
        except OSError:
            data = b""
        if not data:
            os._exit(_PIPE_CLOSED)
        self._reader.feed(data)

    def receive(self) -> list[Any]:
        while (message := self.buffered()) is None:
            self.read()
        return message
