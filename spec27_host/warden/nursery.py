"""Start the sandboxes of one agent: by forking a template where that is safe, else afresh."""

from __future__ import annotations

import os
import time
from collections import deque

from spec27._link import close_all
from spec27_host.warden import processes
from spec27_host.warden.cell import Cell
from spec27_host.warden.launch import launch
from spec27_host.warden.policy.confinement import Confinement
from spec27_host.warden.policy.paths import trust_files
from spec27_host.warden.policy.promises import Refused
from spec27_host.warden.recipe import Recipe
from spec27_host.warden.supervisor.diverter import Diverter
from spec27_host.warden.supervisor.listener import Listener
from spec27_host.warden.template import Template

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spec27_host.warden.main import Warden

_WORTH_LEARNING = 5  # Modules. Fewer do not repay the building of another template.
_BEFORE_REBUILDING_SECONDS = 0.05
_MAX_AVOIDED = 8
_MAX_DISTURBED_STARTS = 4
_NAME_A_BUNDLE = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "AWS_CA_BUNDLE"),
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)
_NAME_EXTRAS = ("NODE_EXTRA_CA_CERTS", "SPEC27_GATEWAY_CA")


def _can_fork() -> bool:
    """Never on macOS, whose system libraries crash in a fork. A pidfd makes killing one safe."""
    try:
        os.close(processes.open_pidfd(os.getpid()))
    except OSError:
        return False
    return os.path.isdir("/proc/self/task")


_CAN_FORK = _can_fork()


class Nursery:
    def __init__(self, warden: Warden, recipe: Recipe) -> None:
        self.warden = warden
        self.recipe = recipe
        if recipe.trust:
            bundle, extra = trust_files(warden.root, recipe.trust)
            recipe.env |= dict.fromkeys(_NAME_A_BUNDLE, bundle) | dict.fromkeys(_NAME_EXTRAS, extra)
        self.last_used = time.monotonic()
        self.waiting: deque[Cell] = deque()
        self._template: Template | None = None
        self._confinement: Confinement | None = None
        self._spares: deque[Cell] = deque()
        self._wanted = 1
        self.start_over()

    def start_over(self) -> None:
        """Let go of all that was prepared. Conversations that are under way carry on."""
        self._retire()
        if self._confinement is not None:
            self._confinement.release()
            self._confinement = None
        self._forks = _CAN_FORK and self.recipe.preload and not self.recipe.is_javascript
        self._disturbed_starts = 0
        self._avoid: list[str] = []
        self._learned: list[str] | None = None
        self._changed: list[str] = []

    def _retire(self) -> None:
        self._drop_spares()
        if self._template is not None:
            self._template.retire()
            self._template = None

    def _drop_spares(self) -> None:
        while self._spares:
            if not (spare := self._spares.pop()).cleared:
                self.warden.kill(spare)

    def open(self, request: int) -> None:
        self.last_used = time.monotonic()
        self._wanted = 1  # From now on, more would only compete with conversations.
        if any(part and part.is_stale() for part in (self._confinement, self._template)):
            self.start_over()
        spare = self._spares[0] if self._spares else None
        if spare and (
            spare.doomed or spare.cleared or (spare.workdir and spare.workdir.is_stale())
        ):
            self._drop_spares()
        self.warden.claim(self._spares.popleft() if self._spares else self._new_cell(), request)
        self.start_waiting()

    def prepare(self, count: int) -> None:
        self._wanted = count if self._forks else 1
        if not self._spares:
            self._spares.append(self._new_cell())
            self.start_waiting()

    def prepare_spare(self) -> None:
        """Start the next sandbox ahead of need. It waits, confined, before any agent code."""
        if len(self._spares) < self._wanted and self._confinement is not None and not self.waiting:
            self._spares.append(self._new_cell())
            self.start_waiting()

    def _new_cell(self) -> Cell:
        self.waiting.append(cell := Cell(next(self.warden.numbers), self))
        return cell

    def start_waiting(self) -> None:
        while self.waiting:
            cell = self.waiting[0]
            try:
                template = self._usable_template() if self._forks else None
                if template is not None and not template.ready:
                    return
                self.waiting.popleft()
                self._start(cell, template)
            except Refused as refusal:
                self.warden.abandon(cell, ["refused", str(refusal)])
            except OSError as error:
                self.warden.abandon(cell, ["os_error", error.errno or 0, str(error)])

    @property
    def confinement(self) -> Confinement:
        if self._confinement is None:
            machine = self.warden.machine(
                confined=self.recipe.isolation != "process" or bool(self.recipe.trust)
            )
            mask = f"{self.warden.root}/mask{next(self.warden.numbers)}"
            self._confinement = Confinement(self.recipe, machine, self.warden.root, mask)
            if warning := self._confinement.warning:
                self.warden.host.send(["notice", warning])
        return self._confinement

    def launch(
        self, role: str, writable: str, home: str, output: int, passed: list[int], *own: int
    ) -> int:
        """`own` is a conversation's rules and namespaces, for a process that will not fork."""
        steps = self.confinement.for_launch(writable)
        if own:
            steps |= {"conversation_rules": own[0], "namespace": own[1:]}
        workdirs = self.confinement.workdirs
        arguments = [role, workdirs.place, "copy" if workdirs.is_named_by_modules else "original"]
        pid, listener = launch(self.recipe, arguments, home, output, passed, steps)
        if listener is not None:
            Listener(self.warden, listener, self.confinement, pid, writable)
        return pid

    def _usable_template(self) -> Template:
        template = self._template
        # One that dies while importing is replaced only once its culprit is known.
        if template is None or (template.ready and not template.is_usable):
            plan: dict[str, object] = {
                "avoid": self._avoid,
                "learned": self._learned or [],
                "changed": self._changed,
                "private": self.recipe.private,
                "fixture": self.recipe.fixture,
                "serves": self.recipe.serves,
            }
            template = self._template = Template(self, plan)
            # By its folder, so that the timer does not keep a dead template in memory.
            folder = template.folder
            self.warden.loop.later(self.recipe.load_timeout, lambda: self._on_deadline(folder))
        return template

    def _start(self, cell: Cell, template: Template | None) -> None:
        parent = self.warden.root if template is None else template.folder
        cell.scratch = f"{parent}/c{cell.number}"
        cell.confinement = self.confinement.hold()
        descriptors = self.confinement.furnish(cell)
        try:
            descriptors[:0] = cell.make_pipes()
            if self.recipe.serves:
                descriptors.insert(3, cell.make_channel())
            elif self.confinement.diverts:
                cell.add_diverter(Diverter(self.warden.loop, lambda: self.warden.kill(cell)))
            if template is not None:
                template.fork(cell, descriptors)
                descriptors = []
                return
            inbox, outbox, logs, *own = descriptors
            passed = [inbox, outbox, *([own.pop(0)] if self.recipe.serves else [])]
            home = cell.scratch + "/tmp"
            pid = self.launch("conversation", cell.scratch, home, logs, passed, *own)
        finally:
            close_all(descriptors)
        self.warden.on_start(cell, pid)

    def wants_to_learn(self, cell: Cell) -> bool:
        return self._learned is None and cell.template is not None and cell.template.learns

    def learn(self, cell: Cell, modules: list[str], changed: list[str]) -> None:
        """Have the next template import what a conversation went on to import."""
        if self._learned is None and cell.template is self._template:
            self._learned = [name for name in modules if name.partition(".")[0] not in self._avoid]
            self._changed = changed
            if len(self._learned) >= _WORTH_LEARNING:
                self._retire()
                # Not at once, since a host that had only this conversation is about to close.
                self.warden.loop.later(_BEFORE_REBUILDING_SECONDS, self.prepare_spare)

    def on_death(self, template: Template, status: int) -> None:
        if template.ready:
            self._disturbed_starts = 0
        self.on_spoiled(template, "ends the process", was_killed=status == -9)

    def on_spoiled(self, template: Template, why: str, *, was_killed: bool = False) -> None:
        if template is not self._template or template.ready:
            return
        # These are most likely no package's doing, and must not slow every later conversation.
        if (was_killed or template.is_removed()) and self._disturbed_starts < _MAX_DISTURBED_STARTS:
            self._disturbed_starts += 1
            self._template = None
            template.kill()
            self.start_waiting()
            return
        self._retire()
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

    def _on_deadline(self, folder: str) -> None:
        template = self._template
        if template is not None and template.folder == folder and not template.ready:
            if not self._learned:  # Otherwise the hang is in a guess, not in the agent's import.
                while self.waiting:
                    self.warden.abandon(self.waiting[0], ["preload_timeout", template.importing])
            self.on_spoiled(template, "takes too long")

    def _say(self, text: str) -> None:
        self.warden.host.send(["notice", f"{os.path.basename(self.recipe.path)}: {text}."])
