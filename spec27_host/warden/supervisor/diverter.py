"""Redirect a conversation's TCP connections to the host's gateway.

Each observed sandbox has a channel of its own to the gateway, which carries these messages. A
TICKET numbers one call of `connect`.

    warden:  connect TICKET ADDRESS PORT OWN BARE  OWN if the conversation listens there
    gateway: decided TICKET ERRNO                  0 lets the agent connect
    warden:  connected TICKET SUCCEEDED            with the other end of the agent's socket
    warden:  bare lookup 0                         a bare process has tried to use UDP
    gateway: kill                                  end the conversation

A process is *bare* if it was started without the variables that lead it to the gateway.
"""

from __future__ import annotations

import _socket
import errno
from collections import deque
from collections.abc import Callable
from itertools import count

from spec27._confine.libc import call
from spec27._link import Link
from spec27_host.warden.loop import Loop, Peer
from spec27_host.warden.supervisor.private_ports import RESERVED, PrivatePorts
from spec27_host.warden.supervisor.sockets import packed_address

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spec27_host.warden.supervisor.sockets import SocketCall

_MAX_WAITING = 1024
_MAX_LISTENING = 1024
_ACCEPT_TIMEOUT_SECONDS = 2.0

Answer = Callable[[int], object]


class Diverter:
    """The warden's end of one sandbox's channel to the gateway.

    Its creator must take `host_end`, and send it to the host or close it.
    """

    def __init__(self, loop: Loop, kill: Callable[[], object], own_port: int) -> None:
        ours, self.host_end = (end.detach() for end in _socket.socketpair())
        self._loop = loop
        self._kill = kill
        self._peer = Peer(loop, Link(ours, blocking=False), self._on_message, self.close)
        self._tickets = count()
        self.ports = PrivatePorts(own_port) if own_port else None
        self.listening: deque[tuple[str, int]] = deque(maxlen=_MAX_LISTENING)
        """The addresses and ports on which the conversation has listened."""
        self._waiting: dict[int, tuple[SocketCall, Answer]] = {}

    def divert(self, connect_call: SocketCall, answer: Answer, is_bare: bool) -> None:
        """Ask the gateway about a call of `connect`, and connect the socket to it if it agrees.

        `answer` gets the error number with which the agent's call returns, or 0.
        """
        assert connect_call.destination is not None
        address, port = connect_call.destination
        is_local = address.startswith("127.") or address in ("::1", "::", "0.0.0.0")

        def end(error: int) -> None:
            connect_call.close()
            answer(error)

        if (ports := self.ports) and is_local and ports.has(address, port):
            self._loop.in_thread(lambda: ports.connect(connect_call.socket, port), end)
            return
        is_anothers = address.startswith(RESERVED)
        if is_anothers or not self._peer.is_open or len(self._waiting) >= _MAX_WAITING:
            end(errno.ECONNREFUSED if is_anothers else errno.ENETUNREACH)
            return
        self._waiting[ticket := next(self._tickets)] = (connect_call, answer)
        places = [address, "0.0.0.0", "::"] if is_local else [address]
        if address in ("::", "0.0.0.0"):
            places += ["127.0.0.1", "::1"]
        is_own = any((place, port) in self.listening for place in places)
        self._peer.send(["connect", ticket, address, port, is_own, is_bare])

    def report_bare_lookup(self) -> None:
        if self._peer.is_open:
            self._peer.send(["bare lookup", 0])

    def _on_message(self, message: list[Any]) -> None:
        if message[0] == "kill":
            self._kill()
            return
        _, ticket, error = message
        connect_call, answer = self._waiting.pop(ticket)
        if error:
            connect_call.close()
            answer(error)
            return

        def finish(outcome: tuple[int, int | None]) -> None:
            connect_call.close()
            error, other_end = outcome
            ends = [] if other_end is None else [other_end]
            if self._peer.is_open:
                self._peer.send(["connected", ticket, bool(ends)], ends)
            elif other_end is not None:
                _socket.close(other_end)
            answer(error)

        self._loop.in_thread(lambda: _connect_to_a_new_socket(connect_call.socket), finish)

    def close(self) -> None:
        self._peer.close()
        while self._waiting:
            connect_call, answer = self._waiting.popitem()[1]
            connect_call.close()
            answer(errno.ENETUNREACH)


def _connect_to_a_new_socket(descriptor: int) -> tuple[int, int | None]:
    """Connect the agent's socket to a new one over loopback.

    Return the error number for the agent's call, and the new socket unless that failed.
    """
    agent_socket = _socket.socket(fileno=descriptor)
    listener = None
    try:
        is_v6 = agent_socket.family == _socket.AF_INET6
        is_only_v6 = is_v6 and agent_socket.getsockopt(_socket.IPPROTO_IPV6, _socket.IPV6_V6ONLY)
        listener = _socket.socket(_socket.AF_INET6 if is_only_v6 else _socket.AF_INET)
        listener.settimeout(_ACCEPT_TIMEOUT_SECONDS)
        listener.bind(("::1" if is_only_v6 else "127.0.0.1", 0))
        listener.listen(8)
        if is_only_v6:
            host = "::1"
        elif is_v6:
            host = "::ffff:127.0.0.1"
        else:
            host = "127.0.0.1"
        error = 0
        try:
            address = packed_address(agent_socket.family, host, listener.getsockname()[1])
            call("connect", descriptor, address, len(address))
        except BlockingIOError as waiting:
            if (error := waiting.errno or 0) != errno.EINPROGRESS:
                raise
        while True:
            other_end, peer = listener._accept()  # type: ignore[attr-defined]  # noqa: SLF001
            # For this moment any program can connect, so the peer must be the agent's socket.
            own = agent_socket.getsockname()
            if (peer[0], peer[1]) == (own[0].removeprefix("::ffff:"), own[1]):
                return error, other_end
            _socket.close(other_end)
    except OSError as failure:
        return failure.errno or errno.ETIMEDOUT, None
    finally:
        agent_socket.detach()
        if listener is not None:
            listener.close()
