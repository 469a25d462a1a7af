"""Give a command's servers the ports that they ask for, without taking any of the machine's.

Each socket is really bound to a free port at a loopback address of the conversation's own, and the
conversation's connections to the port that it asked for are led there.
"""

from __future__ import annotations

import _socket
import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from spec27._confine.libc import call
from spec27_host.warden.supervisor.allowed_hosts import canonical
from spec27_host.warden.supervisor.sockets import packed_address

RESERVED = "127.227."
"""How every private address begins. No conversation may connect to another's."""
_MAX_PORTS = 1024


class PrivatePorts:
    """One conversation's ports. `declared` is private even before the command listens on it."""

    def __init__(self, declared: int) -> None:
        first, second = os.urandom(2)
        self._address = f"{RESERVED}{first}.{second}"
        self._declared = declared
        self._asked: dict[int, int] = {}
        """For each real port, the one that was asked for."""
        self._listening: dict[int, int] = {}
        """The reverse, for the sockets that listen."""

    def bind(self, descriptor: int, port: int) -> None:
        with _borrowed(descriptor) as server:
            address = packed_address(server.family, self._address_for(server), 0)
            call("bind", descriptor, address, len(address))
            real = server.getsockname()[1]
        self._asked[real] = port or real

    def listen(self, descriptor: int, backlog: int) -> None:
        with _borrowed(descriptor) as server:
            if server.family == _socket.AF_UNIX:
                server.listen(backlog)
                return
            if not server.getsockname()[1]:
                self.bind(descriptor, 0)
            address, real = server.getsockname()[:2]
            if canonical(address) != self._address or len(self._listening) >= _MAX_PORTS:
                raise OSError(errno.EACCES, "")
            server.listen(backlog)
        self._listening[self._asked.get(real, real)] = self._listening[real] = real

    def has(self, address: str, port: int) -> bool:
        """Whether a connection to this port of the machine is for one of the conversation's own."""
        is_own = address == self._address or not address.startswith(RESERVED)
        return is_own and (port == self._declared or port in self._listening)

    def connect(self, descriptor: int, port: int) -> int:
        """Connect a socket to a private port, and return the error number or 0. This may block."""
        if port not in self._listening:
            return errno.ECONNREFUSED
        try:
            with _borrowed(descriptor) as client:
                place = self._address_for(client), self._listening[port]
                address = packed_address(client.family, *place)
            call("connect", descriptor, address, len(address))
        except OSError as error:
            return error.errno or errno.EIO
        return 0

    def _address_for(self, socket: _socket.socket) -> str:
        """Return the private address in a socket's family. IPv6 has only one for loopback."""
        if socket.family == _socket.AF_INET:
            return self._address
        with suppress(OSError):
            socket.setsockopt(_socket.IPPROTO_IPV6, _socket.IPV6_V6ONLY, 0)
        return f"::ffff:{self._address}"


@contextmanager
def _borrowed(descriptor: int) -> Iterator[_socket.socket]:
    socket = _socket.socket(fileno=descriptor)
    try:
        yield socket
    finally:
        socket.detach()
