"""Prepare the private copy for a system call that names a path."""

from __future__ import annotations

import errno
import os
from contextlib import nullcontext, suppress

from spec27_host.warden.policy.path_calls import CHANGE, LINK, MOVE, OPEN, REMOVE, REPLACE, RUN
from spec27_host.warden.policy.paths import is_within
from spec27_host.warden.sandbox import Sandbox
from spec27_host.warden.supervisor.caller import Caller
from spec27_host.warden.supervisor.paths import PathUse
from spec27_host.warden.workdir.lazy_copy import LazyCopy

# The kernel reports these errors itself when the call goes ahead.
_BAD_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ENAMETOOLONG, errno.EINVAL)


class PathCall:
    """One stopped call, and the work that the private copy needs before the call goes ahead.

    `sandbox` is None for a template's call.
    """

    def __init__(self, caller: Caller, uses: list[PathUse], sandbox: Sandbox | None) -> None:
        self.uses = uses
        self.error = 0
        """The error number to fail the call with, if a file that it needs could not be made."""
        self.is_answered = False
        self._caller = caller
        self._cell = sandbox
        self._workdir = sandbox.workdir if sandbox else None

    def prepare(self, *, quick: bool) -> None:
        """Resolve the call's paths, and create or fill the files that it needs.

        With `quick`, raises TooSlow if the work must be done again in a thread.
        """
        lazy = self._workdir.lazy if self._workdir else None
        try:
            with lazy.working(quick=quick) if lazy else nullcontext():
                for use in self.uses:
                    self._prepare(use, lazy)
                if lazy is not None and len(self.uses) == 2:
                    self._complete_what_leaves(lazy)
        except OSError as error:
            # Going ahead would show the agent a placeholder's zeros.
            self.error = error.errno or errno.EIO

    def _prepare(self, use: PathUse, lazy: LazyCopy | None) -> None:
        has_namespace = self._cell is not None and self._cell.has_namespace
        root = f"/proc/{self._caller.thread}/root" if has_namespace else ""
        try:
            use.resolve(self._caller, root, lazy.make_entry if lazy else None)
        except OSError as error:
            if error.errno not in _BAD_PATH:
                raise
        if use.status is None or self._workdir is None:
            return
        if lazy is not None and is_within(use.path, self._workdir.scratch):
            self._complete(use, use.status, lazy)
        elif self._workdir.is_overlay and is_within(use.path, self._workdir.path):
            keeps_contents = use.opens_to_write and not use.flags & os.O_TRUNC
            if keeps_contents or use.purpose in (CHANGE, MOVE, LINK):
                self._workdir.expect_copy_up(use.path)

    def _complete(self, use: PathUse, status: os.stat_result, lazy: LazyCopy) -> None:
        """Give a folder its entries, or a file its contents, if the call depends on them."""
        if use.is_folder:
            if use.purpose in (OPEN, REMOVE, REPLACE, CHANGE):
                lazy.make_all_entries(use.path, status)
        elif use.purpose in (REMOVE, REPLACE) or use.flags & os.O_TRUNC:
            lazy.expect_discard(use.path, status)
        elif use.purpose in (OPEN, CHANGE, RUN) and not self._answer_with_original(
            use, status, lazy
        ):
            lazy.fill(use.path, status)

    def _complete_what_leaves(self, lazy: LazyCopy) -> None:
        """Fill the files that a rename or a link takes out of the copy, to a writable folder."""
        assert self._workdir is not None
        inside = [use for use in self.uses if is_within(use.path, self._workdir.scratch)]
        if len(inside) == 1 and inside[0].status is not None:
            lazy.fill_tree(inside[0].path)

    def _answer_with_original(self, use: PathUse, status: os.stat_result, lazy: LazyCopy) -> bool:
        """Answer a read of a large file with its original, and return whether that was done.

        This saves copying a file such as a model's weights. It is only for the agent's own process,
        since `cp` and `tar` refuse a file that differs from the one that they looked up.
        """
        is_agent = self._cell is not None and self._caller.pid == self._cell.pid
        is_plain = use.only_reads and not use.flags & (os.O_DIRECTORY | os.O_PATH)
        original = lazy.open_large_original(status) if is_agent and is_plain else None
        if original is not None:
            with suppress(OSError):  # This needs Linux 5.9.
                self._caller.answer_with(original, close_on_exec=bool(use.flags & os.O_CLOEXEC))
                self.is_answered = True
            os.close(original)
        return self.is_answered
