"""The two layers of Landlock rules. A process may do only what both layers allow.

The agent's layer is exact, and applies before its interpreter starts. The conversation's layer only
keeps a sandbox out of other sandboxes' scratch folders and out of /proc, so it can be coarse and
cheap.
"""

from __future__ import annotations

import os
from contextlib import suppress

from spec27._confine import landlock
from spec27._confine.landlock import CREATE, READ, READ_DIR, READ_FILE, WRITE
from spec27._confine.namespaces import DEVICES
from spec27_host.warden.launch import KIT
from spec27_host.warden.policy import held_paths, runtime_paths
from spec27_host.warden.policy.paths import is_within, trust_files
from spec27_host.warden.policy.view import View
from spec27_host.warden.processes import open_exactly

_DEVICE = READ_FILE | landlock.WRITE_FILE | landlock.TRUNCATE


class FileRules:
    """The paths that one agent may read and write, from which its Landlock rulesets are built.

    `version` is Landlock's.
    """

    def __init__(self, view: View, scratch_root: str, version: int) -> None:
        self._view = view
        self._version = version
        self._rules: dict[str, int] = {}
        """The agent's layer: the rights that apply to each path and all beneath it."""
        self.linked_code: list[str] = []
        """The author's modules and packages that PYTHONPATH and editable installs make readable."""
        recipe = view.recipe
        named = [*runtime_paths.RESOLVER, *recipe.runtime_files, *recipe.allow_read]
        self._inodes = {path: _inode(path) for path in (*named, *recipe.allow_write)}

        for path in (*runtime_paths.system(), KIT, *named):
            self._grant(os.path.realpath(path), READ)
        if recipe.trust:
            for path in trust_files(scratch_root, recipe.trust):
                self._inodes[path] = _inode(path)
                self._add(path, READ_FILE)
        self._grant_runtime()
        self._grant_programs()
        # Landlock cannot exclude a file, so the folder is granted entry by entry.
        self._add(view.folder, READ_DIR)
        for name in view.entries(view.folder):
            if view.is_visible(path := os.path.join(view.folder, name)):
                self._grant(path, READ)
        for path in recipe.allow_write:
            self._grant(path, WRITE)

        # The conversation's layer allows each outermost folder that the agent's layer touches.
        # Only in /proc and /dev, and above the scratch root, does it name single paths.
        coarse = {"/proc": READ_DIR, **{f"/dev/{name}": _DEVICE for name in DEVICES}}
        coarse |= {f"/proc/{name}": READ for name in runtime_paths.PUBLIC_PROC.split()}
        self._rules |= {"/proc": READ, **{f"/dev/{name}": _DEVICE for name in DEVICES}}
        for path, rights in self._rules.items():
            top = _outermost(path, scratch_root)
            if top not in ("/proc", "/dev") or path in recipe.allow_read + recipe.allow_write:
                place = path if top in (None, "/proc", "/dev") else top
                coarse[place] = coarse.get(place, 0) | (WRITE if place == top else rights)
        # Held open to save time, and because a /proc file that nobody holds can change identity.
        self._held: list[int] = []
        self._coarse: list[bytes | None] = []
        try:
            for path, rights in coarse.items():
                if (opened := _open(path)) is not None:
                    self._held.append(held_paths.share(opened))
                    self._coarse.append(landlock.rule(self._held[-1], rights, version))
        except OSError:
            self.close()
            raise

    def _grant_programs(self) -> None:
        """Allow running the other programs that the agent may start, such as an MCP server."""
        recipe = self._view.recipe
        paths = list(map(os.path.realpath, recipe.programs))
        for node in (program for program in recipe.programs if program.endswith("/node")):
            paths += runtime_paths.node(node, "/", follows_links=False)
        for environment in self._view.environments if recipe.follows_links else ():
            paths += runtime_paths.interpreter(f"{environment}/bin/python")
        for path in paths:
            self._grant(path, READ)

    def _grant_runtime(self) -> None:
        """Allow reading the interpreter, its installed packages, and the code that they link to."""
        recipe = self._view.recipe
        if recipe.is_javascript:
            for path in runtime_paths.node(recipe.interpreter, recipe.folder, recipe.follows_links):
                self._inodes[path] = _inode(path)
                self._grant(path, READ)
            return
        paths = runtime_paths.interpreter(recipe.interpreter)
        prefixes = {os.path.dirname(path) for path in paths if path.endswith("/lib")}
        sites = runtime_paths.site_folders(prefixes)
        user_sites = runtime_paths.site_folders(set(recipe.user_base))
        linked = [os.path.realpath(path) for path in recipe.python_path]
        for site in sites + user_sites:
            if recipe.follows_links or not is_within(recipe.interpreter, recipe.folder):
                linked += runtime_paths.linked_from(site)
        for place in set(linked):
            if found := runtime_paths.importable(place):
                paths += found
                self.linked_code += found
                if found != [place]:
                    self._add(place, READ_DIR)
                    self._view.entries(place)  # So that a new module here makes the view stale.
        for path in paths + user_sites:
            self._grant(path, READ)

    def _grant(self, path: str, rights: int) -> None:
        """Allow `rights` on a path and all beneath it, except on answer files."""
        if self._view.is_answer_file(path):
            return
        if not self._view.holds_answer_files(path):
            self._add(path, rights)
            return
        # No right to remove here: an answer file could be renamed to a name that may be read.
        self._add(path, rights & (READ_DIR | CREATE))
        for name in self._view.entries(path):
            self._grant(os.path.join(path, name), rights)

    def _add(self, path: str, rights: int) -> None:
        self._rules[path] = self._rules.get(path, 0) | rights

    def rights(self, path: str) -> int:
        """Return what the agent's layer allows at a real path outside the scratch folder."""
        rights = self._rules.get("/", 0)
        while path:
            rights |= self._rules.get(path, 0)
            path = path.rpartition("/")[0]
        return rights

    def is_stale(self) -> bool:
        """Return whether a file that a rule names has been replaced.

        A rule names an inode. An editor's save makes a new inode, and so does a new DHCP lease.
        """
        return any(_inode(path) != inode for path, inode in self._inodes.items())

    def for_agent(self, writable: str, devices: int | None) -> int:
        """Return the agent's layer as a new ruleset, which also allows writing in `writable`.

        `devices` is the stand-in for /dev that conversations have in their namespaces.
        """
        ready = [] if devices is None else [landlock.rule(devices, WRITE, self._version)]
        return self._ruleset(ready, [*self._rules.items(), (writable, WRITE)])

    def for_conversation(self, writable: list[str]) -> int:
        """Return a conversation's layer as a new ruleset, which allows writing in `writable`."""
        return self._ruleset(self._coarse, [(path, WRITE) for path in writable])

    def _ruleset(self, ready: list[bytes | None], paths: list[tuple[str, int]]) -> int:
        """Return the descriptor of a new ruleset, made of `ready` rules and rules for `paths`."""
        ruleset = landlock.new_ruleset(self._version)
        try:
            landlock.allow(ruleset, ready)
            for path, rights in paths:
                if (place := _open(path)) is not None:
                    try:
                        landlock.allow(ruleset, [landlock.rule(place, rights, self._version)])
                    finally:
                        os.close(place)
        except OSError:
            os.close(ruleset)
            raise
        return ruleset

    def close(self) -> None:
        while self._held:
            held_paths.release(self._held.pop())


def _outermost(path: str, scratch_root: str) -> str | None:
    """Return the largest folder around a path that does not hold the scratch root too."""
    place = ""
    for part in path.split("/")[1:]:
        place += "/" + part
        if not is_within(scratch_root, place):
            return place
    return None


def _open(path: str) -> int | None:
    try:
        return open_exactly(path, os.O_PATH)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def _inode(path: str) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_ino
    return None
