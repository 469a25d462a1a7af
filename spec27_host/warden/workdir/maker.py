"""Choose how an agent's private copies are made, and make one for each conversation.

| Kind       | When                                                       | Large files     |
|------------|------------------------------------------------------------|-----------------|
| eager copy | The folder is tiny, so that all of it can be copied        | There are none  |
| overlay    | Otherwise, with namespaces                                 | Copied on write |
| lazy copy  | Otherwise, with a supervisor                               | Copied on open  |
| eager copy | Otherwise: no confinement, or the whole folder is writable | Links           |

If the agent may read a folder that encloses its own, the enclosing folder is copied, lazily. Links
to its entries would not do, since `os.walk` and `rglob` do not follow links.
"""

from __future__ import annotations

import os
from contextlib import suppress

from spec27._link import close_all
from spec27_host.warden import scratch
from spec27_host.warden.mounter import Mounter
from spec27_host.warden.policy.paths import FLAT, TREE, is_within, stamp
from spec27_host.warden.policy.view import View
from spec27_host.warden.workdir.eager_copy import EagerCopy, is_tiny
from spec27_host.warden.workdir.folder_scan import FolderScan
from spec27_host.warden.workdir.lazy_copy import LazyCopy
from spec27_host.warden.workdir.parent_folders import ParentFolders
from spec27_host.warden.workdir.workdir import Workdir

_MAX_PARENT_LINKS = 500  # Each link is made again for every conversation.


class WorkdirMaker:
    """Makes the private copies of one agent's folder, all of one kind."""

    def __init__(
        self, view: View, code: list[str], mask: str, mounter: Mounter | None, *, supervised: bool
    ) -> None:
        """Choose the kind of copy, and where in a scratch folder it goes.

        `code` is what the agent may import from outside its folder. `mask` is a free path for the
        overlay layer that hides files.
        """
        self._view = view
        self._mask = mask
        self._mask_stamps: dict[str, object] = {}
        self._mounter = mounter
        self.replaced_files: list[tuple[str, str]] = []
        """Each file to mount over another in a sandbox's namespace, and that other file."""
        self._agent_file = stamp(view.recipe.path)
        scan = self.scan = FolderScan(view)
        # An agent that has no reason to climb out of its folder needs no parent folders.
        uses_parents = scan.uses_own_location or ".." in scan.names or bool(view.granted)
        granted = [*view.granted, *code] if uses_parents else []
        enclosing = [p for p in granted if p != view.folder and is_within(view.folder, p)]

        # Writes that were allowed must reach the real files, as they do through links.
        is_private = view.recipe.isolation != "process" and not view.is_writable(view.folder)
        self._top = view.folder
        """The folder that is copied: the agent's own, or one that encloses it."""
        if enclosing and is_private and supervised and not is_within(mask, min(enclosing)):
            self._top = min(enclosing)  # The outermost of them.
            scan.largest_file = None  # The scan covered only the agent's own folder.
        is_wider = self._top != view.folder
        self._is_tiny = is_private and not is_wider and is_tiny(view)
        is_large = is_private and not self._is_tiny
        self._overlays = is_large and not is_wider and self._can_overlay()
        self.is_lazy = is_large and not self._overlays and supervised

        self._parent_folders = None
        if uses_parents and view.folder != "/":
            parent_folders = ParentFolders(view, self._top, scan.names, granted)
            if is_wider or len(parent_folders.links) <= _MAX_PARENT_LINKS:
                self._parent_folders = parent_folders
        self.place = TREE + view.folder if self._parent_folders else FLAT
        """Where the agent's folder is in a scratch folder."""

        is_complete = self._is_tiny or self._overlays or self.is_lazy
        parents_are_usable = not uses_parents or (
            self._parent_folders is not None and (is_wider or not enclosing)
        )
        # Node must load the modules from the copy, which is slower, so it does so only if needed.
        is_wanted = scan.uses_own_location or not view.recipe.is_javascript
        self.modules_name_the_copy = is_complete and parents_are_usable and is_wanted
        """Whether `__file__` and `import.meta` are to name the copy."""

    def _can_overlay(self) -> bool:
        """Return whether an overlay works for this folder, by building the mask and trying one."""
        folder = self._view.folder
        # An overlay shows entries as they appear, and other hosts' scratch folders appear here.
        if self._mounter is None or is_within(self._mask, folder) or self.scan.has_other_owners:
            return False
        # No file could be renamed from an overlay to a writable folder within it.
        if any(is_within(path, folder) for path in self._view.recipe.allow_write):
            return False
        # The system call filter depends on the answer, so it must be known before any launch.
        trial = f"{self._mask}-trial"
        try:
            self._view.make_mask(self._mask, self.scan.links)
            self._mask_stamps = {folder: stamp(folder) for folder, _, _ in os.walk(self._mask)}
            for path in (trial, f"{trial}/shm", f"{trial}/overlay", f"{trial}/{FLAT}"):
                os.mkdir(path)
            close_all(self._mounter.build(trial, f"{trial}/{FLAT}", [self._mask, folder]))
        except OSError:
            return False  # The folder has mounts in it, or its file system refuses overlays.
        finally:
            scratch.remove(trial)
        return True

    def is_stale(self) -> bool:
        if stamp(self._view.recipe.path) != self._agent_file:
            return True
        # A mask that a cleaner of temporary files has changed may not hide the answer files.
        if any(stamp(folder) != seen for folder, seen in self._mask_stamps.items()):
            return True
        return self._is_tiny and not is_tiny(self._view)

    def make(self, folder: str) -> tuple[Workdir, list[int]]:
        """Make a private copy in the scratch `folder`.

        Return the copy, and the descriptors of its namespaces if it has any.
        """
        workdir = Workdir(folder, self.place, self._view.folder)
        if self._parent_folders is not None:
            self._parent_folders.make(f"{folder}/{TREE}")
            workdir.entries += len(self._parent_folders.folders) + len(self._parent_folders.links)
        inner = self._view.folder.removeprefix(self._top)
        top = workdir.path.removesuffix(inner)
        os.mkdir(top)
        if self.is_lazy:
            workdir.lazy = LazyCopy(self._view, self._top, top, folder)
            workdir.lazy.make_path(top, inner.split("/")[1:])
        namespace = self._make_namespace(workdir)
        try:
            if not (self.is_lazy or workdir.is_overlay):
                workdir.eager = EagerCopy(self._view, workdir.path, copies_code=self._is_tiny)
        except OSError:
            close_all(namespace)
            raise
        return workdir, namespace

    def _make_namespace(self, workdir: Workdir) -> list[int]:
        if self._mounter is None:
            return []
        os.mkdir(workdir.scratch + "/shm")
        if self._overlays:
            os.mkdir(workdir.scratch + "/overlay")
            with suppress(OSError):  # The machine may be short of namespaces.
                layers = [self._mask, self._view.folder]
                namespace = self._mounter.build(
                    workdir.scratch, workdir.path, layers, self.replaced_files
                )
                workdir.is_overlay = True
                return namespace
        with suppress(OSError):
            return self._mounter.build(workdir.scratch, workdir.path, [], self.replaced_files)
        return []

    def close(self) -> None:
        """Remove the mask. No overlay may still have it as a layer."""
        scratch.remove(self._mask)
