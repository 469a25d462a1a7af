"""The warden's side of a template.

A *template* is an interpreter that imports an agent's packages once, and then forks a process for
each sandbox. It has run third-party code, so nothing that it says is taken on trust. It sends:

    importing PACKAGE         the package to blame if it now hangs, dies or sends `spoiled`
    spoiled WHY               an import has made it unsafe to fork
    ready PATHS LEARNS        what to watch for edits; whether to learn from a conversation
    forked SANDBOX PID        it has forked the sandbox with this number
    unforked SANDBOX ERRNO    it could not fork that sandbox
    exited PID STATUS         one of its sandboxes has exited
"""

from __future__ import annotations

import errno
import os
import sys
from _socket import socketpair
from contextlib import suppress
from itertools import islice

from spec27._link import Link, close_all
from spec27_host.warden import processes
from spec27_host.warden.loop import Peer
from spec27_host.warden.policy.paths import stamp
from spec27_host.warden.sandbox import Sandbox
from spec27_host.warden.usage import ENTRY_BYTES
from spec27_host.warden.workdir.eager_copy import EagerCopy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spec27_host.warden.keeper import Keeper
    from spec27_host.warden.sandbox import Pool
    from spec27_host.warden.supervisor.denials import Denial

_MAX_WATCHED = 1000
_MAX_OUTSTANDING = 8
_EXIT_TIMEOUT_SECONDS = 2.0


class Template:
    """Launches one template, sends it requests to fork, and checks what it answers."""

    def __init__(self, keeper: Keeper, pool: Pool, plan: dict[str, object]) -> None:
        self.pool = pool
        self.keeper = keeper
        self.folder = self.keeper.new_folder()
        self.sandboxes: dict[int, Sandbox] = {}
        self.ready = False
        self.learns = False
        self.importing = ""
        """The package that the template last said it was importing."""
        self.has_packages = False
        self.retiring = False
        self.reaped = False
        self.denials: list[Denial] = []
        """The denials during its imports, which each conversation would have met too."""
        self._stamps: dict[bytes, object] = {}

        opened: list[int] = []
        try:
            os.makedirs(home := self.folder + "/template/tmp")
            # A package that reads a file by a relative path must find what a conversation would.
            os.mkdir(files := self.folder + "/template/files")
            self._copy = EagerCopy(pool.confinement.view, files, copies_code=False)
            opened += [end.detach() for end in socketpair()]
            opened += os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            _, theirs, printed, output = opened
            self.pid = pool.launch("template", self.folder, home, output, [theirs, printed])
            link = Link(opened.pop(0), blocking=False)
        except OSError:
            self.keeper.remove_folder(self.folder)
            raise
        finally:
            close_all(opened)
        self.keeper.children[self.pid] = self._on_exit
        self.keeper.templates[self.pid] = self
        self._peer = Peer(self.keeper.loop, link, self._on_message, self.kill)
        self._peer.send(["plan", plan])
        self._monitor = self.keeper.start_monitor(
            pool.recipe,
            self.pid,
            os.path.dirname(home),
            lambda _: self.kill(),
            uncharged_bytes=lambda: self._copy.size + 4 * ENTRY_BYTES,
            exclude=self._is_sandbox,
        )

    def _is_sandbox(self, pid: int) -> bool:
        """Return whether a child of the template is a sandbox, or may be one not yet reported."""
        return pid in self.keeper.sandboxes_by_pid or not all(
            sandbox.pid for sandbox in self.sandboxes.values()
        )

    @property
    def is_usable(self) -> bool:
        return self._peer.is_open and not self.retiring

    @property
    def is_backed_up(self) -> bool:
        """Whether it has enough forks to make. Each request keeps descriptors in transit.

        With more of those than a process may have open, the mounter could not answer the warden.
        """
        latest = islice(reversed(self.sandboxes.values()), _MAX_OUTSTANDING)
        return sum(not sandbox.pid for sandbox in latest) == _MAX_OUTSTANDING

    def is_stale(self) -> bool:
        """Return whether files that the template depends on have changed or gone."""
        changed = any(stamp(path) != seen for path, seen in self._stamps.items())
        return changed or self.is_removed() or (self.has_packages and self._copy.is_stale())

    def is_removed(self) -> bool:
        """Whether one of its folders is gone, as after a cleaner of temporary files has run."""
        return not all(os.path.isdir(f"{self.folder}/template/{name}") for name in ("tmp", "files"))

    def fork(self, sandbox: Sandbox, descriptors: list[int]) -> None:
        """Ask the template to fork a sandbox. The descriptors are closed once they are sent."""
        sandbox.template = self
        sandbox.early_denials += self.denials
        self.sandboxes[sandbox.number] = sandbox
        self._peer.send(["fork", sandbox.number, os.fsencode(sandbox.scratch)], descriptors)

    def learn(self, lesson: list[object]) -> None:
        """Have the template import more. It forks nothing until it is ready again."""
        self.ready = self.learns = False
        self.importing = ""
        self._peer.send(["learn", *lesson])

    def retire(self) -> None:
        """Stop the template once no fork is outstanding.

        Its sandboxes live on, as the warden's children.
        """
        self.retiring = True
        if not all(sandbox.pid for sandbox in self.sandboxes.values()):
            return
        if not (self.ready and self._peer.is_open):
            self.kill()
            return
        with suppress(OSError):
            self._peer.link.finish()
        self.keeper.loop.later(_EXIT_TIMEOUT_SECONDS, self.kill)

    def kill(self) -> None:
        self.retiring = True
        if not self.reaped:
            processes.kill(self.pid)

    def forget(self, sandbox: Sandbox) -> None:
        """Drop the record of a sandbox that has ended."""
        self.sandboxes.pop(sandbox.number, None)
        self._remove_folder_if_unused()

    def _on_message(self, message: Any) -> None:
        match message:
            case ["importing", str(package)] if not self.ready:
                self.importing = package[:200]
                self.has_packages |= package != "" and package not in sys.stdlib_module_names
            case ["spoiled", str(why)] if not self.ready:
                self.pool.on_preload_failure(self, why[:200])
            case ["ready", list(paths), bool(learns)] if not self.ready:
                watched = [path for path in paths[:_MAX_WATCHED] if isinstance(path, bytes)]
                self._stamps = self._stamps or {path: stamp(path) for path in watched}
                self.ready, self.learns = True, learns
                self.pool.start_waiting()
            case ["forked", int(number), int(pid)] if self._is_outstanding(number):
                self._on_forked(self.sandboxes[number], pid)
                self._ask_for_more()
            case ["unforked", int(number), int(error)] if self._is_outstanding(number):
                self.keeper.abandon(self.sandboxes[number], ["os_error", error & 0xFF, ""])
                self._ask_for_more()
            case ["exited", int(pid), int(status)]:
                sandbox = self.keeper.sandboxes_by_pid.get(pid)
                if sandbox is not None and sandbox.template is self:
                    self.keeper.on_exit(sandbox, status)
            case _:
                self.kill()

    def _ask_for_more(self) -> None:
        if self.pool.waiting:
            self.keeper.loop.later(0, self.pool.start_waiting)

    def _is_outstanding(self, number: int) -> bool:
        """Return whether this sandbox was requested, and its fork has not been reported yet."""
        return number in self.sandboxes and not self.sandboxes[number].pid

    def _on_forked(self, sandbox: Sandbox, pid: int) -> None:
        """Accept a process as a sandbox's root process, if it really is this template's fork."""
        cause: list[object] = ["lost"]
        try:
            sandbox.pidfd = processes.open_pidfd(pid)
            os.close(os.dup(sandbox.pidfd))  # Finding its parent takes a descriptor too.
        except OSError as error:
            if error.errno == errno.EMFILE:
                cause = ["os_error", error.errno, ""]
        # The warden will kill this process, so it must really be the template's child.
        parent = processes.parent_of(pid) if sandbox.pidfd >= 0 else 0
        orphaned = parent == os.getpid() and pid not in self.keeper.children
        if (parent == self.pid or orphaned) and pid not in self.keeper.sandboxes_by_pid:
            self.keeper.on_start(sandbox, pid)
        else:
            self.keeper.abandon(sandbox, cause)
        if self.retiring:
            self.retire()

    def _on_exit(self, status: int) -> None:
        self.reaped = self.retiring = True
        del self.keeper.templates[self.pid]
        if self._monitor is not None:
            self._monitor.active = False
        while self._peer.read():
            pass
        self._peer.close()
        for sandbox in list(self.sandboxes.values()):
            if not sandbox.pid:
                self.keeper.abandon(sandbox, ["lost"])
            elif sandbox.status is None and processes.parent_of(sandbox.pid) != os.getpid():
                self.keeper.on_exit(sandbox, -9)  # The template reaped it and never said so.
        self.pool.on_template_exit(self, status)
        self._ask_for_more()
        self._remove_folder_if_unused()

    def _remove_folder_if_unused(self) -> None:
        """Remove the template's folder once the template and all its sandboxes are gone."""
        if self.reaped and not self.sandboxes and self.folder:
            self.keeper.remove_folder(self.folder)
            self.folder = ""
