"""Keep every process that a sandbox starts where the warden can find it."""

from __future__ import annotations

import os
import sys

from spec27._confine.libc import prctl

PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """A process group does not hold a child that calls `setsid`. A subreaper does."""
    if sys.platform == "linux":
        prctl(PR_SET_CHILD_SUBREAPER, 1)


def found(adopt: bool) -> None:
    """Leave the terminal and the parent's process group.

    A template does not adopt: what its dead sandboxes leave must fall to the warden.
    """
    os.setsid()
    if adopt:
        adopt_orphans()
