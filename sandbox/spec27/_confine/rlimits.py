"""The limits that the kernel can keep exactly. The warden samples the others.

A cap on address space would break numpy and Node, and the cap on processes counts all of a
user's and ignores root.
"""

from __future__ import annotations

import resource


def apply(file_size: int) -> None:
    """A `file_size` of 0 leaves that limit as it is."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    if file_size and (hard == resource.RLIM_INFINITY or file_size < hard):
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))
