"""The warden's side of a template.

A template has run third-party code, so nothing that it says is taken on trust. It says:

    importing PACKAGE         the package to blame if it now hangs, dies or is spoiled
    spoiled WHY               it must not be forked
    ready PATHS LEARNS        what to watch for edits; whether to learn from a conversation
    forked CELL PID | unforked CELL ERRNO | exited PID STATUS
"""

from __future__ import annotations

import errno
import os
import sys
from _socket import socketpair
from contextlib import suppress

from spec27._link import Link, close_all
from spec27_host.warden import processes
from spec27_host.warden.cell import Cell
from spec27_host.warden.loop import Peer
from spec27_host.warden.policy.paths import stamp
from spec27_host.warden.usage import ENTRY
from spec27_host.warden.workdir.mirror import Mirror

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spec27_host.warden.nursery import Nursery
    from spec27_host.warden.supervisor.denials import Denial

_MAX_WATCHED = 1000
_EXIT_TIMEOUT_SECONDS = 2.0


class Template:
    def __init__(self, nursery: Nursery, plan: dict[str, object]) -> None:
        self.nursery = nursery
        self.warden = nursery.warden
        self.folder = self.warden.new_folder()
        self.cells: dict[int, Cell] = {}
        self.ready = False
        self.learns = False
        self.importing = ""
        self._has_packages = False
        self.retiring = False
        self.reaped = False
        self.denials: list[Denial] = []
        """What its imports were refused, which each conversation would have been refused too."""
        self._stamps: dict[bytes, object] = {}

        opened: list[int] = []
        try:
            os.makedirs(home := self.folder + "/template/tmp")
            # A package that reads a file by a relative path must find what a conversation would.
            os.mkdir(files := self.folder + "/template/files")
            self._mirror = Mirror(nursery.confinement.view, files, copies_code=False)
            opened += [end.detach() for end in socketpair()]
            opened += os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            _, theirs, printed, output = opened
            self.pid = nursery.launch("template", self.folder, home, output, [theirs, printed])
            link = Link(opened.pop(0), blocking=False)
        except OSError:
            self.warden.remove_folder(self.folder)
            raise
        finally:
            close_all(opened)
        self.warden.children[self.pid] = self._on_exit
        self.warden.templates[self.pid] = self
        self._peer = Peer(self.warden.loop, link, self._on_message, self.kill)
        self._peer.send(["plan", plan])
        self._gauge = self.warden.start_gauge(
            nursery.recipe,
            self.pid,
            os.path.dirname(home),
            lambda _: self.kill(),
            uncharged=lambda: self._mirror.size + 4 * ENTRY,
            apart=self._is_sandbox,
        )

    def _is_sandbox(self, pid: int) -> bool:
        return pid in self.warden.heads or not all(cell.pid for cell in self.cells.values())

    @property
    def is_usable(self) -> bool:
        return self._peer.is_open and not self.retiring

    def is_stale(self) -> bool:
        changed = any(stamp(path) != seen for path, seen in self._stamps.items())
        return changed or self.is_removed() or (self._has_packages and self._mirror.is_stale())

    def is_removed(self) -> bool:
        """Whether one of its folders is gone, as after a cleaner of temporary files has run."""
        return not all(os.path.isdir(f"{self.folder}/template/{name}") for name in ("tmp", "files"))

    def fork(self, cell: Cell, descriptors: list[int]) -> None:
        cell.template = self
        cell.early_denials += self.denials
        self.cells[cell.number] = cell
        self._peer.send(["fork", cell.number, os.fsencode(cell.scratch)], descriptors)

    def retire(self) -> None:
        """Stop once no fork is outstanding. Its sandboxes live on, as the warden's children."""
        self.retiring = True
        if not all(cell.pid for cell in self.cells.values()):
            return
        if not (self.ready and self._peer.is_open):
            self.kill()
            return
        with suppress(OSError):
            self._peer.link.finish()
        self.warden.loop.later(_EXIT_TIMEOUT_SECONDS, self.kill)

    def kill(self) -> None:
        self.retiring = True
        if not self.reaped:
            processes.kill(self.pid)

    def forget(self, cell: Cell) -> None:
        self.cells.pop(cell.number, None)
        self._tidy()

    def _on_message(self, message: Any) -> None:
        match message:
            case ["importing", str(package)] if not self.ready:
                self.importing = package[:200]
                self._has_packages |= package not in sys.stdlib_module_names
            case ["spoiled", str(why)] if not self.ready:
                self.nursery.on_spoiled(self, why[:200])
            case ["ready", list(paths), bool(learns)] if not self.ready:
                watched = [path for path in paths[:_MAX_WATCHED] if isinstance(path, bytes)]
                self._stamps = {path: stamp(path) for path in watched}
                self.ready, self.learns = True, learns
                self.nursery.start_waiting()
            case ["forked", int(number), int(pid)] if self._is_outstanding(number):
                self._on_forked(self.cells[number], pid)
            case ["unforked", int(number), int(error)] if self._is_outstanding(number):
                self.warden.abandon(self.cells[number], ["os_error", error & 0xFF, ""])
            case ["exited", int(pid), int(status)]:
                cell = self.warden.heads.get(pid)
                if cell is not None and cell.template is self:
                    self.warden.on_exit(cell, status)
            case _:
                self.kill()

    def _is_outstanding(self, number: int) -> bool:
        return number in self.cells and not self.cells[number].pid

    def _on_forked(self, cell: Cell, pid: int) -> None:
        cause: list[object] = ["lost"]
        try:
            cell.pidfd = processes.open_pidfd(pid)
            os.close(os.dup(cell.pidfd))  # Finding its parent takes a descriptor too.
        except OSError as error:
            cause = ["os_error", error.errno, ""] if error.errno == errno.EMFILE else cause
        # The number is one that the warden will kill, so it must really be the template's child.
        parent = processes.parent_of(pid) if cell.pidfd >= 0 else 0
        orphaned = parent == os.getpid() and pid not in self.warden.children
        if (parent == self.pid or orphaned) and pid not in self.warden.heads:
            self.warden.on_start(cell, pid)
        else:
            self.warden.abandon(cell, cause)
        if self.retiring:
            self.retire()

    def _on_exit(self, status: int) -> None:
        self.reaped = self.retiring = True
        del self.warden.templates[self.pid]
        if self._gauge is not None:
            self._gauge.active = False
        while self._peer.read():
            pass
        self._peer.close()
        for cell in list(self.cells.values()):
            if not cell.pid:
                self.warden.abandon(cell, ["lost"])
            elif cell.status is None and processes.parent_of(cell.pid) != os.getpid():
                self.warden.on_exit(cell, -9)  # Reaped, and never reported.
        self.nursery.on_death(self, status)
        self._tidy()

    def _tidy(self) -> None:
        if self.reaped and not self.cells and self.folder:
            self.warden.remove_folder(self.folder)
            self.folder = ""
