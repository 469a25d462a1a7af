"""Serve one filter's calls of `socket`, `connect`, `bind` and `listen`."""

from __future__ import annotations

import _socket
import errno
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from spec27._link import close_all
from spec27_host.warden import processes
from spec27_host.warden.keeper import Keeper
from spec27_host.warden.policy.confinement import Confinement
from spec27_host.warden.supervisor.allowed_hosts import AllowedHosts, OpenNetwork, canonical
from spec27_host.warden.supervisor.caller import AT_FDCWD, Caller, signed, take_descriptor
from spec27_host.warden.supervisor.denials import is_routine
from spec27_host.warden.supervisor.diverter import Diverter
from spec27_host.warden.supervisor.private_ports import PrivatePorts
from spec27_host.warden.supervisor.sockets import (
    Outcome,
    SocketCall,
    address_in,
    denial_of,
    destination_in,
    unix_path,
)

_MAX_UNUSED_SOCKETS = 512


class SocketCalls:
    """Decides the socket calls of all the processes under one filter.

    `answer` ends a call that has had to wait.
    """

    def __init__(
        self, keeper: Keeper, confinement: Confinement, answer: Callable[[Caller, int], object]
    ) -> None:
        self._keeper = keeper
        self._answer = answer
        recipe, machine = confinement.recipe, confinement.machine
        self._is_confined = recipe.isolation != "process"
        self._diverts = confinement.diverts
        self._can_take = confinement.can_take_sockets
        self._hosts: AllowedHosts | OpenNetwork = (
            OpenNetwork(recipe.metadata_addresses)
            if recipe.open_network
            else AllowedHosts(recipe.allow_hosts)
        )
        # An agent could change the address of a call that goes ahead, after it has been checked.
        self._makes_connections = self._diverts or machine.can_take_sockets
        self._made: dict[int, int] = {}
        """By inode, the sockets that the warden made for the agent and that are not yet in use."""

    def serve(self, caller: Caller, name: str, root_pid: int, owns: Callable[[int], bool]) -> None:
        """Answer a call, now or later, or raise the OSError that the call is to fail with.

        `owns` says whether an open file is the conversation's.
        """
        if name == "socket":
            self._serve_socket(caller, root_pid)
            return
        diverter = self._diverter_of(root_pid)
        if name == "bind" or (name == "listen" and diverter and diverter.ports):
            self._serve_privately(caller, name, diverter.ports if diverter else None)
            return
        if name == "listen" and self._diverts and isinstance(self._hosts, OpenNetwork):
            self._listen(caller, root_pid)
            return
        if not self._is_confined and not _is_internet(address_in(caller)):
            caller.answer(go_ahead=True)
            return
        if name == "connect":
            with suppress(OSError):  # The call fails by itself.
                self._report_unix_socket(caller, root_pid, owns)
        if not self._makes_connections:
            if denial := denial_of(destination_in(address_in(caller)), self._hosts):
                self._finish(caller, root_pid, (errno.EACCES, denial))
            else:
                caller.answer(go_ahead=True)
            return
        socket_call = SocketCall(caller, name, self._take(caller), self._hosts, owns)
        if self._diverts and socket_call.destination is not None:
            self._divert(caller, root_pid, socket_call)
        else:
            # Even a non-blocking socket can be made blocking by the time that we use it.
            self._keeper.loop.in_thread(
                socket_call.run, lambda end: self._finish(caller, root_pid, end)
            )

    def _diverter_of(self, root_pid: int) -> Diverter | None:
        sandbox = self._keeper.sandboxes_by_pid.get(root_pid)
        return sandbox.diverter if sandbox else None

    def _serve_privately(self, caller: Caller, name: str, ports: PrivatePorts | None) -> None:
        """Bind or listen for a command that serves HTTP."""
        address = address_in(caller) if name == "bind" else b""
        made = None if self._can_take else self._made.get(self._inode_in(caller))
        # A bind that goes ahead cannot make a port public, since listening checks the address.
        if ports is None or (address and not _is_internet(address)) or not (self._can_take or made):
            caller.answer(go_ahead=True)
            return
        server = os.dup(made) if made else self._take(caller)
        try:
            caller.confirm()
            if name == "bind":
                ports.bind(server, int.from_bytes(address[2:4], "big"))
            else:
                ports.listen(server, signed(caller.arguments[1]))
        finally:
            os.close(server)
        caller.answer()

    def _listen(self, caller: Caller, root_pid: int) -> None:
        """Listen on the agent's socket, and note its address.

        The gateway must be able to tell a server of the agent's own from a real service.
        """
        if not self._can_take and self._inode_in(caller) not in self._made:
            caller.answer(go_ahead=True)  # The warden made every TCP socket, so this is not TCP.
            return
        server = _socket.socket(fileno=self._take(caller))
        try:
            caller.confirm()
            server.listen(signed(caller.arguments[1]))
            place, sandbox = server.getsockname(), self._keeper.sandboxes_by_pid.get(root_pid)
        finally:
            server.close()
        if isinstance(place, tuple) and sandbox is not None and sandbox.diverter is not None:
            sandbox.diverter.listening.append((canonical(place[0]), place[1]))
        caller.answer()

    def _inode_in(self, caller: Caller) -> int:
        """Return the inode of the socket that is the call's first argument."""
        return os.stat(f"/proc/{caller.thread}/fd/{signed(caller.arguments[0])}").st_ino

    def _serve_socket(self, caller: Caller, root_pid: int) -> None:
        """Make a TCP socket for an observed agent, or refuse one to any other agent.

        The filter passes on this call where the warden cannot take the agent's own sockets. It also
        passes on an observed agent's wish for a resolver's UDP socket, which is refused.
        """
        if not self._diverts:
            self._finish(caller, root_pid, (errno.EACCES, ("connect", "", "network")))
            return
        family, kind = map(signed, caller.arguments[:2])
        if kind & 0xF == _socket.SOCK_DGRAM:
            if (diverter := self._diverter_of(root_pid)) and _is_bare(caller, root_pid):
                diverter.report_bare_lookup()
            raise OSError(errno.EACCES, "")
        made = _socket.socket(family, _socket.SOCK_STREAM | kind & os.O_NONBLOCK).detach()
        self._made[os.fstat(made).st_ino] = made
        if len(self._made) > _MAX_UNUSED_SOCKETS:
            os.close(self._made.pop(next(iter(self._made))))
        caller.answer_with(made, close_on_exec=bool(kind & os.O_CLOEXEC))

    def _take(self, caller: Caller) -> int:
        """Return the socket that a call is about, for the warden to use and close."""
        number = signed(caller.arguments[0])
        if self._can_take:
            return take_descriptor(caller.pid, number)
        if (inode := self._inode_in(caller)) not in self._made:
            is_repeated = caller.arguments[2] and _is_internet(address_in(caller))
            raise OSError(errno.EISCONN if is_repeated else errno.EACCES, "")
        return self._made.pop(inode)

    def _divert(self, caller: Caller, root_pid: int, socket_call: SocketCall) -> None:
        """Pass a connection to the gateway. A template that connects is unfit to be forked."""
        sandbox, template = (
            self._keeper.sandboxes_by_pid.get(root_pid),
            self._keeper.templates.get(root_pid),
        )
        if sandbox is not None and sandbox.diverter is not None and not socket_call.is_connected():
            answer = partial(self._answer, caller)
            sandbox.diverter.divert(socket_call, answer, _is_bare(caller, root_pid))
            return
        socket_call.close()
        if template is not None:
            template.pool.on_preload_failure(template, "uses the network, which must be observed")
        raise OSError(errno.EISCONN if sandbox else errno.ENETUNREACH, "")

    def _report_unix_socket(
        self, caller: Caller, root_pid: int, owns: Callable[[int], bool]
    ) -> None:
        """Report a denial if the call connects to a Unix socket that the agent may not use."""
        if (path := unix_path(address_in(caller))) is None:
            return
        file = caller.locate(AT_FDCWD, path)
        try:
            real = os.readlink(f"/proc/self/fd/{file}")
            is_refused = not owns(file) or (self._diverts and not self._can_take)
            if is_refused and not is_routine(real):
                self._keeper.on_denial(root_pid, ("connect", real, "socket"))
        finally:
            os.close(file)

    def _finish(self, caller: Caller, root_pid: int, outcome: Outcome) -> None:
        error, denial = outcome
        if denial is not None:
            self._keeper.on_denial(root_pid, denial)
        self._answer(caller, error)

    def close(self) -> None:
        close_all(self._made.values())
        self._made.clear()


def _is_bare(caller: Caller, root_pid: int) -> bool:
    """Whether the caller was started without the variables that lead it to the gateway."""
    if root_pid in (caller.thread, caller.pid):
        return False
    return b"SPEC27_GATEWAY_CA=" not in processes.read(f"/proc/{caller.thread}/environ")


def _is_internet(address: bytes) -> bool:
    return int.from_bytes(address[:2], "little") in (_socket.AF_INET, _socket.AF_INET6)
