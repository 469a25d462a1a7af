"""The limits that the kernel can keep exactly. The warden samples the others.

A limit on address space would break numpy and Node. The kernel's limit on processes counts all of
a user's processes, and does not apply to root.
"""

from __future__ import annotations

import resource


def apply(file_size: int) -> None:
    """Forbid core dumps, and limit each file to `file_size` bytes. 0 leaves that limit alone."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    if file_size and (hard == resource.RLIM_INFINITY or file_size < hard):
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))
