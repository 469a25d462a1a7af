"""One agent's confinement: what it is promised, and what each process needs to enforce it."""

from __future__ import annotations

import os

from spec27._link import close_all
from spec27_host.warden.cell import Cell
from spec27_host.warden.policy import bpf, promises, syscall_filter
from spec27_host.warden.policy.file_rules import FileRules
from spec27_host.warden.policy.machine import Machine
from spec27_host.warden.policy.paths import is_within
from spec27_host.warden.policy.promises import Refused
from spec27_host.warden.policy.view import View
from spec27_host.warden.recipe import Recipe
from spec27_host.warden.supervisor.denials import Denials
from spec27_host.warden.workdir.maker import WorkdirMaker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_DOCTOR = "Run `spec27 doctor` for the details."


class Confinement:
    """Good for as long as the agent's files stay as they are. Each `hold` needs a `release`."""

    def __init__(self, recipe: Recipe, real: Machine, root: str, mask: str) -> None:
        """`real` is what this machine can do. `--isolation process` uses it only to observe."""
        self.recipe = recipe
        machine = self.machine = Machine() if recipe.isolation == "process" else real
        self.diverts = bool(recipe.trust) and real.diverts
        self.can_take_sockets = real.connects
        self.unkept = promises.unkept(machine, open_network=recipe.open_network)
        if recipe.isolation == "process":
            self.unkept = dict.fromkeys(promises.PROMISES, "another --isolation than process")
        self._refuse_the_impossible()
        self.kept = [name for name in promises.PROMISES if name not in self.unkept]
        self.view = View(recipe, root)
        self._files = FileRules(self.view, root, machine.landlock) if machine.landlock else None
        self.denials = Denials(self.view, self._files, machine.landlock) if self._files else None

        granted = [recipe.folder, root, *recipe.allow_read, *recipe.allow_write]
        # A namespace has a /dev of its own, which would hide these.
        self._mounter = None if any(is_within(p, "/dev") for p in granted) else machine.mounter
        self._mounter_pid = self._mounter.pid if self._mounter else 0
        self._users = 1
        code = self._files.linked_code if self._files else []
        self.workdirs = WorkdirMaker(
            self.view, code, mask, self._mounter, supervised=machine.supervises
        )
        self._syscalls = None
        if machine.filters:
            table = syscall_filter.rules(
                machine,
                open_network=recipe.open_network,
                diverts=self.diverts,
                watches_reads=self._watches_reads(),
                watches_imports=recipe.trace_reads,
            )
            self._syscalls = bpf.assemble(table)
        elif self.diverts:
            self._syscalls = bpf.assemble(syscall_filter.diverting_only(real))

    def _watches_reads(self) -> bool:
        """Also if the agent's source names a hidden entry, which it would silently find absent."""
        view = self.view
        named = self.workdirs.survey.names & view.entries(view.folder).keys()
        paths = [os.path.join(view.folder, name) for name in named]
        names_hidden = any(not (view.is_visible(path) or view.is_linked(path)) for path in paths)
        return self.recipe.trace_reads or self.workdirs.is_lazy or names_hidden

    def _refuse_the_impossible(self) -> None:
        recipe = self.recipe
        if recipe.isolation == "strict" and self.unkept:
            needs = "; ".join(dict.fromkeys(self.unkept.values()))
            raise Refused(
                f"--isolation strict: this machine cannot keep {', '.join(self.unkept)}. "
                f"That needs {needs}. Use --isolation auto to run without. {_DOCTOR}"
            )
        if not recipe.open_network:
            asked = "--allow-host" if recipe.allow_hosts else "--network none"
            if need := self.unkept.get("network"):
                raise Refused(f"{asked} cannot be enforced. It needs {need}.")
            if recipe.allow_hosts and not (self.machine.connects or self.diverts):
                raise Refused(f"{asked} cannot be enforced. It needs {promises.CONNECTS}.")
        if recipe.named_limits and not self.machine.has_proc:
            raise Refused(f"--{recipe.named_limits[0]} cannot be enforced here. It needs Linux.")

    @property
    def warning(self) -> str | None:
        if self.recipe.isolation == "auto" and self.unkept:
            return f"this machine's sandbox does not keep: {', '.join(self.unkept)}. {_DOCTOR}"
        return None

    def is_stale(self) -> bool:
        if self._mounter is not None and self._mounter.pid != self._mounter_pid:
            return True
        return any(part and part.is_stale() for part in (self.view, self._files, self.workdirs))

    def furnish(self, cell: Cell) -> list[int]:
        """Fill a cell's scratch folder. Returns its rules and namespaces, as descriptors."""
        os.mkdir(cell.scratch)
        os.mkdir(cell.scratch + "/tmp")
        cell.workdir, namespace = self.workdirs.make(cell.scratch)
        cell.has_namespace = bool(namespace)
        try:
            if self._files is None:
                return []
            # /dev/shm is mounted from there, and so is not beneath the scratch folder's rule.
            writable = [cell.scratch, *([cell.scratch + "/shm"] if namespace else [])]
            return [self._files.for_conversation(writable), *namespace]
        except OSError:
            close_all(namespace)
            raise

    def for_launch(self, writable: str) -> dict[str, Any]:
        """What `confine` takes for a new interpreter. The caller closes `agent_rules`."""
        devices = self._mounter.devices if self._mounter and self._mounter.is_running else None
        return {
            "file_size": self._file_size_limit(),
            "agent_rules": self._files.for_agent(writable, devices) if self._files else None,
            "syscalls": self._syscalls,
            "supervised": self.machine.supervises or self.diverts,
        }

    def _file_size_limit(self) -> int:
        """0 for none, which leaves the limit on disk to the meter alone."""
        largest = self.workdirs.survey.largest_file
        if not self.recipe.disk or self.recipe.allow_write or largest is None:
            return 0  # It would also bind allowed files, and copies of the agent's large ones.
        return largest + self.recipe.disk + 4096  # Just past the limit, so that the meter sees it.

    def hold(self) -> Confinement:
        self._users += 1
        return self

    def release(self) -> None:
        self._users -= 1
        if not self._users:
            self.workdirs.close()
            if self._files is not None:
                self._files.close()
