"""One agent's confinement: what it is promised, and what each process needs to enforce it."""

from __future__ import annotations

import os

from spec27._link import close_all
from spec27_host.warden.policy import bpf, promises, runtime_paths, syscall_filter
from spec27_host.warden.policy.file_rules import FileRules
from spec27_host.warden.policy.machine import Machine
from spec27_host.warden.policy.paths import is_within, trust_files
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
    """Everything that confines one agent: its Landlock rules, seccomp filter and private copies.

    It is valid for as long as the agent's files stay as they are. Its creator must `release` it,
    and so must each caller of `hold`.
    """

    def __init__(self, recipe: Recipe, real: Machine, scratch_root: str, mask: str) -> None:
        """Work out the confinement, or raise Refused if the recipe asks for the impossible.

        `real` is what this machine can do. `--isolation process` uses it only to observe. `mask` is
        a free path for an overlay's layer.
        """
        self.recipe = recipe
        machine = self.machine = Machine() if recipe.isolation == "process" else real
        self.diverts = bool(recipe.trust) and real.can_divert
        self.can_take_sockets = real.can_take_sockets
        self._unenforced = promises.unenforced_promises(machine, open_network=recipe.open_network)
        if recipe.isolation == "process":
            self._unenforced = dict.fromkeys(promises.PROMISES, "an --isolation other than process")
        self._refuse_unenforceable()
        self.enforced_promises = [
            name for name in promises.PROMISES if name not in self._unenforced
        ]
        self.view = View(recipe, scratch_root)
        self._files = (
            FileRules(self.view, scratch_root, machine.landlock) if machine.landlock else None
        )
        self.denials = Denials(self.view, self._files, machine.landlock) if self._files else None

        granted = [recipe.folder, scratch_root, *recipe.allow_read, *recipe.allow_write]
        # A namespace has a /dev of its own, which would hide any of these that is in /dev.
        self._mounter = None if any(is_within(p, "/dev") for p in granted) else machine.mounter
        self._mounter_pid = self._mounter.pid if self._mounter else 0
        self._users = 1
        code = self._files.linked_code if self._files else []
        self.workdirs = WorkdirMaker(
            self.view, code, mask, self._mounter, supervised=machine.can_supervise
        )
        if self.diverts:
            bundle, _, resolver = trust_files(scratch_root, recipe.trust)
            self.workdirs.replaced_files = runtime_paths.in_place_of_the_systems(bundle, resolver)
        if machine.has_seccomp:
            table = syscall_filter.rules(
                machine,
                open_network=recipe.open_network,
                diverts=self.diverts,
                watches_reads=self._watches_reads(),
                watches_imports=recipe.trace_reads,
            )
        else:
            table = syscall_filter.diverting_only(real) if self.diverts else {}
        if self.diverts and recipe.own_port:
            table |= syscall_filter.FOR_PRIVATE_PORTS
        self._syscalls = bpf.assemble(table) if table else None

    def _watches_reads(self) -> bool:
        """Return whether the supervisor must see every call that reads a path.

        It must for `--trace-reads` and for a lazy copy. It also must if the agent's source names a
        hidden entry, which the agent would otherwise find absent with no denial to say why.
        """
        view = self.view
        named = self.workdirs.scan.names & view.entries(view.folder).keys()
        paths = [os.path.join(view.folder, name) for name in named]
        names_hidden = any(not (view.is_visible(path) or view.is_linked(path)) for path in paths)
        return self.recipe.trace_reads or self.workdirs.is_lazy or names_hidden

    def _refuse_unenforceable(self) -> None:
        recipe = self.recipe
        if recipe.isolation == "strict" and self._unenforced:
            needs = "; ".join(dict.fromkeys(self._unenforced.values()))
            raise Refused(
                f"--isolation strict: this machine cannot keep these promises: "
                f"{', '.join(self._unenforced)}. That needs {needs}. "
                f"Use --isolation auto to run without them. {_DOCTOR}"
            )
        if not recipe.open_network:
            asked = "--allow-host" if recipe.allow_hosts else "--network none"
            if need := self._unenforced.get("network"):
                raise Refused(f"{asked} cannot be enforced. It needs {need}.")
            if recipe.allow_hosts and not (self.machine.can_take_sockets or self.diverts):
                raise Refused(
                    f"{asked} cannot be enforced. It needs {promises.NEEDED_FOR_ALLOW_HOST}."
                )
        if recipe.named_limits and not self.machine.has_proc:
            raise Refused(f"--{recipe.named_limits[0]} cannot be enforced here. It needs Linux.")

    @property
    def warning(self) -> str | None:
        if self.recipe.isolation == "auto" and self._unenforced:
            return f"this machine's sandbox does not keep: {', '.join(self._unenforced)}. {_DOCTOR}"
        return None

    def is_stale(self) -> bool:
        if self._mounter is not None and self._mounter.pid != self._mounter_pid:
            return True
        return any(part and part.is_stale() for part in (self.view, self._files, self.workdirs))

    def descriptors_for(self, scratch: str, namespace: list[int]) -> list[int]:
        """Return the descriptors of a sandbox's Landlock rules, followed by its `namespace`."""
        try:
            if self._files is None:
                return []
            writable = [scratch]
            if namespace:
                # This folder is mounted at /dev/shm, which is not beneath the scratch folder.
                writable.append(scratch + "/shm")
            return [self._files.for_conversation(writable), *namespace]
        except OSError:
            close_all(namespace)
            raise

    def for_launch(self, writable: str) -> dict[str, Any]:
        """Return the arguments of `confine` for a new interpreter.

        The caller must close `agent_rules`.
        """
        devices = self._mounter.devices if self._mounter and self._mounter.is_running else None
        return {
            "file_size": self._file_size_limit(),
            "agent_rules": self._files.for_agent(writable, devices) if self._files else None,
            "syscalls": self._syscalls,
            "supervised": self.machine.can_supervise or self.diverts,
        }

    def _file_size_limit(self) -> int:
        """Return the most bytes that one file may have.

        0 means no limit, and then sampling alone enforces the limit on disk.
        """
        largest = self.workdirs.scan.largest_file
        if not self.recipe.disk or self.recipe.allow_write or largest is None:
            # A limit would also apply to allowed files, and to copies of the agent's large files.
            return 0
        # A file must be able to exceed the limit on disk slightly, so that sampling reports it.
        return largest + self.recipe.disk + 4096

    def hold(self) -> Confinement:
        self._users += 1
        return self

    def release(self) -> None:
        self._users -= 1
        if not self._users:
            self.workdirs.close()
            if self._files is not None:
                self._files.close()
