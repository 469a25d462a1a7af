"""One conversation's working directory: where it is, and how it relates to the agent's folder."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from spec27_host.warden.policy.paths import FLAT, TREE, outside_path
from spec27_host.warden.usage import ENTRY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spec27_host.warden.workdir.lazy_copy import LazyCopy
    from spec27_host.warden.workdir.mirror import Mirror


class Workdir:
    """It is an overlay, a `lazy` copy or a `mirror`."""

    def __init__(self, scratch: str, place: str, folder: str) -> None:
        """`place` is its path within `scratch`, and `folder` is the agent's."""
        self.scratch = scratch
        self.path = f"{scratch}/{place}"
        self.is_overlay = False
        self.lazy: LazyCopy | None = None
        self.mirror: Mirror | None = None
        self.entries = 8
        """How many entries the warden has made in the scratch folder around it."""
        self.refused_move = ""
        """The target of the last rename that could not be made, which may be copied instead."""
        self._folder = folder
        self._copied_up: set[str] = set()
        self._copied_bytes = 0

    def uncharged(self) -> int:
        """The bytes in the scratch folder that are not the agent's doing."""
        copy = self.lazy or self.mirror
        return self.entries * ENTRY + self._copied_bytes + (copy.size if copy else 0)

    def original_of(self, path: str) -> str | None:
        """The real path that a path in the scratch folder stands for, if any."""
        return outside_path(path, self.scratch, self._folder)

    def expect_copy_up(self, path: str) -> None:
        """The overlay is about to copy this file, if it has not yet."""
        original = self.original_of(path)
        if original is not None and original not in self._copied_up:
            with suppress(OSError):
                if stat.S_ISREG((status := os.lstat(original)).st_mode):
                    self._copied_up.add(original)
                    self._copied_bytes += status.st_blocks * 512

    def is_stale(self) -> bool:
        return self.is_removed() or (self.mirror is not None and self.mirror.is_stale())

    def is_removed(self) -> bool:
        """As by a cleaner of temporary files."""
        return not all(map(os.path.lexists, [self.path, self.scratch + "/tmp"]))

    def close(self) -> bool:
        """False while the warden is still writing to it."""
        return self.lazy is None or self.lazy.close()

    def tidy(self, kept: str) -> None:
        """Make a scratch folder that was moved to `kept` fit to be read."""
        if self.lazy is not None:
            self.lazy.remove_placeholders(kept)
        place = self.path.removeprefix(f"{self.scratch}/")
        if place.startswith(TREE):
            os.symlink(place, f"{kept}/{FLAT}")
