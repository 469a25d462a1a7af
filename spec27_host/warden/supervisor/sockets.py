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
from spec27_host.warden.supervisor.allowed_hosts import AllowedHosts, OpenNetwork, canonical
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


def destination_in(address: bytes) -> tuple[str, int] | None:
    """Return the IP address and the port in a socket's address, if it has them."""
    (family,) = struct.unpack_from("H", address)
    if family not in _ADDRESS_BYTES or len(address) < _ADDRESS_BYTES[family].stop:
        return None
    host = _socket.inet_ntop(family, address[_ADDRESS_BYTES[family]])
    return canonical(host), int.from_bytes(address[2:4], "big")


def denial_of(
    destination: tuple[str, int] | None, hosts: AllowedHosts | OpenNetwork
) -> Denial | None:
    if destination is None or (cause := hosts.refusal(*destination)) is None:
        return None
    return "connect", "{}:{}".format(*destination), cause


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
        hosts: AllowedHosts | OpenNetwork,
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
        elif destination := destination_in(address):
            self.destination = destination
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
            elif denial := denial_of(self.destination, self._hosts):
                return errno.EACCES, denial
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
