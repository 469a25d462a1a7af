"""Serve one filter's questions. A process can have only one listener, so forks share it."""

from __future__ import annotations

import errno
import os
import select
from contextlib import suppress

from spec27_host.warden import processes
from spec27_host.warden.policy.paths import is_within
from spec27_host.warden.policy.syscall_numbers import numbers
from spec27_host.warden.policy.view import View
from spec27_host.warden.supervisor import metadata, targets
from spec27_host.warden.supervisor.allowed_hosts import AllowedHosts
from spec27_host.warden.supervisor.caller import Caller
from spec27_host.warden.supervisor.sockets import Outcome, SocketCall

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spec27_host.warden.main import Warden


class Listener:
    """It closes itself when the last process under its filter has gone.

    `first` is the process that was launched, and `home` the folder that it may write.
    """

    def __init__(self, warden: Warden, fd: int, view: View, first: int, home: str) -> None:
        self._warden = warden
        self._fd = fd
        self._view = view
        self._first = first
        self._home = home
        recipe = view.recipe
        self._hosts = None if recipe.open_network else AllowedHosts(recipe.allow_hosts)
        self._names = {number: name for name, number in numbers().items()}
        self._poll = select.poll()
        self._poll.register(fd, select.POLLIN)
        warden.loop.watch(fd, self._on_ready)

    def _on_ready(self) -> None:
        # Asking for a call when there is none would block.
        events = sum(mask for _, mask in self._poll.poll(0))
        if events & select.POLLIN:
            with suppress(OSError):  # The caller has just died.
                self._serve(Caller(self._fd))
        elif events & select.POLLHUP:
            self._warden.loop.unwatch(self._fd)
            os.close(self._fd)
            self._fd = -1

    def _serve(self, caller: Caller) -> None:
        name = self._names[caller.number]
        head = self._head_of(caller.pid)
        try:
            if not head:
                raise OSError(errno.EPERM, "")  # A stray, whose conversation is over.
            if name in metadata.LAYOUTS:
                metadata.change(caller, name, lambda file: self._may_write(head, file))
                caller.answer()
            elif name in ("connect", "listen"):
                work = SocketCall(caller, name, self._hosts, lambda file: self._owns(head, file))
                # Even a non-blocking socket can be made blocking by the time that we use it.
                self._warden.loop.in_thread(work.run, lambda end: self._finish(caller, head, end))
            else:
                targets.check(caller, name, head, self._head_of)
                caller.answer(go_ahead=True)
        except OSError as error:
            caller.answer(error.errno or errno.EPERM)

    def _finish(self, caller: Caller, head: int, outcome: Outcome) -> None:
        error, refused = outcome
        if refused is not None:
            self._warden.on_refusal(head, *refused)
        if self._fd >= 0:
            caller.answer(error)

    def _head_of(self, pid: int) -> int:
        """The conversation's first process, or else the template's. 0 for any other process."""
        while pid > 1 and pid not in self._warden.heads and pid != self._first:
            pid = processes.parent_of(pid)
        return pid if pid > 1 else 0

    def _owns(self, head: int, file: int) -> bool:
        cell = self._warden.heads.get(head)
        path = os.readlink(f"/proc/self/fd/{file}")
        if cell is not None and cell.has_namespace and is_within(path, "/dev/shm"):
            # The machine's own /dev/shm goes by the same name.
            with suppress(OSError):
                own = os.lstat(cell.scratch + path.removeprefix("/dev"))
                return os.path.samestat(own, os.fstat(file))
        return is_within(path, self._home if cell is None else cell.scratch)

    def _may_write(self, head: int, file: int) -> bool:
        nameless = os.fstat(file).st_nlink == 0
        path = os.readlink(f"/proc/self/fd/{file}")
        return nameless or self._owns(head, file) or self._view.is_writable(path)
