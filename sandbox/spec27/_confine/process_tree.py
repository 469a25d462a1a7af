"""Keep every process that a sandbox starts where the warden can find it."""

from __future__ import annotations

import os
import sys

from spec27._confine.libc import prctl

PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent exits, by becoming a subreaper.

    A process group is not enough, because a child can leave it by calling `setsid`.
    """
    if sys.platform == "linux":
        prctl(PR_SET_CHILD_SUBREAPER, 1)


def start_session(adopt: bool) -> None:
    """Start a new session, which leaves the terminal and the parent's process group.

    With `adopt`, also adopt orphans. A template does not, because the processes that its dead
    sandboxes leave behind must become the warden's children.
    """
    os.setsid()
    if adopt:
        adopt_orphans()
