"""Which of the files in and around an agent's folder the agent may see.

*Answer files* are the files that an agent must not read, whatever else it is allowed: specs,
stores, recordings, reports, the paths given to `--hide`, and other conversations' scratch folders.
"""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from spec27_host.warden.policy.nested_answer_files import NestedAnswerFiles
from spec27_host.warden.policy.outputs import outputs_among
from spec27_host.warden.policy.paths import (
    STORE,
    is_answer_file_name,
    is_scratch_root_name,
    is_within,
    stamp,
)
from spec27_host.warden.processes import listing
from spec27_host.warden.recipe import Recipe


class View:
    """Says of any path whether one agent may see it or write it.

    `scratch_root` is the warden's.
    """

    def __init__(self, recipe: Recipe, scratch_root: str) -> None:
        self.recipe = recipe
        self.folder = recipe.folder
        self.granted = [*recipe.allow_read, *recipe.allow_write]
        self._needed = [*self.granted, *recipe.python_path, *recipe.runtime_files]
        self._needed.append(os.path.dirname(recipe.interpreter))
        self._listings: dict[str, tuple[object, dict[str, int]]] = {}
        top = {os.path.join(self.folder, name): name for name in self.entries(self.folder)}
        named = [path for path, name in top.items() if is_answer_file_name(name)]
        beside = map(os.path.realpath, [*named, *outputs_among(top, recipe.allow_read)])
        # Other hosts have their scratch roots beside this one.
        temporary = os.path.dirname(scratch_root)
        others = [f"{temporary}/{n}" for n in listing(temporary) if is_scratch_root_name(n)]
        self.answers = {scratch_root, *others, *recipe.hide, *beside}
        """The paths of the answer files."""
        self._answer_inodes: set[int] = set()
        """The inodes of the answer files that have more than one hard link."""
        self._nested = NestedAnswerFiles(recipe, self._subfolders())
        self.answers |= self._nested.paths
        places = [self.folder, *recipe.allow_read, *self._nested.folders]
        self.environments = [p for p in (f"{place}/.venv" for place in places) if os.path.isdir(p)]
        """The virtual environments of the projects that the agent may read, as of an MCP server."""
        for path in self.answers:
            with suppress(OSError):
                if (status := os.stat(path)).st_nlink > 1 and stat.S_ISREG(status.st_mode):
                    self._answer_inodes.add(status.st_ino)

    def _subfolders(self) -> list[str]:
        paths = [os.path.join(self.folder, name) for name in self.entries(self.folder)]
        folders = [path for path in paths if os.path.isdir(path) and not os.path.islink(path)]
        return list(filter(self.is_visible, folders))

    def holds_answer_files(self, folder: str) -> bool:
        return any(is_within(path, folder) for path in self.answers)

    def is_answer_file(self, path: str) -> bool:
        """Return whether a path is an answer file, is beneath one, or is a hard link to one."""
        if any(is_within(path, answer) for answer in self.answers):
            return True
        # A hard link is the same file under another name.
        folder, name = os.path.split(path)
        return folder in self._listings and self.entries(folder).get(name) in self._answer_inodes

    def is_visible(self, path: str) -> bool:
        """Return whether the agent may see a path beneath its folder.

        Besides answer files, most dot-files at the top of the folder are hidden.
        """
        folder, name = os.path.split(path)
        # By name too, since a spec may have been saved after this view was made.
        if self.is_answer_file(path) or is_scratch_root_name(name) or is_answer_file_name(name):
            return False
        if folder != self.folder or not name.startswith(".") or is_within(self.recipe.path, path):
            return True
        if self.recipe.isolation == "process":
            return True
        given = name == ".env" and self.recipe.isolation != "strict"
        return given or any(is_within(path, place) for place in self.granted)

    def hidden_part(self, path: str) -> str | None:
        """Return the outermost hidden part of a path beneath the agent's folder, if any."""
        place = self.folder
        for name in filter(None, path.removeprefix(self.folder).split("/")):
            if not self.is_visible(place := os.path.join(place, name)):
                return place
        return None

    def is_linked(self, path: str) -> bool:
        """Return whether a private copy has a link to this entry, in place of a copy.

        A link leaves the decision to Landlock. An entry is linked if the agent may write it, or if
        it is a hidden folder that holds something that the agent may read, such as its virtual
        environment.
        """
        if self.is_writable(path):
            return True
        is_needed = any(is_within(place, path) for place in self._needed)
        return is_needed and not self.is_visible(path) and not self.is_answer_file(path)

    def link_for_copy(self, link: str) -> str:
        """Return the target that a copy of this symbolic link must have.

        A relative link that leads out of the agent's folder would lead elsewhere from the copy, so
        its copy points to the original link.
        """
        target = os.readlink(link)
        leads_to = os.path.normpath(os.path.join(os.path.dirname(link), target))
        return target if os.path.isabs(target) or is_within(leads_to, self.folder) else link

    def is_writable(self, path: str) -> bool:
        allowed = any(is_within(path, place) for place in self.recipe.allow_write)
        return allowed and not self.is_answer_file(path)

    def entries(self, folder: str) -> dict[str, int]:
        """Return a folder's names and inodes. Any later change in them makes this view stale."""
        if folder not in self._listings:
            self._listings[folder] = (stamp(folder), _inodes(folder))
        return self._listings[folder][1]

    def is_stale(self) -> bool:
        for folder, (seen, entries) in self._listings.items():
            if (now := stamp(folder)) != seen:
                if _inodes(folder) != entries:
                    return True
                self._listings[folder] = (now, entries)
        return self._nested.is_stale()

    def _hard_links_to_answer_files(self) -> list[str]:
        """Return the hard links to answer files, in the folders that have been listed."""
        return [
            os.path.join(folder, name)
            for folder, (_, entries) in self._listings.items()
            for name, inode in entries.items()
            if inode in self._answer_inodes
        ]

    def make_mask(self, mask: str, links: list[str]) -> None:
        """Build the *mask*: an overlay layer that hides what the agent may not see.

        The mask also replaces those of the folder's `links` that lead out of the folder.
        """
        os.mkdir(mask)
        beside = [os.path.join(self.folder, name) for name in self.entries(self.folder)]
        linked = set(filter(self.is_linked, beside))
        hidden = {path for path in beside if not self.is_visible(path)}
        hidden |= {path for path in self.answers if is_within(path, self.folder)}
        hidden.add(os.path.join(self.folder, STORE))
        hidden.update(
            path for path in self._hard_links_to_answer_files() if is_within(path, self.folder)
        )
        links = [path for path in {*beside, *links} - hidden if os.path.islink(path)]
        linked.update(path for path in links if self.link_for_copy(path) == path)
        covered: list[str] = []
        for path in sorted((hidden | linked) - {self.folder}):
            # Nothing is made beneath a link, where it would land in the real folder.
            if not any(is_within(path, place) for place in covered):
                covered.append(path)
                target = os.path.join(mask, os.path.relpath(path, self.folder))
                os.makedirs(os.path.dirname(target), exist_ok=True)
                if path in linked:
                    os.symlink(path, target)
                else:
                    os.mknod(target, stat.S_IFCHR, 0)  # An overlay takes this to mean "deleted".


def is_package_folder(folder: str) -> bool:
    """Return whether a folder holds installed packages, which are not worth copying."""
    if os.path.basename(folder) in ("node_modules", "site-packages"):
        return True
    return os.path.exists(folder + "/pyvenv.cfg")


def _inodes(folder: str) -> dict[str, int]:
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return {}
    return {e.name: e.inode() for e in entries if not is_scratch_root_name(e.name)}
