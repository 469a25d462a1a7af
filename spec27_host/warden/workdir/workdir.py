"""One conversation's working directory: where it is, and how it relates to the agent's folder."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from spec27_host.warden.policy.paths import FLAT, TREE, outside_path
from spec27_host.warden.usage import ENTRY_BYTES
from spec27_host.warden.workdir.eager_copy import EagerCopy
from spec27_host.warden.workdir.lazy_copy import LazyCopy


class Workdir:
    """One conversation's private copy: an overlay, a `lazy` copy or an `eager` copy."""

    def __init__(self, scratch: str, place: str, folder: str) -> None:
        """`place` is the copy's path within `scratch`, and `folder` is the agent's own folder."""
        self.scratch = scratch
        self.path = f"{scratch}/{place}"
        self.is_overlay = False
        self.lazy: LazyCopy | None = None
        self.eager: EagerCopy | None = None
        self.entries = 8
        """How many entries the warden has made in the scratch folder, outside the copy."""
        self.refused_move = ""
        """The target of the last rename that could not be made, which may be copied instead."""
        self._folder = folder
        self._copied_up: set[str] = set()
        self._copied_bytes = 0

    def uncharged_bytes(self) -> int:
        """Return the bytes in the scratch folder that do not count against the agent's limit."""
        copy = self.lazy or self.eager
        return self.entries * ENTRY_BYTES + self._copied_bytes + (copy.size if copy else 0)

    def original_of(self, path: str) -> str | None:
        """Return the real path that a path in the scratch folder stands for, if any."""
        return outside_path(path, self.scratch, self._folder)

    def expect_copy_up(self, path: str) -> None:
        """Note that the overlay is about to copy a file, so as not to charge the agent for it."""
        original = self.original_of(path)
        if original is not None and original not in self._copied_up:
            with suppress(OSError):
                if stat.S_ISREG((status := os.lstat(original)).st_mode):
                    self._copied_up.add(original)
                    self._copied_bytes += status.st_blocks * 512

    def is_stale(self) -> bool:
        return self.is_removed() or (self.eager is not None and self.eager.is_stale())

    def is_removed(self) -> bool:
        """Return whether its folders are gone, as after a cleaner of temporary files has run."""
        return not all(map(os.path.lexists, [self.path, self.scratch + "/tmp"]))

    def close(self) -> bool:
        """Stop adding to the copy. Return False while the warden is still writing to it."""
        return self.lazy is None or self.lazy.close()

    def tidy(self, kept_path: str) -> None:
        """Make a scratch folder that was moved to `kept_path` fit for a person to read."""
        if self.lazy is not None:
            self.lazy.remove_placeholders(kept_path)
        place = self.path.removeprefix(f"{self.scratch}/")
        if place.startswith(TREE):
            os.symlink(place, f"{kept_path}/{FLAT}")
