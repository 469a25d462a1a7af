"""Messages and descriptors over a Unix socket: host to warden, and warden to template."""

from __future__ import annotations

import _socket
import os
import struct

# The `socket` wrapper builds its enums at import, which every start would pay for.
from _socket import CMSG_SPACE, MSG_CTRUNC, SCM_RIGHTS, SHUT_WR, SOL_SOCKET, socket
from collections import deque

from spec27._frames import FrameReader, frame
from spec27._msgpack import pack, unpack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from typing import Any

NO_FOLDER = 71
"""The exit status of a sandbox that found its scratch folder gone, before any agent code."""

_CLOSE_ON_EXEC = getattr(_socket, "MSG_CMSG_CLOEXEC", 0)
_MAX_MESSAGE = 16 * 2**20
_ROOM_FOR_DESCRIPTORS = CMSG_SPACE(8 * 4)


def close_all(descriptors: Iterable[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


class Link:
    """Owns the socket, and every descriptor given to `send` or not yet taken."""

    # The host has a faster codec to put in their place.
    encode: Callable[[Any], bytes] = staticmethod(pack)
    decode: Callable[[bytes], Any] = staticmethod(unpack)

    def __init__(self, descriptor: int, *, blocking: bool, takes_descriptors: bool = False) -> None:
        self.fd = descriptor
        self._socket = socket(fileno=descriptor)
        self._socket.setblocking(blocking)
        os.set_inheritable(descriptor, False)
        self._room = _ROOM_FOR_DESCRIPTORS if takes_descriptors else 0
        self._reader = FrameReader(_MAX_MESSAGE)
        self._unsent: deque[tuple[bytes, Sequence[int]]] = deque()
        self._batches: deque[list[int]] = deque()

    def send(self, message: Sequence[object], descriptors: Sequence[int] = ()) -> bool:
        """Queue a message and send what fits. False means: `flush` once writable."""
        self._unsent.append((frame(self.encode(message)), descriptors))
        return self.flush()

    def flush(self) -> bool:
        while self._unsent:
            data, descriptors = self._unsent[0]
            rights = struct.pack(f"{len(descriptors)}i", *descriptors)
            try:
                sent = self._socket.sendmsg(
                    [data], [(SOL_SOCKET, SCM_RIGHTS, rights)] if rights else []
                )
            except ConnectionError:
                sent = len(data)  # The peer is gone, which the reading side reports.
            except OSError:
                return False  # Full, of bytes or of descriptors in flight.
            close_all(descriptors)
            if sent < len(data):
                self._unsent[0] = (data[sent:], ())
            else:
                self._unsent.popleft()
        return True

    def receive(self) -> list[Any]:
        """Read once. Raises EOFError when the peer is gone, and ValueError on garbage."""
        try:
            data, ancillary, flags, _ = self._socket.recvmsg(65536, self._room, _CLOSE_ON_EXEC)
        except BlockingIOError:
            return []
        except ConnectionError:
            raise EOFError from None
        if not data:
            raise EOFError
        if self._room and (ancillary or flags & MSG_CTRUNC):
            batch = [fd for _, _, rights in ancillary for (fd,) in struct.iter_unpack("i", rights)]
            for descriptor in batch:
                os.set_inheritable(descriptor, False)
            if flags & MSG_CTRUNC:
                close_all(batch)
                batch = []
            self._batches.append(batch)
        self._reader.feed(data)
        return [self.decode(body) for body in iter(self._reader.next, None)]

    def take_descriptors(self) -> list[int]:
        """Those of the next message that carried any; none if this process had no room."""
        return self._batches.popleft()

    def finish(self) -> None:
        """Show the peer an end of file, even if a forked process holds a copy of the socket."""
        self._socket.shutdown(SHUT_WR)

    def close(self) -> None:
        while self._unsent:
            close_all(self._unsent.pop()[1])
        while self._batches:
            close_all(self._batches.pop())
        self._socket.close()
