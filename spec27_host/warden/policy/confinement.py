"""One agent's confinement: what it is promised, and what each process needs to enforce it."""

from __future__ import annotations

import os
from contextlib import suppress

from spec27._link import close_all
from spec27_host.warden import scratch
from spec27_host.warden.cell import Cell
from spec27_host.warden.mirror import Mirror, is_tiny
from spec27_host.warden.policy import bpf, promises, syscall_filter
from spec27_host.warden.policy.file_rules import FileRules
from spec27_host.warden.policy.machine import Machine
from spec27_host.warden.policy.paths import is_within
from spec27_host.warden.policy.promises import Refused
from spec27_host.warden.policy.view import View
from spec27_host.warden.recipe import Recipe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_DOCTOR = "Run `spec27 doctor` for the details."


class Confinement:
    """Good for as long as the agent's files stay as they are. Each `hold` needs a `release`."""

    def __init__(self, recipe: Recipe, machine: Machine, root: str, mask: str) -> None:
        self.recipe = recipe
        self.machine = machine
        self.unkept = promises.unkept(machine, open_network=recipe.open_network)
        if recipe.isolation == "process":
            self.unkept = dict.fromkeys(promises.PROMISES, "another --isolation than process")
        self._refuse_the_impossible()
        self.kept = [name for name in promises.PROMISES if name not in self.unkept]
        self.view = View(recipe, root)
        self._files = FileRules(self.view, root, machine.landlock) if machine.landlock else None
        self._syscalls = None
        if machine.filters:
            table = syscall_filter.rules(machine, open_network=recipe.open_network)
            self._syscalls = bpf.assemble(table)

        granted = [recipe.folder, root, *recipe.allow_read, *recipe.allow_write]
        # A namespace has a /dev of its own, which would hide these.
        self._mounter = None if any(is_within(p, "/dev") for p in granted) else machine.mounter
        self._mounter_pid = self._mounter.pid if self._mounter else 0
        self._mask = mask
        self._users = 1
        self._overlays = self._mounter is not None and self._suits_an_overlay()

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
            if recipe.allow_hosts and not self.machine.connects:
                raise Refused(f"{asked} cannot be enforced. It needs {promises.CONNECTS}.")
        if recipe.named_limits and not self.machine.has_proc:
            raise Refused(f"--{recipe.named_limits[0]} cannot be enforced here. It needs Linux.")

    @property
    def warning(self) -> str | None:
        if self.recipe.isolation == "auto" and self.unkept:
            return f"this machine's sandbox does not keep: {', '.join(self.unkept)}. {_DOCTOR}"
        return None

    def _suits_an_overlay(self) -> bool:
        folder = self.recipe.folder
        # Writes that were allowed must reach the real files, as they do through a mirror's links.
        if any(is_within(p, folder) or is_within(folder, p) for p in self.recipe.allow_write):
            return False
        if is_tiny(self.view):
            return False
        # An overlay shows entries as they appear, and other hosts' scratch folders appear here.
        if is_within(self._mask, folder):
            return False
        with suppress(OSError):
            # Only one user and group exist in the namespace; others' files cannot be copied up.
            status = os.stat(folder)
            if (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid()):
                self.view.make_mask(self._mask)
                return True
        return False

    def is_stale(self) -> bool:
        if self._mounter is not None and self._mounter.pid != self._mounter_pid:
            return True
        return self.view.is_stale() or (self._files is not None and self._files.is_stale())

    def furnish(self, cell: Cell) -> list[int]:
        """Fill a cell's scratch folder. Returns its rules and namespaces, as descriptors."""
        os.mkdir(cell.scratch)
        os.mkdir(cell.scratch + "/tmp")
        namespace = self._namespace(cell.scratch)
        cell.has_namespace = bool(namespace)
        try:
            if not self._overlays:
                cell.mirror = Mirror(
                    self.view, cell.scratch + "/files", copies_code=bool(namespace)
                )
            if self._files is None:
                return []
            # /dev/shm is mounted from there, and so is not beneath the scratch folder's rule.
            writable = [cell.scratch, *([cell.scratch + "/shm"] if namespace else [])]
            return [self._files.for_conversation(writable), *namespace]
        except OSError:
            close_all(namespace)
            raise

    def _namespace(self, folder: str) -> list[int]:
        os.mkdir(folder + "/files")
        if self._mounter is None:
            return []
        os.mkdir(folder + "/shm")
        if self._overlays:
            os.mkdir(folder + "/overlay")
            with suppress(OSError):
                return self._mounter.build(folder, [self._mask, self.recipe.folder])
            self._overlays = False  # The folder has mounts in it, or its file system objects.
        with suppress(OSError):
            return self._mounter.build(folder, [])
        return []

    def for_launch(self, writable: str) -> dict[str, Any]:
        """What `confine` takes for a new interpreter. The caller closes `agent_rules`."""
        devices = self._mounter.devices if self._mounter and self._mounter.is_running else None
        # Just past the limit, so that the meter sees it passed. It would bind allowed files too.
        capped = self.recipe.disk and not self.recipe.allow_write
        return {
            "file_size": self.recipe.disk + 4096 if capped else 0,
            "agent_rules": self._files.for_agent(writable, devices) if self._files else None,
            "syscalls": self._syscalls,
            "supervised": self.machine.supervises,
        }

    def hold(self) -> Confinement:
        self._users += 1
        return self

    def release(self) -> None:
        """The mask must outlast every overlay that it is a layer of."""
        self._users -= 1
        if not self._users:
            scratch.remove(self._mask)
            if self._files is not None:
                self._files.close()
