"""Start one agent's sandboxes: by forking a template where that is safe, or else from nothing."""

from __future__ import annotations

import math
import os
import time
from collections import deque
from functools import partial

from spec27._link import close_all
from spec27_host.warden import processes
from spec27_host.warden.keeper import Keeper
from spec27_host.warden.launch import launch
from spec27_host.warden.lesson import Lesson
from spec27_host.warden.policy.confinement import Confinement
from spec27_host.warden.policy.paths import trust_files
from spec27_host.warden.policy.promises import Refused
from spec27_host.warden.recipe import Recipe
from spec27_host.warden.sandbox import Sandbox
from spec27_host.warden.scout import Scout
from spec27_host.warden.supervisor.diverter import Diverter
from spec27_host.warden.supervisor.listener import Listener
from spec27_host.warden.template import Template

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MIN_LESSON = 5  # Fewer modules and pieces of work are not worth a pause.
_MAX_AVOIDED = 8
_MAX_DISTURBED_STARTS = 4
_CLEANING_SECONDS = 0.5
# These variables name a file of all trusted certificates. The next ones name a file of extra ones.
_BUNDLE_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "AWS_CA_BUNDLE"),
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)
_EXTRA_CERTIFICATE_VARIABLES = ("NODE_EXTRA_CA_CERTS", "SPEC27_GATEWAY_CA")


def _can_fork() -> bool:
    """Return whether sandboxes may be forked from templates on this machine.

    They never are on macOS, whose system libraries crash in a fork. A pidfd is needed too, since a
    forked sandbox is not the warden's child and could not otherwise be killed safely.
    """
    try:
        os.close(processes.open_pidfd(os.getpid()))
    except OSError:
        return False
    return os.path.isdir("/proc/self/task")


_CAN_FORK = _can_fork()


class SandboxPool:
    """Starts the sandboxes of one recipe, and holds its template, its confinement and its spares.

    A *spare* is a sandbox that is started ahead of need. It waits, confined, before any agent code.
    """

    def __init__(self, keeper: Keeper, recipe: Recipe) -> None:
        self.keeper = keeper
        self.recipe = recipe
        if recipe.trust:
            bundle, extra, _ = trust_files(keeper.scratch_root, recipe.trust)
            recipe.env |= dict.fromkeys(_BUNDLE_VARIABLES, bundle) | dict.fromkeys(
                _EXTRA_CERTIFICATE_VARIABLES, extra
            )
        self.last_used = time.monotonic()
        self.waiting: deque[Sandbox] = deque()
        """The sandboxes that have not been started yet, usually for want of a ready template."""
        self._template: Template | None = None
        self._confinement: Confinement | None = None
        self._spares: deque[Sandbox] = deque()
        self._spares_wanted = 1
        self._importing = object()
        self.start_over()

    def start_over(self) -> None:
        """Discard the template, the spares and the confinement. Running conversations carry on."""
        self._retire()
        if self._confinement is not None:
            self._confinement.release()
            self._confinement = None
        self._forks = _CAN_FORK and self.recipe.preload and not self.recipe.is_javascript
        self._disturbed_starts = 0
        """How many templates in a row were killed, or lost their folder, while importing."""
        self._try_again_at = math.inf
        """When to start over, after giving up on templates whose folders were being removed."""
        self._avoid: list[str] = []
        """The packages that a template must not import."""
        self._lesson = Lesson()
        self._teachers: set[int] = set()
        """The numbers of the sandboxes that may add to the lesson."""
        self._scout = Scout(self.keeper.loop, self.start_waiting)

    def _retire(self) -> None:
        """Discard the template and the spares."""
        self._drop_spares()
        if self._template is not None:
            self._template.retire()
            self._template = None

    def _drop_spares(self) -> None:
        while self._spares:
            if not (spare := self._spares.pop()).is_released:
                self.keeper.kill(spare)

    def open(self, request: int) -> None:
        """Assign a sandbox to a request: a spare that is still valid, or else a new sandbox."""
        self.last_used = time.monotonic()
        self._spares_wanted = 1  # From now on, more spares would only compete with conversations.
        is_stale = any(part and part.is_stale() for part in (self._confinement, self._template))
        if is_stale or self.last_used > self._try_again_at:
            self.start_over()
        spare = self._spares[0] if self._spares else None
        if spare and (
            spare.is_killed or spare.is_released or (spare.workdir and spare.workdir.is_stale())
        ):
            self._drop_spares()
        self.keeper.claim(self._spares.popleft() if self._spares else self._new_sandbox(), request)
        self.start_waiting()

    def prepare(self, count: int) -> None:
        """Begin to start up to `count` spares. Without a template there is only one."""
        self._spares_wanted = count if self._forks else 1
        if not self._spares:
            self._spares.append(self._new_sandbox())
            self.start_waiting()

    def prepare_spare(self) -> None:
        """Start another spare, if there are too few and no sandbox is waiting to start."""
        if (
            len(self._spares) < self._spares_wanted
            and self._confinement is not None
            and not self.waiting
        ):
            self._spares.append(self._new_sandbox())
            self.start_waiting()

    def _new_sandbox(self) -> Sandbox:
        self.waiting.append(sandbox := Sandbox(next(self.keeper.numbers), self))
        return sandbox

    def start_waiting(self) -> None:
        """Start the sandboxes in `waiting`, unless their template is still importing."""
        self._teach()
        while self.waiting:
            sandbox = self.waiting[0]
            try:
                template = self._usable_template() if self._forks else None
                if template is not None and (template.is_backed_up or not template.ready):
                    return
                will_learn = template is not None and template.learns and template.has_packages
                if will_learn and not self._scout.admits(sandbox):
                    return
                self.waiting.popleft()
                self._start(sandbox, template)
            except Refused as refusal:
                self.keeper.abandon(sandbox, ["refused", str(refusal)])
            except OSError as error:
                self.keeper.abandon(sandbox, ["os_error", error.errno or 0, str(error)])

    @property
    def confinement(self) -> Confinement:
        if self._confinement is None:
            machine = self.keeper.machine(
                confined=self.recipe.isolation != "process" or bool(self.recipe.trust)
            )
            mask = f"{self.keeper.scratch_root}/mask{next(self.keeper.numbers)}"
            self._confinement = Confinement(self.recipe, machine, self.keeper.scratch_root, mask)
            if warning := self._confinement.warning:
                self.keeper.host.send(["notice", warning])
        return self._confinement

    def launch(
        self,
        role: str,
        writable: str,
        home: str,
        output: int,
        passed: list[int],
        *sandbox_descriptors: int,
    ) -> int:
        """Start a new interpreter as a template or a sandbox, and return its process id.

        `sandbox_descriptors` are a sandbox's Landlock rules and namespaces. A template has none.
        """
        steps = self.confinement.for_launch(writable)
        if sandbox_descriptors:
            rules, namespace = sandbox_descriptors[0], sandbox_descriptors[1:]
            steps |= {"conversation_rules": rules, "namespace": namespace}
        workdirs = self.confinement.workdirs
        arguments = [role, workdirs.place, "copy" if workdirs.modules_name_the_copy else "original"]
        # `uv run` would otherwise install the project again, since its copy is at another path.
        env = {"UV_NO_SYNC": "1"} if self.confinement.view.environments else {}
        pid, listener = launch(self.recipe, arguments, home, output, passed, steps, env)
        if listener is not None:
            Listener(self.keeper, listener, self.confinement, pid, writable)
        return pid

    def _usable_template(self) -> Template:
        """Return the template, starting a new one if needed. It may not be ready yet."""
        template = self._template
        # A template that dies while importing is replaced only once the cause is known.
        if template is None or (template.ready and not template.is_usable):
            plan: dict[str, object] = {
                "avoid": self._avoid,
                "lesson": self._lesson.for_a_template(),
                "private": self.recipe.private,
                "fixture": self.recipe.fixture,
                "serves": self.recipe.serves,
                "has_channel": self.recipe.serves or self.recipe.has_terminal,
            }
            template = self._template = Template(self.keeper, self, plan)
            self._set_a_deadline(template)
        return template

    def _start(self, sandbox: Sandbox, template: Template | None) -> None:
        parent = self.keeper.scratch_root if template is None else template.folder
        sandbox.scratch = f"{parent}/c{sandbox.number}"
        sandbox.confinement = self.confinement.hold()
        os.mkdir(sandbox.scratch)
        os.mkdir(sandbox.scratch + "/tmp")
        sandbox.workdir, namespace = self.confinement.workdirs.make(sandbox.scratch)
        sandbox.has_namespace = bool(namespace)
        descriptors = self.confinement.descriptors_for(sandbox.scratch, namespace)
        try:
            descriptors[:0] = sandbox.make_pipes()
            if self.recipe.serves:
                descriptors.insert(3, sandbox.make_channel())
            elif self.confinement.diverts:
                kill = partial(self.keeper.kill, sandbox)
                sandbox.add_diverter(Diverter(self.keeper.loop, kill, self.recipe.own_port))
            if self.recipe.has_terminal:
                descriptors.insert(3, sandbox.make_terminal())
            if template is not None:
                template.fork(sandbox, descriptors)
                descriptors = []
                return
            inbox, outbox, logs, *rest = descriptors
            passed = [inbox, outbox]
            if self.recipe.serves or self.recipe.has_terminal:
                passed.append(rest.pop(0))
            home = sandbox.scratch + "/tmp"
            pid = self.launch("conversation", sandbox.scratch, home, logs, passed, *rest)
        finally:
            close_all(descriptors)
        self.keeper.on_start(sandbox, pid)

    def wants_to_learn(self, sandbox: Sandbox) -> bool:
        """Return whether the host should report the modules that this sandbox goes on to import."""
        template = self._template
        is_current = template is not None and sandbox.template is template and template.learns
        if is_current and not self._lesson.is_whole:
            self._teachers.add(sandbox.number)
        return sandbox.number in self._teachers

    def learn(self, sandbox: Sandbox, *part: Any) -> None:
        """Take what a conversation reports of its imports, as `Lesson.add` does."""
        if sandbox.number in self._teachers:
            self._lesson.add(*part)
            if self._lesson.is_whole:
                self._teachers.clear()
                self._scout.end()
            self.start_waiting()

    def _teach(self) -> None:
        """Give the template what is new in the lesson, once it has learned the rest."""
        template, lesson = self._template, self._lesson
        if not (lesson.is_new and template and template.ready and template.is_usable):
            return
        if template.has_packages or not lesson.is_whole or lesson.size >= _MIN_LESSON:
            self._drop_spares()
            template.learn(lesson.for_a_template() or [])
            self._set_a_deadline(template)
            if lesson.is_whole:
                self.prepare_spare()

    def _set_a_deadline(self, template: Template) -> None:
        # The timer refers to a token, so that it does not keep a dead template in memory.
        self._importing = token = object()
        self.keeper.loop.later(self.recipe.load_timeout, lambda: self._on_deadline(token))

    def on_template_exit(self, template: Template, status: int) -> None:
        """Handle the exit of a template."""
        if template.ready:
            self._disturbed_starts = 0
        self.on_preload_failure(template, "ends the process", was_killed=status == -9)

    def on_preload_failure(self, template: Template, why: str, *, was_killed: bool = False) -> None:
        """Replace a template that failed while importing, or give up forking.

        The next template leaves out the package that is to blame. If no package is, it leaves out
        the learned modules. If there are none, each sandbox gets a new interpreter. `why` completes
        the sentence "importing the package ...".
        """
        if template is not self._template or template.ready:
            return
        # A kill or a removed folder is most likely no package's doing, so try the same imports
        # again. Leaving a package out would slow every later conversation.
        if (was_killed or template.is_removed()) and self._disturbed_starts < _MAX_DISTURBED_STARTS:
            self._disturbed_starts += 1
            self._template = None
            template.kill()
            self.start_waiting()
            return
        if template.is_removed():
            self._try_again_at = time.monotonic() + _CLEANING_SECONDS
        self._retire()
        package = template.importing
        if package and package not in self._avoid and len(self._avoid) < _MAX_AVOIDED:
            self._avoid.append(package)
            self._send_detail(
                f"each conversation imports {package} afresh, because importing it {why}"
            )
        elif self._lesson.size:
            self._lesson.give_up()
            self._teachers.clear()
        else:
            self._forks = False
            # If the template died, a new interpreter will die too, and its error says more.
            if why != "ends the process":
                self._send_detail(
                    f"each conversation starts a new interpreter, because start-up {why}"
                )
        self.start_waiting()

    def _on_deadline(self, token: object) -> None:
        """Give up on the template if it is still at the imports that `token` stands for."""
        template = self._template
        if template is not None and token is self._importing and not template.ready:
            # With learned modules, the hang may be in a module that the agent would not import.
            if not self._lesson.size:
                while self.waiting:
                    self.keeper.abandon(self.waiting[0], ["preload_timeout", template.importing])
            self.on_preload_failure(template, "takes too long")

    def _send_detail(self, text: str) -> None:
        self.keeper.host.send(["detail", f"{os.path.basename(self.recipe.path)}: {text}."])
