"""Start the sandboxes of one agent: by forking a template where that is safe, else afresh."""

from __future__ import annotations

import os
import time
from collections import deque

from spec27._link import close_all
from spec27_host.warden import scratch
from spec27_host.warden.cell import Cell
from spec27_host.warden.launch import launch
from spec27_host.warden.recipe import Recipe
from spec27_host.warden.template import Template

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spec27_host.warden.main import Warden

_WORTH_LEARNING = 5  # Modules. Fewer do not repay the building of another template.
_MAX_AVOIDED = 8


def _can_fork() -> bool:
    """Never on macOS, whose system libraries crash in a fork. A pidfd makes killing one safe."""
    try:
        os.close(os.pidfd_open(os.getpid()))
    except (AttributeError, OSError):
        return False
    return os.path.isdir("/proc/self/task")


_CAN_FORK = _can_fork()


class Nursery:
    def __init__(self, warden: Warden, recipe: Recipe) -> None:
        self.warden = warden
        self.recipe = recipe
        self.last_used = time.monotonic()
        self.waiting: deque[Cell] = deque()
        self._template: Template | None = None
        self._entries: dict[str, int] = {}
        self._folder_stamp = 0
        self._start_over()

    def _start_over(self) -> None:
        self.retire()
        self._forks = _CAN_FORK and self.recipe.preload
        self._avoid: list[str] = []
        self._learned: list[str] | None = None
        self._changed: list[str] = []

    def retire(self) -> None:
        if self._template is not None:
            self._template.retire()
            self._template = None

    def open(self, cell: Cell) -> None:
        self.last_used = time.monotonic()
        if self._folder_has_changed() or (self._template and self._template.is_stale()):
            self._start_over()
        self.waiting.append(cell)
        self.start_waiting()

    def _folder_has_changed(self) -> bool:
        try:
            stamp = os.stat(self.recipe.folder).st_ctime_ns
            if stamp == self._folder_stamp:
                return False
            entries = {entry.name: entry.inode() for entry in os.scandir(self.recipe.folder)}
        except OSError:
            return False  # Loading the agent will say what has become of it.
        entries.pop("__pycache__", None)
        changed = entries != self._entries
        self._folder_stamp, self._entries = stamp, entries
        return changed

    def start_waiting(self) -> None:
        while self.waiting:
            cell = self.waiting[0]
            try:
                template = self._usable_template() if self._forks else None
                if template is not None and not template.ready:
                    return
                self._start(cell, template)
            except OSError as error:
                self.warden.abandon(cell, ["os_error", error.errno or 0, str(error)])
            else:
                self.waiting.popleft()

    def _usable_template(self) -> Template:
        template = self._template
        # One that dies while importing is replaced only once its culprit is known.
        if template is None or (template.ready and not template.is_usable):
            plan: dict[str, object] = {
                "avoid": self._avoid,
                "learned": self._learned or [],
                "changed": self._changed,
                "private": self.recipe.private,
            }
            template = self._template = Template(self, plan)
            self.warden.loop.later(self.recipe.load_timeout, lambda: self._on_deadline(template))
        return template

    def _start(self, cell: Cell, template: Template | None) -> None:
        parent = self.warden.root if template is None else template.folder
        cell.scratch = f"{parent}/c{cell.number}"
        os.mkdir(cell.scratch)
        os.mkdir(home := cell.scratch + "/tmp")
        scratch.mirror(self.recipe.folder, cell.scratch + "/files", self._is_visible)
        if template is not None:
            template.fork(cell)
            return
        inbox, outbox, logs = cell.pipes
        pid = launch(self.recipe, "conversation", home, logs, [inbox, outbox])
        close_all(cell.take_pipes())
        self.warden.on_start(cell, pid)

    def _is_visible(self, path: str) -> bool:
        name = os.path.basename(path)
        hidden = name.startswith(".") and os.path.dirname(path) == self.recipe.folder
        return path != self.warden.root and (name == ".env" or not hidden)

    def wants_to_learn(self, cell: Cell) -> bool:
        return self._learned is None and cell.template is not None and cell.template.learns

    def learn(self, cell: Cell, modules: list[str], changed: list[str]) -> None:
        """Have the next template import what a conversation went on to import."""
        if self._learned is None and cell.template is self._template:
            self._learned = [name for name in modules if name.partition(".")[0] not in self._avoid]
            self._changed = changed
            if len(self._learned) >= _WORTH_LEARNING:
                self.retire()

    def on_spoiled(self, template: Template, why: str) -> None:
        if template is not self._template or template.ready:
            return
        self.retire()
        package = template.importing
        if package and package not in self._avoid and len(self._avoid) < _MAX_AVOIDED:
            self._avoid.append(package)
            self._say(f"each conversation imports {package} afresh, because importing it {why}")
        elif self._learned:
            self._learned = []
        else:
            self._forks = False
            if why != "ends the process":  # Then so will a fresh start, and its error says more.
                self._say(f"each conversation starts a new interpreter, because start-up {why}")
        self.start_waiting()

    def _on_deadline(self, template: Template) -> None:
        if template is self._template and not template.ready:
            if not self._learned:  # Otherwise the hang is in a guess, not in the agent's import.
                while self.waiting:
                    self.warden.abandon(self.waiting[0], ["preload_timeout", template.importing])
            self.on_spoiled(template, "takes too long")

    def _say(self, text: str) -> None:
        self.warden.host.send(["notice", f"{os.path.basename(self.recipe.path)}: {text}."])
