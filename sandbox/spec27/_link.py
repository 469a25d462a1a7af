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
_MAX_MESSAGE_BYTES = 16 * 2**20
_DESCRIPTOR_BUFFER_BYTES = CMSG_SPACE(8 * 4)


def close_all(descriptors: Iterable[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


class Link:
    """One end of a Unix socket that carries messages, each with optional file descriptors.

    A link owns its socket, each descriptor that is given to `send`, and each received descriptor
    until it is taken.
    """

    # The host replaces these two with a faster codec.
    encode: Callable[[Any], bytes] = staticmethod(pack)
    decode: Callable[[bytes], Any] = staticmethod(unpack)

    def __init__(self, descriptor: int, *, blocking: bool, takes_descriptors: bool = False) -> None:
        self.fd = descriptor
        self._socket = socket(fileno=descriptor)
        self._socket.setblocking(blocking)
        os.set_inheritable(descriptor, False)
        self._descriptor_buffer_bytes = _DESCRIPTOR_BUFFER_BYTES if takes_descriptors else 0
        self._reader = FrameReader(_MAX_MESSAGE_BYTES)
        self._unsent: deque[tuple[bytes, Sequence[int]]] = deque()
        self._batches: deque[list[int]] = deque()

    def send(self, message: Sequence[object], descriptors: Sequence[int] = ()) -> bool:
        """Queue a message, and send as much as fits. Return whether everything has been sent.

        After False, call `flush` when the socket is writable.
        """
        self._unsent.append((frame(self.encode(message)), descriptors))
        return self.flush()

    def flush(self) -> bool:
        """Send as much of the queue as fits. Return whether the queue is now empty."""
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
                return False  # The socket is full, or too many descriptors are in flight.
            close_all(descriptors)
            if sent < len(data):
                self._unsent[0] = (data[sent:], ())
            else:
                self._unsent.popleft()
        return True

    def receive(self) -> list[Any]:
        """Read from the socket once, and return the messages that are now complete.

        Raises EOFError when the peer is gone, and ValueError for bytes that are not a message.
        """
        try:
            data, ancillary, flags, _ = self._socket.recvmsg(
                65536, self._descriptor_buffer_bytes, _CLOSE_ON_EXEC
            )
        except BlockingIOError:
            return []
        except ConnectionError:
            raise EOFError from None
        if not data:
            raise EOFError
        if self._descriptor_buffer_bytes and (ancillary or flags & MSG_CTRUNC):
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
        """Return the descriptors of the next message that carried any.

        The list is empty if this process could not receive them all.
        """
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
