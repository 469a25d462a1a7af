"""Keep track of the warden's processes, from the start of each sandbox until it is cleaned up."""

from __future__ import annotations

import errno
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from spec27._link import NO_FOLDER
from spec27_host.warden import processes, scratch
from spec27_host.warden.limits import LimitMonitor, LimitSampler
from spec27_host.warden.loop import Loop, Peer
from spec27_host.warden.policy.machine import Machine
from spec27_host.warden.recipe import Recipe
from spec27_host.warden.sandbox import Sandbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spec27_host.warden.sandbox import Forker, Pool
    from spec27_host.warden.supervisor.denials import Denial

_MAX_EARLY_DENIALS = 20
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM, errno.ENOSPC)
_RETRY_RELEASE_SECONDS = 0.005
# An agent gets this long to load before the start of a spare interpreter competes with it.
_SPARE_DELAY_SECONDS = 0.01
_KILL_TIMEOUT_SECONDS = 2.0  # For a killed process to die, and for its template to say so.


class Keeper:
    """The live sandboxes and templates, and the events of their lives.

    A sandbox is a tree of processes. Its *root process* is the one that was launched or forked for
    it, and the ancestor of the others. `on_shortage` is called with a pool whose sandbox could not
    start for lack of a resource.
    """

    def __init__(
        self, loop: Loop, host: Peer, scratch_root: str, on_shortage: Callable[[Pool], None]
    ) -> None:
        self.loop = loop
        self.host = host
        self.scratch_root = scratch_root
        self.children: dict[int, Callable[[int], None]] = {}
        """The warden's helpers and templates, by process id, each with a handler for its exit."""
        self.sandboxes_by_pid: dict[int, Sandbox] = {}
        """The live sandboxes, by the id of their root process."""
        self.sandboxes_by_request: dict[int, Sandbox] = {}
        self.templates: dict[int, Forker] = {}
        self.numbers = count()
        """Gives unique numbers to sandboxes and folders."""
        self._on_shortage = on_shortage
        self._exited: dict[Sandbox, float] = {}
        """Sandboxes whose root process has exited, each with a deadline for its other processes."""
        self._sampler = LimitSampler(loop)
        self._remover = scratch.FolderRemover(loop)
        self._machine: Machine | None = None
        loop.on_signal(signal.SIGCHLD, self._reap)

    def machine(self, *, confined: bool) -> Machine:
        """Return what this machine can enforce, probing it on first use.

        Unless `confined`, return a machine that enforces nothing.
        """
        if not confined:
            return Machine()
        if self._machine is None:
            self._machine = Machine(f"{self.scratch_root}/probe")
        if (mounter := self._machine.mounter) and not mounter.is_running:
            mounter.restart()
        return self._machine

    def start_monitor(
        self, recipe: Recipe, pid: int, folder: str, on_excess: Callable[[str], None], **rest: Any
    ) -> LimitMonitor | None:
        """Start to enforce a recipe's limits on a process tree. Return None if none can apply."""
        if not (processes.HAS_PROC and (recipe.memory or recipe.disk or recipe.processes)):
            return None
        self._sampler.add(monitor := LimitMonitor(recipe, pid, folder, on_excess, **rest))
        return monitor

    def new_folder(self) -> str:
        """Create a folder for a template and its sandboxes, and return its path."""
        os.mkdir(path := f"{self.scratch_root}/t{next(self.numbers)}")
        return path

    def remove_folder(self, path: str, then: Callable[[], object] = lambda: None) -> None:
        """Remove a folder, in a thread if it is large, and call `then` once it is gone."""
        if self._remover.try_remove(path):
            then()
        else:
            self.loop.in_thread(lambda: scratch.remove(path), lambda _: then())

    def claim(self, sandbox: Sandbox, request: int) -> None:
        """Assign a sandbox to a request. The host gets the sandbox as soon as it has started."""
        sandbox.request = request
        self.sandboxes_by_request[request] = sandbox
        if sandbox.pid:
            self._hand_over(sandbox)

    def on_start(self, sandbox: Sandbox, pid: int) -> None:
        """Record that a sandbox's root process exists."""
        sandbox.pid = pid
        self.sandboxes_by_pid[pid] = sandbox
        if sandbox.enforced_promises:
            with suppress(OSError):
                # The sandbox's rule for /proc/self names an inode, which lasts only while open.
                sandbox.held.append(os.open(f"/proc/{pid}", os.O_RDONLY))
        if sandbox.is_killed:
            self.kill(sandbox)
        elif sandbox.request is not None:
            self._hand_over(sandbox)
        else:
            self.loop.later(0, sandbox.pool.prepare_spare)

    def _hand_over(self, sandbox: Sandbox) -> None:
        """Send the host a sandbox's pipes, start to enforce its limits, and plan the next spare."""

        def on_excess(limit: str) -> None:
            sandbox.cause = ["limit", limit]
            self.kill(sandbox)

        pool = sandbox.pool
        details = [
            sandbox.pid,
            os.fsencode(sandbox.scratch),
            pool.wants_to_learn(sandbox),
            sandbox.enforced_promises,
        ]
        self.host.send(["started", sandbox.request, *details], sandbox.take_host_ends())
        for denial in sandbox.early_denials:
            self.on_denial(sandbox.pid, denial)
        assert sandbox.workdir is not None
        sandbox.monitor = self.start_monitor(
            pool.recipe,
            sandbox.pid,
            sandbox.scratch,
            on_excess,
            uncharged_bytes=sandbox.workdir.uncharged_bytes,
        )
        self.loop.later(0 if sandbox.template else _SPARE_DELAY_SECONDS, pool.prepare_spare)

    def on_denial(self, root_pid: int, denial: Denial) -> None:
        """Report a denial to the host, or hold it until the host has the sandbox.

        `root_pid` is the root process of the sandbox or template whose action was denied.
        """
        sandbox, template = self.sandboxes_by_pid.get(root_pid), self.templates.get(root_pid)
        if sandbox is not None and sandbox.request is not None:
            if not self.host.backed_up:
                action, target, cause = denial
                self.host.send(["denied", sandbox.request, action, os.fsencode(target), cause])
            return
        if sandbox is not None:
            early = sandbox.early_denials
        elif template is not None:
            early = template.denials
        else:
            return
        if denial not in early and len(early) < _MAX_EARLY_DENIALS:
            early.append(denial)

    def kill(self, sandbox: Sandbox) -> None:
        if sandbox in sandbox.pool.waiting:
            self.abandon(sandbox, None)
            return
        sandbox.kill()
        if sandbox.template is not None:
            self.loop.later(_KILL_TIMEOUT_SECONDS, lambda: self._kill_stuck_template(sandbox))

    def _kill_stuck_template(self, sandbox: Sandbox) -> None:
        """Kill a template that has not reported the exit of a killed sandbox.

        A template that is stopped or stuck must not keep a conversation from ending.
        """
        if sandbox.status is None and sandbox.template is not None and not sandbox.is_released:
            sandbox.template.kill()

    def abandon(self, sandbox: Sandbox, cause: list[object] | None) -> None:
        """End a sandbox that never started."""
        if sandbox in sandbox.pool.waiting:
            sandbox.pool.waiting.remove(sandbox)
        sandbox.cause = cause
        if (
            cause
            and cause[0] == "os_error"
            and cause[1] in _SHORTAGES
            and sandbox.request is not None
        ):
            self._on_shortage(sandbox.pool)
        if sandbox.template is not None:
            sandbox.template.sandboxes.pop(sandbox.number)
        self._release(sandbox)

    def on_exit(self, sandbox: Sandbox, status: int) -> None:
        """Record that a sandbox's root process has exited, and schedule the clean-up."""
        found_no_folder = status == NO_FOLDER and sandbox.workdir and sandbox.workdir.is_removed()
        if found_no_folder or (status and sandbox.has_lost_its_folder):
            sandbox.cause = ["scratch_removed"]
        sandbox.kill()  # A template reports its sandboxes' exits, and may lie.
        sandbox.status = status
        del self.sandboxes_by_pid[sandbox.pid]
        self._exited[sandbox] = time.monotonic() + _KILL_TIMEOUT_SECONDS
        self.loop.later(0, self._finish_exited)

    def _reap(self) -> None:
        """Collect the exit status of each child that has ended, and act on it."""
        while True:
            try:
                pid, wait_status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                break
            if not pid:
                break
            status = os.waitstatus_to_exitcode(wait_status)
            if pid in self.children:
                self.children.pop(pid)(status)
            elif pid == self._mounter_pid() and self._machine and self._machine.mounter:
                self._machine.mounter.close()
            elif pid in self.sandboxes_by_pid:
                self.on_exit(self.sandboxes_by_pid[pid], status)
        self._finish_exited()

    def _mounter_pid(self) -> int:
        return self._machine.mounter.pid if self._machine and self._machine.mounter else 0

    def _orphans(self) -> list[int]:
        """Return the warden's children that belong to no live sandbox, template or helper.

        A sandbox's root process adopts the orphans below it. So an orphan reaches the warden only
        when that root process has died.
        """
        children = set(processes.children_of(os.getpid())) - {self._mounter_pid()}
        return [
            pid for pid in children if pid not in self.children and pid not in self.sandboxes_by_pid
        ]

    def _finish_exited(self) -> None:
        """Kill the orphans, and release exited sandboxes once no orphan is left or time is up."""
        orphans = self._orphans()
        for pid in orphans:
            processes.kill_tree(pid, self.children)
        now = time.monotonic()
        for sandbox, deadline in list(self._exited.items()):
            if not orphans or now >= deadline:
                del self._exited[sandbox]
                self._release(sandbox)
        if self._exited:
            self.loop.later(_KILL_TIMEOUT_SECONDS, self._finish_exited)

    def _release(self, sandbox: Sandbox) -> None:
        """Free a sandbox's resources, remove or keep its scratch folder, and send `ended`."""
        if sandbox.workdir is not None and not sandbox.workdir.close():
            self.loop.later(_RETRY_RELEASE_SECONDS, lambda: self._release(sandbox))
            return
        if sandbox.request is not None:
            del self.sandboxes_by_request[sandbox.request]
        sandbox.release()
        kept_path = self._keep_scratch(sandbox)

        def report() -> None:
            if sandbox.template is not None:
                sandbox.template.forget(sandbox)
            if sandbox.request is not None:
                self.host.send(["ended", sandbox.request, sandbox.status, sandbox.cause, kept_path])

        if sandbox.scratch and kept_path is None:
            self.remove_folder(sandbox.scratch, report)
        else:
            report()

    def _keep_scratch(self, sandbox: Sandbox) -> bytes | None:
        """Move a scratch folder aside if the recipe asks to keep it, and return its new path."""
        if sandbox.request is None or not (sandbox.pid and sandbox.pool.recipe.keep_scratch):
            return None
        # The name starts like a scratch root's, which hides the folder from other agents too.
        path = f"{self.scratch_root}-kept-{sandbox.number}"
        try:
            os.chmod(sandbox.scratch, 0o700)
            os.rename(sandbox.scratch, path)
        except OSError:
            return None
        if sandbox.workdir is not None:
            with suppress(OSError, RecursionError):
                sandbox.workdir.tidy(path)
        return os.fsencode(path)

    def clean_up(self) -> None:
        """Kill every descendant, a generation at a time, then remove every folder."""
        deadline = time.monotonic() + 5 * _KILL_TIMEOUT_SECONDS
        launched = [
            pid for pid, sandbox in self.sandboxes_by_pid.items() if sandbox.template is None
        ]
        to_kill = [*self.children, *launched]
        while time.monotonic() < deadline:
            for pid in to_kill:
                processes.kill(pid)
            try:
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
            except ChildProcessError:
                break
            time.sleep(0.0005)
            to_kill = processes.children_of(os.getpid())
        for sandbox in self.sandboxes_by_request.values():
            while sandbox.workdir and not sandbox.workdir.close() and time.monotonic() < deadline:
                time.sleep(_RETRY_RELEASE_SECONDS)
            self._keep_scratch(sandbox)
        self._remover.close()
        scratch.remove(self.scratch_root)
