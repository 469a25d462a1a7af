"""A TCP stream that goes to the event loop only when it has to wait.

anyio's stream yields at every call, which costs a fifth of the time that the gateway adds to a
request.
"""

import os
import socket
from collections.abc import Callable, Mapping
from typing import Any

import anyio
from anyio.abc import ByteStream, SocketAttribute
from anyio.lowlevel import checkpoint

_READS_BETWEEN_YIELDS = 16  # So that a fast download cannot hold up other connections.


class TcpStream(ByteStream):
    """A byte stream that owns a connected socket. Its methods raise OSError if that breaks."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._reads = 0
        connected.setblocking(False)
        if connected.family != socket.AF_UNIX:  # Services are reached over Unix sockets.
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @classmethod
    async def connect(cls, address: str, port: int) -> "TcpStream":
        opened = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        try:
            stream = cls(opened)
            try:
                opened.connect((address, port))
            except BlockingIOError:
                await anyio.wait_writable(opened)
                if error := opened.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    raise OSError(error, os.strerror(error)) from None
        except BaseException:
            opened.close()
            raise
        return stream

    async def receive(self, max_bytes: int = 65536) -> bytes:
        self._reads += 1
        if self._reads >= _READS_BETWEEN_YIELDS:
            self._reads = 0
            await checkpoint()
        while True:
            try:
                data = self._socket.recv(max_bytes)
            except BlockingIOError:
                self._reads = 0
                await anyio.wait_readable(self._socket)
                continue
            if not data:
                raise anyio.EndOfStream
            return data

    async def send(self, item: bytes) -> None:
        unsent = memoryview(item)
        while unsent:
            try:
                unsent = unsent[self._socket.send(unsent) :]
            except BlockingIOError:
                await anyio.wait_writable(self._socket)

    async def send_eof(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    async def aclose(self) -> None:
        if self._socket.fileno() >= 0:
            anyio.notify_closing(self._socket)
            self._socket.close()

    @property
    def extra_attributes(self) -> Mapping[Any, Callable[[], Any]]:
        return {SocketAttribute.raw_socket: lambda: self._socket}
