"""Tell whether the sandbox will change the outcome of a call. Landlock does not report that.

A denial is an action, the real path, and a cause, from which the host writes the hint:

    rule      no rule allows it
    answer    it is an answer file, such as a spec or another conversation's scratch folder
    hidden    it is a hidden entry at the top of the agent's folder, so the private copy lacks it
    home      it is in the real home folder, and the sandbox has another
    absent    there is no such program here; the host checks whether there is one outside
    rename    an overlay, or the first version of Landlock, cannot make this rename
    copied    the target of that rename has since been written, so the denial is withdrawn
    link      only the private copy's link to a writable file was replaced or deleted
    crowded   as `rule`, but its folder holds answer files, so the folder cannot be allowed whole
    socket    it is one of the machine's Unix sockets
    host      `--allow-host` does not name it; the target is ADDRESS:PORT
    metadata  it is link-local, or a cloud's metadata service; the target is as for `host`
    listen    a limited network has no listening, and there is no target
    network   this machine can refuse the network only as a whole, and there is no target
"""

from __future__ import annotations

import os
import stat

from spec27._confine import landlock
from spec27_host.warden.policy.file_rules import FileRules
from spec27_host.warden.policy.path_calls import (
    CHANGE,
    CREATE,
    LINK,
    LOOK,
    MOVE,
    OPEN,
    REMOVE,
    REPLACE,
    RUN,
)
from spec27_host.warden.policy.paths import is_within
from spec27_host.warden.policy.view import View
from spec27_host.warden.supervisor.paths import PathUse
from spec27_host.warden.workdir.workdir import Workdir

Denial = tuple[str, str, str]

# Healthy libraries try these as a matter of course, and do well without them.
_ROUTINE_PLACES = ("/proc/", "/sys/", "/dev/", "/run/systemd/", "/run/nscd/", "/var/run/nscd/")
_ROUTINE_PARTS = (
    "/__pycache__/",
    "/node_modules/.cache/",
    "/.local/lib/python",
    "/.venv/.tmp",
    "/.cache/uv",
)
_ROUTINE_ENDINGS = (
    "/__pycache__",
    "/openssl.cnf",
    "/etc/profile",
    "/etc/bash.bashrc",
    "/etc/npmrc",
    "/.venv/.lock",
)
_ROUTINE_IN_HOME = [
    ".cache",
    ".config",
    ".local",
    ".gitconfig",
    ".profile",
    ".bashrc",
    ".bash_profile",
    ".npmrc",
]


class Denials:
    """Works out which of one agent's calls on paths are denied, and why.

    `version` is Landlock's.
    """

    def __init__(self, view: View, rules: FileRules, version: int) -> None:
        self._view = view
        self._rules = rules
        self._path_folders = view.recipe.env.get("PATH", "").split(":")
        self._allows_moves = version >= landlock.ALLOWS_MOVES

    def is_plain_read(self, use: PathUse) -> bool:
        """Return whether a call is an allowed read outside the scratch folder.

        This is a quick test, on the path as the caller wrote it.
        """
        given = use.given
        if not use.only_reads or not given.startswith("/") or given.startswith("/proc"):
            return False
        if use.purpose == LOOK and os.path.dirname(given) in self._path_folders:
            return False
        rights = self._rules.rights(os.path.normpath(given) if "/.." in given else given)
        return bool(rights & landlock.READ_FILE) and not rights & landlock.WRITE_FILE

    def find(self, uses: list[PathUse], scratch: str, workdir: Workdir | None) -> list[Denial]:
        """Return the denials that a call will meet, except the routine ones.

        `scratch` is the caller's scratch folder. A template has no `workdir`.
        """
        found = [self._for_use(use, scratch, workdir) for use in uses if use.path]
        if workdir is not None and not any(found):
            found = [self._for_move(uses, workdir)]
        return [denial for denial in found if denial and not is_routine(denial[1])]

    def _for_move(self, uses: list[PathUse], workdir: Workdir) -> Denial | None:
        """Return the denial for a rename that cannot be made, or the withdrawal of that denial.

        `shutil.move` and `mv` copy where they cannot rename, and then the outcome is unchanged.
        """
        target = uses[-1]
        if self._is_impossible_move(uses, workdir):
            workdir.refused_move, cause = target.path, "rename"
        elif target.path and target.path == workdir.refused_move and not target.only_reads:
            workdir.refused_move, cause = "", "copied"
        else:
            return None
        return "write", workdir.original_of(target.path) or target.path, cause

    def _is_impossible_move(self, uses: list[PathUse], workdir: Workdir) -> bool:
        if len(uses) < 2 or uses[0].status is None or not uses[1].has_parent:
            return False
        source, target = (use.path for use in uses)
        if not self._allows_moves and os.path.dirname(source) != os.path.dirname(target):
            return True
        if not workdir.is_overlay or source == target:
            return False
        # An overlay is a file system of its own, and cannot rename a folder of its lower layers.
        if is_within(source, workdir.path) != is_within(target, workdir.path):
            return True
        is_inside = is_within(source, workdir.path)
        return is_inside and uses[0].is_folder and os.path.isdir(workdir.original_of(source) or "")

    def _for_use(self, use: PathUse, scratch: str, workdir: Workdir | None) -> Denial | None:
        # A shell, or `shutil.which`, only looks for the program.
        is_a_search = use.purpose == LOOK and os.path.dirname(use.given) in self._path_folders
        if (
            (use.purpose == RUN or is_a_search)
            and use.status is None
            and not is_within(use.path, scratch)
        ):
            return "run", use.path, "absent"
        if not is_within(use.path, scratch):
            action = self._refused_action(use)
            return self._by_rule(action, use.path) if action else None
        if workdir is None:
            return None
        if is_within(use.path, scratch + "/tmp"):
            return self._missing_from_home(use, scratch + "/tmp")
        original = workdir.original_of(use.path)
        return self._missing_from_copy(use, original) if original else None

    def _by_rule(self, action: str, path: str) -> Denial:
        """Return the denial, with its cause, for an action that the rules do not allow."""
        if self._view.is_answer_file(path):
            return action, path, "answer"
        is_crowded = action == "write" and self._view.holds_answer_files(os.path.dirname(path))
        return action, path, "crowded" if is_crowded else "rule"

    def _refused_action(self, use: PathUse) -> str | None:
        """Return the action, if the rules refuse a call that would work outside the sandbox."""
        path, exists = use.path, use.status is not None
        parent = os.path.dirname(path)
        if use.purpose == LOOK or not use.has_parent or use.flags & os.O_PATH:
            return None
        if exists and (use.purpose == CREATE or use.flags & os.O_EXCL):
            return None
        if use.purpose == RUN:
            return self._unless_allowed("run", path, landlock.EXECUTE, os.X_OK)
        if use.purpose == CHANGE:
            return "write" if exists and not self._view.is_writable(path) else None
        if use.purpose in (REMOVE, MOVE, LINK):
            refused = self._unless_allowed("write", parent, landlock.REMOVE_FILE, os.W_OK)
            return refused if exists else None
        if use.purpose != OPEN or use.opens_to_write:
            place = path if exists and use.purpose == OPEN else parent
            if refused := self._unless_allowed("write", place, landlock.WRITE_FILE, os.W_OK):
                return refused
        if use.purpose == OPEN and use.flags & os.O_ACCMODE != os.O_WRONLY:
            right = landlock.READ_DIR if use.is_folder else landlock.READ_FILE
            place = parent if use.opens_to_write and not exists else path
            return self._unless_allowed("read", place, right, os.R_OK)
        return None

    def _unless_allowed(self, action: str, path: str, right: int, access: int) -> str | None:
        """Return `action` if the file's permissions allow it and the rules do not."""
        return action if not self._rules.rights(path) & right and os.access(path, access) else None

    def _missing_from_home(self, use: PathUse, home: str) -> Denial | None:
        """Return a denial if the agent reads a file that only the real home folder has."""
        name = use.path.removeprefix(f"{home}/")
        real = f"{self._view.recipe.home}/{name}"
        is_missed = use.status is None and use.only_reads and name not in _ROUTINE_IN_HOME
        if is_missed and os.path.exists(real):
            return "read", real, "home"
        return None

    def _missing_from_copy(self, use: PathUse, original: str) -> Denial | None:
        """Return a denial if the call fails or differs because it is made on the private copy.

        The copy lacks what is hidden in the agent's folder, and most of what is around the folder.
        """
        view = self._view
        is_link = use.status is not None and stat.S_ISLNK(use.status.st_mode)
        if is_link and use.purpose in (REMOVE, MOVE, REPLACE) and view.is_writable(original):
            return ("write", original, "link") if os.path.lexists(original) else None
        is_listing = use.purpose == OPEN and use.is_folder
        is_replaced = use.flags & os.O_TRUNC
        if (use.status is not None and not is_listing) or is_replaced:
            return None
        if is_within(original, view.folder):
            hidden = view.hidden_part(original)
            if hidden and os.path.lexists(hidden):
                return "read", hidden, "answer" if view.is_answer_file(hidden) else "hidden"
        elif os.path.lexists(original):
            is_complete = is_listing and self._rules.rights(original) & landlock.READ_FILE
            if not is_complete and not (use.purpose == LOOK and _is_searched_for(original)):
                action = "read" if use.only_reads else "run" if use.purpose == RUN else "write"
                return self._by_rule(action, original)
        return None


def _is_searched_for(path: str) -> bool:
    """Return whether a file marks a project. Tools look for those in every folder above them."""
    name = os.path.basename(path)
    return name in (".git", "pyproject.toml", "package.json", "node_modules", "pyvenv.cfg")


def is_routine(path: str) -> bool:
    """Return whether libraries try this path so routinely that a denial is not reported."""
    if f"{path}/".startswith(_ROUTINE_PLACES):
        return not path.startswith("/dev/shm/")
    return path.endswith(_ROUTINE_ENDINGS) or any(part in path for part in _ROUTINE_PARTS)
