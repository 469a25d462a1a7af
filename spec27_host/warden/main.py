"""The life of every sandbox, from the host's request to the removal of its folder.

The host says:

    open REQUEST RECIPE
    prepare COUNT RECIPE      start up to this many ahead of need
    kill REQUEST
    audit REQUEST HAS_FAILED  measure it now, and answer `audited` if it is within its limits
    learn REQUEST MODULES VARIABLES
    trust 0 NAME ALL EXTRA    the certificates for the sandboxes whose recipes have this name
    describe 0                answer `machine`, with what it has and the promises that it lacks

It hears `started`, with its ends of the three pipes and of any channel: a `Diverter`'s, or a
service's. It then hears any number of `denied` actions, and exactly one `ended` when nothing of
the sandbox is left. It may hear a `notice` at any time.
"""

from __future__ import annotations

import errno
import os
import resource
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from spec27._confine import family
from spec27._link import NO_FOLDER, Link
from spec27_host.warden import processes, scratch
from spec27_host.warden.cell import Cell
from spec27_host.warden.loop import Loop, Peer
from spec27_host.warden.meter import Gauge, Meter
from spec27_host.warden.nursery import Nursery
from spec27_host.warden.policy.machine import Machine
from spec27_host.warden.policy.promises import unkept
from spec27_host.warden.recipe import Recipe
from spec27_host.warden.root import Root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spec27_host.warden.supervisor.denials import Denial
    from spec27_host.warden.template import Template

_MAX_NURSERIES = 32
_DESCRIPTORS_PER_NURSERY, _DESCRIPTORS_PER_CELL = 50, 10  # More than either ever holds.
_MAX_EARLY_DENIALS = 20
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM, errno.ENOSPC)
_RETRY_CLEAR = 0.005
_IDLE_NURSERY = 300.0
_HEAD_START = 0.01  # For a load, before the start of another interpreter competes with it.
_KILL_TIMEOUT_SECONDS = 2.0  # For a killed process to die, and for its template to say so.


class Warden:
    def __init__(self, descriptor: int, root: Root) -> None:
        self.root = root.path
        self._root = root
        self.loop = Loop()
        link = Link(descriptor, blocking=False)
        self.host = Peer(self.loop, link, self._on_message, self.stop)
        self.children: dict[int, Callable[[int], None]] = {}
        """The warden's helpers and templates, each with what to do about its exit status."""
        self.heads: dict[int, Cell] = {}
        """Live conversations, by the id of their first process."""
        self.templates: dict[int, Template] = {}
        self._cells: dict[int, Cell] = {}
        self._nurseries: dict[bytes, Nursery] = {}
        self._dying: dict[Cell, float] = {}
        self.numbers = count()
        self._meter = Meter(self.loop)
        self._bin = scratch.Bin(self.loop)
        self._machine: Machine | None = None
        self.loop.on_signal(signal.SIGCHLD, self._reap)
        self.loop.on_signal(signal.SIGTERM, self.stop)

    def stop(self) -> None:
        self.loop.running = False

    def _on_message(self, message: list[Any]) -> None:
        name, number, *arguments = message
        if name == "open":
            self._open(number, *arguments)
        elif name == "prepare":
            with suppress(OSError):  # The open will report it.
                self._root.repair()
                self._nursery(*arguments).prepare(number)
        elif name == "trust":
            self._root.add_certificates(arguments[0], arguments[1:])
        elif name == "describe":
            machine = self.machine(confined=True)
            self.host.send(["machine", machine.describe(), unkept(machine, open_network=False)])
        elif (cell := self._cells.get(number)) is None:
            return  # Its `ended` and this message have crossed.
        elif name == "kill":
            self.kill(cell)
        elif name == "learn":
            cell.nursery.learn(cell, *arguments)
        elif name == "audit":
            (has_failed,) = arguments
            if has_failed and cell.has_lost_its_folder:
                cell.cause = ["scratch_removed"]
                self.kill(cell)
            if cell.gauge is not None and cell.gauge.has_run():
                cell.gauge.measure(self.loop)
            if not cell.doomed:
                self.host.send(["audited", number])

    def _open(self, request: int, recipe: bytes) -> None:
        try:
            self._root.repair()
        except OSError as error:
            self.host.send(["ended", request, None, ["os_error", error.errno, str(error)], None])
            return
        nursery = self._nursery(recipe)
        if len(self._nurseries) > 1 and self._is_short_of_descriptors():
            self.drop_idle_nurseries(but=nursery)
        nursery.open(request)

    def _is_short_of_descriptors(self) -> bool:
        """Early, since a template takes a moment to give up its descriptors."""
        threshold = resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4
        at_most = _DESCRIPTORS_PER_NURSERY * len(self._nurseries)
        if at_most + _DESCRIPTORS_PER_CELL * len(self._cells) < threshold:
            return False
        try:
            return len(os.listdir("/dev/fd")) > threshold
        except OSError:
            return True

    def drop_idle_nurseries(self, but: Nursery) -> None:
        """Free what is kept ready for other agents, when the machine is short of something."""
        for recipe, nursery in list(self._nurseries.items()):
            if nursery is not but and not nursery.waiting:
                self._nurseries.pop(recipe).start_over()

    def _nursery(self, recipe: bytes) -> Nursery:
        if recipe not in self._nurseries:
            self._drop_nurseries(keep=_MAX_NURSERIES - 1)
            self._nurseries[recipe] = Nursery(self, Recipe(recipe))
        return self._nurseries[recipe]

    def machine(self, *, confined: bool) -> Machine:
        if not confined:
            return Machine()
        if self._machine is None:
            self._machine = Machine(f"{self.root}/probe")
        if (mounter := self._machine.mounter) and not mounter.is_running:
            mounter.restart()
        return self._machine

    def start_gauge(
        self, recipe: Recipe, pid: int, folder: str, on_excess: Callable[[str], None], **rest: Any
    ) -> Gauge | None:
        if not (processes.HAS_PROC and (recipe.memory or recipe.disk or recipe.processes)):
            return None
        self._meter.add(gauge := Gauge(recipe, pid, folder, on_excess, **rest))
        return gauge

    def _drop_nurseries(self, keep: int) -> None:
        for recipe, nursery in sorted(self._nurseries.items(), key=lambda item: item[1].last_used):
            idle = time.monotonic() - nursery.last_used > _IDLE_NURSERY
            if (idle or len(self._nurseries) > keep) and not nursery.waiting:
                self._nurseries.pop(recipe).start_over()

    def housekeep(self) -> None:
        self._drop_nurseries(keep=_MAX_NURSERIES)
        self.loop.later(_IDLE_NURSERY / 5, self.housekeep)

    def new_folder(self) -> str:
        os.mkdir(path := f"{self.root}/t{next(self.numbers)}")
        return path

    def remove_folder(self, path: str, then: Callable[[], object] = lambda: None) -> None:
        if self._bin.take(path):
            then()
        else:
            self.loop.in_thread(lambda: scratch.remove(path), lambda _: then())

    def claim(self, cell: Cell, request: int) -> None:
        cell.request = request
        self._cells[request] = cell
        if cell.pid:
            self._hand_over(cell)

    def on_start(self, cell: Cell, pid: int) -> None:
        cell.pid = pid
        self.heads[pid] = cell
        if cell.kept:
            with suppress(OSError):
                # Its rule for /proc/self names an inode, which lasts only while it is held.
                cell.held.append(os.open(f"/proc/{pid}", os.O_RDONLY))
        if cell.doomed:
            self.kill(cell)
        elif cell.request is not None:
            self._hand_over(cell)
        else:
            self.loop.later(0, cell.nursery.prepare_spare)

    def _hand_over(self, cell: Cell) -> None:
        def on_excess(limit: str) -> None:
            cell.cause = ["limit", limit]
            self.kill(cell)

        nursery = cell.nursery
        details = [cell.pid, os.fsencode(cell.scratch), nursery.wants_to_learn(cell), cell.kept]
        self.host.send(["started", cell.request, *details], cell.take_host_ends())
        for denial in cell.early_denials:
            self.on_denial(cell.pid, denial)
        assert cell.workdir is not None
        cell.gauge = self.start_gauge(
            nursery.recipe, cell.pid, cell.scratch, on_excess, uncharged=cell.workdir.uncharged
        )
        self.loop.later(0 if cell.template else _HEAD_START, nursery.prepare_spare)

    def on_denial(self, head: int, denial: Denial) -> None:
        """`head` is the first process of the conversation or template that was refused."""
        cell, template = self.heads.get(head), self.templates.get(head)
        if cell is not None and cell.request is not None:
            if not self.host.backed_up:
                action, target, cause = denial
                self.host.send(["denied", cell.request, action, os.fsencode(target), cause])
            return
        early = cell.early_denials if cell else template.denials if template else []
        if denial not in early and len(early) < _MAX_EARLY_DENIALS:
            early.append(denial)

    def kill(self, cell: Cell) -> None:
        if cell in cell.nursery.waiting:
            self.abandon(cell, None)
            return
        cell.kill()
        if cell.template is not None:
            self.loop.later(_KILL_TIMEOUT_SECONDS, lambda: self._insist(cell))

    def _insist(self, cell: Cell) -> None:
        """A template that is stopped or stuck must not keep a conversation from ending."""
        if cell.status is None and cell.template is not None and not cell.cleared:
            cell.template.kill()

    def abandon(self, cell: Cell, cause: list[object] | None) -> None:
        """End a cell that never started."""
        if cell in cell.nursery.waiting:
            cell.nursery.waiting.remove(cell)
        cell.cause = cause
        if cause and cause[0] == "os_error" and cause[1] in _SHORTAGES and cell.request is not None:
            self.drop_idle_nurseries(but=cell.nursery)
        if cell.template is not None:
            cell.template.cells.pop(cell.number)
        self._clear(cell)

    def on_exit(self, cell: Cell, status: int) -> None:
        never_began = status == NO_FOLDER and cell.workdir and cell.workdir.is_removed()
        if never_began or (status and cell.has_lost_its_folder):
            cell.cause = ["scratch_removed"]
        cell.kill()  # In case the report is false.
        cell.status = status
        del self.heads[cell.pid]
        self._dying[cell] = time.monotonic() + _KILL_TIMEOUT_SECONDS
        self.loop.later(0, self._sweep)

    def _reap(self) -> None:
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
            elif pid in self.heads:
                self.on_exit(self.heads[pid], status)
        self._sweep()

    def _mounter_pid(self) -> int:
        return self._machine.mounter.pid if self._machine and self._machine.mounter else 0

    def _strays(self) -> list[int]:
        """A sandbox adopts its own orphans, so those that reach the warden have lost theirs."""
        children = set(processes.children_of(os.getpid())) - {self._mounter_pid()}
        return [pid for pid in children if pid not in self.children and pid not in self.heads]

    def _sweep(self) -> None:
        strays = self._strays()
        for pid in strays:
            processes.kill_family(pid, self.children)
        now = time.monotonic()
        for cell, deadline in list(self._dying.items()):
            if not strays or now >= deadline:
                del self._dying[cell]
                self._clear(cell)
        if self._dying:
            self.loop.later(_KILL_TIMEOUT_SECONDS, self._sweep)

    def _clear(self, cell: Cell) -> None:
        if cell.workdir is not None and not cell.workdir.close():
            self.loop.later(_RETRY_CLEAR, lambda: self._clear(cell))
            return
        if cell.request is not None:
            del self._cells[cell.request]
        cell.release()
        kept = self._keep(cell)

        def report() -> None:
            if cell.template is not None:
                cell.template.forget(cell)
            if cell.request is not None:
                self.host.send(["ended", cell.request, cell.status, cell.cause, kept])

        if cell.scratch and kept is None:
            self.remove_folder(cell.scratch, report)
        else:
            report()

    def _keep(self, cell: Cell) -> bytes | None:
        if cell.request is None or not (cell.pid and cell.nursery.recipe.keep_scratch):
            return None
        path = f"{self.root}-kept-{cell.number}"  # Its name keeps it from other agents too.
        try:
            os.chmod(cell.scratch, 0o700)
            os.rename(cell.scratch, path)
        except OSError:
            return None
        if cell.workdir is not None:
            with suppress(OSError, RecursionError):
                cell.workdir.tidy(path)
        return os.fsencode(path)

    def clean_up(self) -> None:
        """Kill every descendant, a generation at a time, then remove every folder."""
        deadline = time.monotonic() + 5 * _KILL_TIMEOUT_SECONDS
        doomed = [*self.children, *(pid for pid, c in self.heads.items() if c.template is None)]
        while time.monotonic() < deadline:
            for pid in doomed:
                processes.kill(pid)
            try:
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
            except ChildProcessError:
                break
            time.sleep(0.0005)
            doomed = processes.children_of(os.getpid())
        for cell in self._cells.values():
            while cell.workdir and not cell.workdir.close() and time.monotonic() < deadline:
                time.sleep(_RETRY_CLEAR)
            self._keep(cell)
        self._bin.close()
        scratch.remove(self.root)


def main(descriptor: str, host: str, root: str) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    family.adopt_orphans()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(OSError, ValueError):  # macOS reports a limit that it does not grant.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    os.dup(int(descriptor))  # The host takes the socket's closing to mean that all is cleaned up.
    try:
        os.stat(os.path.dirname(root))  # A TMPDIR that never existed is a mistake.
        folder = Root(os.path.realpath(root))
    except OSError as error:
        message = f"Cannot make a scratch folder ({error}). Set TMPDIR."
        Link(int(descriptor), blocking=True).send(["unfit", message])
        return
    warden = Warden(int(descriptor), folder)
    with suppress(OSError):
        # A process that the host forked may hold the socket open after the host's death.
        warden.loop.watch(processes.open_pidfd(int(host)), warden.stop)
    try:
        warden.housekeep()
        warden.loop.run()
    finally:
        warden.clean_up()
    os._exit(0)
