"""Tell whether the kernel has killed a process because memory ran out."""

import re
from contextlib import suppress
from pathlib import Path


class OutOfMemoryKills:
    """Counts the kernel's kills in this process's control group, or else on the whole machine."""

    def __init__(self) -> None:
        self._explained = _count()

    def explain_one(self) -> bool:
        """Whether the kernel has made a kill that no earlier call has accounted for.

        Call this for a sandbox that was ended by a SIGKILL that Spec27 did not send.
        """
        if _count() <= self._explained:
            return False
        self._explained += 1
        return True


def _count() -> int:
    """Return how many processes the kernel has killed for lack of memory."""
    files = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers == "memory":
                files.append(f"/sys/fs/cgroup/memory{group}/memory.oom_control")
            elif not controllers:
                files.append(f"/sys/fs/cgroup{group}/memory.events")
    for file in [*files, "/proc/vmstat"]:
        with suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)", Path(file).read_text(), re.M):
                return int(found[1])
    return 0
