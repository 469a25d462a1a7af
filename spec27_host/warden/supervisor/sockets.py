"""Check a call of `connect` or `listen`, and make it on the agent's behalf.

Checking the system call itself covers every client, including those that would ignore a proxy.
"""

from __future__ import annotations

import _socket
import errno
import os
import struct
from collections.abc import Callable

from spec27._confine.libc import call
from spec27._link import close_all
from spec27_host.warden.supervisor.allowed_hosts import AllowedHosts, canonical
from spec27_host.warden.supervisor.caller import AT_FDCWD, Caller, signed
from spec27_host.warden.supervisor.denials import Denial

_ADDRESS_BYTES = {_socket.AF_INET: slice(4, 8), _socket.AF_INET6: slice(8, 24)}
_MAX_ADDRESS_BYTES = 128

Outcome = tuple[int, Denial | None]
"""An error number or 0, and what was denied if the error is the sandbox's doing."""


def unix_path(address: bytes) -> str | None:
    """Return the path in a Unix socket's address, or None if the address holds none."""
    if len(address) < 3 or struct.unpack_from("H", address)[0] != _socket.AF_UNIX:
        return None
    return os.fsdecode(address[2:].partition(b"\0")[0]) or None


def address_in(caller: Caller) -> bytes:
    """Return the address that a call of `connect` names."""
    size = signed(caller.arguments[2])
    if not 2 <= size <= _MAX_ADDRESS_BYTES:
        raise OSError(errno.EINVAL, "")
    return caller.memory(caller.arguments[1], size)


class SocketCall:
    """One call of `connect` or `listen`, with its arguments copied from the caller.

    It owns the warden's copy of the caller's `socket`, until `run` or `close` has been called.
    `is_own` says whether an open file is the conversation's.
    """

    def __init__(
        self,
        caller: Caller,
        name: str,
        socket: int,
        hosts: AllowedHosts | None,
        is_own: Callable[[int], bool],
    ) -> None:
        self._hosts = hosts
        self._backlog = signed(caller.arguments[1]) if name == "listen" else None
        """None for a call of `connect`."""
        self._address = b""
        self.destination: tuple[str, int] | None = None
        self.socket = socket
        self._held = [socket]
        try:
            self._domain = _domain(self._held[0])
            if self._backlog is None:
                self._read_address(caller, is_own)
            caller.confirm()
        except OSError:
            close_all(self._held)
            raise

    def _read_address(self, caller: Caller, is_own: Callable[[int], bool]) -> None:
        address = self._address = address_in(caller)
        (family,) = struct.unpack_from("H", address)
        if family == _socket.AF_UNIX:
            # An abstract name, which starts with a NUL, does not say whose socket it is.
            if (path := unix_path(address)) is None:
                raise OSError(errno.EACCES, "")
            self._held.append(caller.locate(AT_FDCWD, path))
            if not is_own(self._held[1]):
                raise OSError(errno.EACCES, "")
            self._address = address[:2] + b"/proc/self/fd/%d\0" % self._held[1]
        elif family in _ADDRESS_BYTES and len(address) >= _ADDRESS_BYTES[family].stop:
            host = _socket.inet_ntop(family, address[_ADDRESS_BYTES[family]])
            self.destination = canonical(host), int.from_bytes(address[2:4], "big")
        elif family != _socket.AF_UNSPEC:
            raise OSError(errno.EAFNOSUPPORT, "")

    def run(self) -> Outcome:
        """Make the call if it is allowed, and return its outcome.

        This may block, on a name look-up or on the connection itself.
        """
        try:
            if self._backlog is not None:
                if self._domain != _socket.AF_UNIX:
                    return errno.EACCES, ("connect", "", "listen")
                call("listen", self._held[0], self._backlog)
            elif self.destination is not None and not self._allows(*self.destination):
                address, port = self.destination
                return errno.EACCES, ("connect", f"{address}:{port}", "host")
            else:
                call("connect", self._held[0], self._address, len(self._address))
        except OSError as error:
            return error.errno or errno.EIO, None
        finally:
            close_all(self._held)
        return 0, None

    def is_connected(self) -> bool:
        borrowed = _socket.socket(fileno=self.socket)
        try:
            return bool(borrowed.getpeername())
        except OSError:
            return False
        finally:
            borrowed.detach()

    def close(self) -> None:
        close_all(self._held)

    def _allows(self, address: str, port: int) -> bool:
        hosts = self._hosts
        return hosts is None or hosts.knows(address, port) or hosts.look_up(address, port)


def _domain(descriptor: int) -> int:
    borrowed = _socket.socket(fileno=descriptor)
    try:
        return int(borrowed.family)
    finally:
        borrowed.detach()


def packed_address(family: int, host: str, port: int) -> bytes:
    """Return the bytes of a `sockaddr_in` or `sockaddr_in6`."""
    start = family.to_bytes(2, "little") + port.to_bytes(2, "big")
    packed = _socket.inet_pton(family, host)
    if family == _socket.AF_INET:
        return start + packed + bytes(8)
    return start + bytes(4) + packed + bytes(4)
