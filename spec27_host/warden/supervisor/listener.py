"""Receive the system calls that one seccomp filter passes to the supervisor, and answer them.

A process can have only one listener, so a template and all its sandboxes share one.
"""

from __future__ import annotations

import errno
import os
import select
from contextlib import suppress

from spec27_host.warden import processes
from spec27_host.warden.keeper import Keeper
from spec27_host.warden.policy.confinement import Confinement
from spec27_host.warden.policy.path_calls import PATH_CALLS
from spec27_host.warden.policy.paths import is_within
from spec27_host.warden.policy.syscall_numbers import numbers
from spec27_host.warden.supervisor import child_signals, metadata, targets
from spec27_host.warden.supervisor.caller import Caller, switch_directly
from spec27_host.warden.supervisor.path_call import PathCall
from spec27_host.warden.supervisor.paths import PathUse, uses_in
from spec27_host.warden.supervisor.socket_calls import SocketCalls
from spec27_host.warden.workdir.lazy_copy import TooSlow

_MAX_ANCESTORS = 10_000


class Listener:
    """Serves one seccomp listener, and closes it when the last process under its filter has gone.

    `launched_pid` is the process that installed the filter, and `writable` is the folder that this
    process may write.
    """

    def __init__(
        self, keeper: Keeper, fd: int, confinement: Confinement, launched_pid: int, writable: str
    ) -> None:
        self._keeper = keeper
        self._fd = fd
        self._view = confinement.view
        self._denials = confinement.denials
        self._launched_pid = launched_pid
        self._writable = writable
        self._sockets = SocketCalls(keeper, confinement, self._answer_late)
        self._names = {number: name for name, number in numbers().items()}
        self._poll = select.poll()
        self._poll.register(fd, select.POLLIN)
        switch_directly(fd)
        keeper.loop.watch(fd, self._on_ready)

    def _on_ready(self) -> None:
        # Asking for a call when there is none would block.
        events = sum(mask for _, mask in self._poll.poll(0))
        if events & select.POLLIN:
            with suppress(OSError):  # The caller has just died.
                self._serve(Caller(self._fd))
        elif events & select.POLLHUP:
            self._keeper.loop.unwatch(self._fd)
            os.close(self._fd)
            self._fd = -1
            self._sockets.close()

    def _serve(self, caller: Caller) -> None:
        """Answer a call at once if possible, or else prepare its files and then decide it."""
        name = self._names[caller.number]
        if name == "rt_sigaction":
            with suppress(OSError):
                child_signals.restart_calls(caller)
            caller.answer(go_ahead=True)
            return
        uses, read_error = [], 0
        try:
            uses = uses_in(caller, name)
        except OSError as error:
            read_error = error.errno or errno.EFAULT
        if name in PATH_CALLS and self._is_plain_read(uses):
            caller.answer(go_ahead=True)
            return
        is_root_process = (
            caller.thread in self._keeper.sandboxes_by_pid or caller.thread == self._launched_pid
        )
        root_pid = caller.thread if is_root_process else self._root_pid_of(caller.pid)
        if not root_pid:
            caller.answer(errno.EPERM)  # The caller is an orphan, whose conversation is over.
            return
        sandbox = self._keeper.sandboxes_by_pid.get(root_pid)
        if read_error and sandbox and sandbox.workdir and sandbox.workdir.lazy:
            caller.answer(read_error)  # Going ahead could show the caller a placeholder.
            return
        call = PathCall(caller, uses, sandbox)
        try:
            call.prepare(quick=True)
        except TooSlow:
            self._keeper.loop.in_thread(
                lambda: call.prepare(quick=False),
                lambda _: self._decide(caller, name, root_pid, call),
            )
        else:
            self._decide(caller, name, root_pid, call)

    def _is_plain_read(self, uses: list[PathUse]) -> bool:
        if self._denials is None or self._view.recipe.trace_reads or len(uses) != 1:
            return False
        return self._denials.is_plain_read(uses[0])

    def _decide(self, caller: Caller, name: str, root_pid: int, call: PathCall) -> None:
        """Report a prepared call's denials, and answer the call."""
        if call.is_answered or self._fd < 0:
            return
        # The host must hear of a denial before the agent can go on, and answer its turn.
        self._report_denials(root_pid, call.uses)
        try:
            if call.error:
                caller.answer(call.error)
            elif name in metadata.LAYOUTS:
                metadata.change(caller, name, lambda file: self._may_write(root_pid, file))
                caller.answer()
            elif name in PATH_CALLS:
                caller.answer(go_ahead=True)
            elif name in ("socket", "connect", "bind", "listen"):
                self._sockets.serve(caller, name, root_pid, lambda file: self._owns(root_pid, file))
            else:
                targets.check(caller, name, root_pid, self._root_pid_of)
                caller.answer(go_ahead=True)
        except OSError as error:
            caller.answer(error.errno or errno.EPERM)

    def _report_denials(self, root_pid: int, uses: list[PathUse]) -> None:
        sandbox = self._keeper.sandboxes_by_pid.get(root_pid)
        if sandbox is not None and sandbox.has_namespace:
            uses = [use for use in uses if not is_within(use.path, "/dev/shm")]
        if self._denials is not None and uses:
            scratch, workdir = (
                (sandbox.scratch, sandbox.workdir) if sandbox else (self._writable, None)
            )
            for denial in self._denials.find(uses, scratch, workdir):
                self._keeper.on_denial(root_pid, denial)

    def _answer_late(self, caller: Caller, error: int) -> None:
        """Answer a call that has had to wait, unless the listener has closed meanwhile."""
        if self._fd >= 0:
            caller.answer(error)

    def _root_pid_of(self, pid: int) -> int:
        """Return the root process of the sandbox or template that a process is in, or else 0."""
        ancestor = pid
        for _ in range(_MAX_ANCESTORS):
            if ancestor in self._keeper.sandboxes_by_pid or ancestor == self._launched_pid:
                return ancestor
            parent = processes.parent_of(ancestor)
            if ancestor <= 1 or (not parent and ancestor == pid):
                break
            # If an ancestor has just exited, its children have been adopted, so start again.
            ancestor = parent or pid
        return 0

    def _owns(self, root_pid: int, file: int) -> bool:
        """Return whether an open file is in the scratch folder of this sandbox or template."""
        sandbox = self._keeper.sandboxes_by_pid.get(root_pid)
        path = os.readlink(f"/proc/self/fd/{file}")
        if sandbox is not None and sandbox.has_namespace and is_within(path, "/dev/shm"):
            # The machine's own /dev/shm goes by the same name.
            with suppress(OSError):
                scratch = os.lstat(sandbox.scratch + path.removeprefix("/dev"))
                return os.path.samestat(scratch, os.fstat(file))
        return is_within(path, self._writable if sandbox is None else sandbox.scratch)

    def _may_write(self, root_pid: int, file: int) -> bool:
        is_unlinked = os.fstat(file).st_nlink == 0
        path = os.readlink(f"/proc/self/fd/{file}")
        return is_unlinked or self._owns(root_pid, file) or self._view.is_writable(path)
