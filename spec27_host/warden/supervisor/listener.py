"""Serve one filter's questions. A process can have only one listener, so forks share it."""

from __future__ import annotations

import errno
import os
import select
from contextlib import suppress

from spec27_host.warden import processes
from spec27_host.warden.policy.path_calls import PATH_CALLS
from spec27_host.warden.policy.paths import is_within
from spec27_host.warden.policy.syscall_numbers import numbers
from spec27_host.warden.supervisor import child_signals, metadata, targets
from spec27_host.warden.supervisor.caller import Caller, switch_directly
from spec27_host.warden.supervisor.path_call import PathCall
from spec27_host.warden.supervisor.paths import PathUse, uses_in
from spec27_host.warden.supervisor.socket_calls import SocketCalls
from spec27_host.warden.workdir.lazy_copy import TooSlow

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spec27_host.warden.main import Warden
    from spec27_host.warden.policy.confinement import Confinement

_MAX_ANCESTORS = 10_000


class Listener:
    """It closes itself when the last process under its filter has gone.

    `first` is the process that was launched, and `writable` the folder that it may write.
    """

    def __init__(
        self, warden: Warden, fd: int, confinement: Confinement, first: int, writable: str
    ) -> None:
        self._warden = warden
        self._fd = fd
        self._view = confinement.view
        self._denials = confinement.denials
        self._first = first
        self._writable = writable
        self._sockets = SocketCalls(warden, confinement, self._answer_late)
        self._names = {number: name for name, number in numbers().items()}
        self._poll = select.poll()
        self._poll.register(fd, select.POLLIN)
        switch_directly(fd)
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
            self._sockets.close()

    def _serve(self, caller: Caller) -> None:
        name = self._names[caller.number]
        if name == "rt_sigaction":
            with suppress(OSError):
                child_signals.restart_calls(caller)
            caller.answer(go_ahead=True)
            return
        uses, unreadable = [], 0
        try:
            uses = uses_in(caller, name)
        except OSError as error:
            unreadable = error.errno or errno.EFAULT
        if name in PATH_CALLS and self._is_plain_read(uses):
            caller.answer(go_ahead=True)
            return
        is_head = caller.thread in self._warden.heads or caller.thread == self._first
        head = caller.thread if is_head else self._head_of(caller.pid)
        if not head:
            caller.answer(errno.EPERM)  # A stray, whose conversation is over.
            return
        cell = self._warden.heads.get(head)
        if unreadable and cell and cell.workdir and cell.workdir.lazy:
            caller.answer(unreadable)  # Going ahead could show it a placeholder.
            return
        call = PathCall(caller, uses, cell)
        try:
            call.prepare(quick=True)
        except TooSlow:
            self._warden.loop.in_thread(
                lambda: call.prepare(quick=False), lambda _: self._decide(caller, name, head, call)
            )
        else:
            self._decide(caller, name, head, call)

    def _is_plain_read(self, uses: list[PathUse]) -> bool:
        if self._denials is None or self._view.recipe.trace_reads or len(uses) != 1:
            return False
        return self._denials.is_plain_read(uses[0])

    def _decide(self, caller: Caller, name: str, head: int, call: PathCall) -> None:
        if call.is_answered or self._fd < 0:
            return
        # The host must hear of a denial before the agent can go on, and answer its turn.
        self._report_denials(head, call.uses)
        try:
            if call.error:
                caller.answer(call.error)
            elif name in metadata.LAYOUTS:
                metadata.change(caller, name, lambda file: self._may_write(head, file))
                caller.answer()
            elif name in PATH_CALLS:
                caller.answer(go_ahead=True)
            elif name in ("socket", "connect", "listen"):
                self._sockets.serve(caller, name, head, lambda file: self._owns(head, file))
            else:
                targets.check(caller, name, head, self._head_of)
                caller.answer(go_ahead=True)
        except OSError as error:
            caller.answer(error.errno or errno.EPERM)

    def _report_denials(self, head: int, uses: list[PathUse]) -> None:
        cell = self._warden.heads.get(head)
        if cell is not None and cell.has_namespace:
            uses = [use for use in uses if not is_within(use.path, "/dev/shm")]
        if self._denials is not None and uses:
            own, workdir = (cell.scratch, cell.workdir) if cell else (self._writable, None)
            for denial in self._denials.find(uses, own, workdir):
                self._warden.on_denial(head, denial)

    def _answer_late(self, caller: Caller, error: int) -> None:
        if self._fd >= 0:
            caller.answer(error)

    def _head_of(self, pid: int) -> int:
        """The conversation's first process, or else the template's. 0 for any other process."""
        ancestor = pid
        for _ in range(_MAX_ANCESTORS):
            if ancestor in self._warden.heads or ancestor == self._first:
                return ancestor
            parent = processes.parent_of(ancestor)
            if ancestor <= 1 or (not parent and ancestor == pid):
                break
            # If an ancestor has just exited, its children have been adopted, so start again.
            ancestor = parent or pid
        return 0

    def _owns(self, head: int, file: int) -> bool:
        cell = self._warden.heads.get(head)
        path = os.readlink(f"/proc/self/fd/{file}")
        if cell is not None and cell.has_namespace and is_within(path, "/dev/shm"):
            # The machine's own /dev/shm goes by the same name.
            with suppress(OSError):
                own = os.lstat(cell.scratch + path.removeprefix("/dev"))
                return os.path.samestat(own, os.fstat(file))
        return is_within(path, self._writable if cell is None else cell.scratch)

    def _may_write(self, head: int, file: int) -> bool:
        nameless = os.fstat(file).st_nlink == 0
        path = os.readlink(f"/proc/self/fd/{file}")
        return nameless or self._owns(head, file) or self._view.is_writable(path)
