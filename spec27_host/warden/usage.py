"""Measure the processor time, memory and disk that a tree of processes uses."""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress

from spec27_host.warden import processes

ENTRY_BYTES = 4096  # What an empty file counts for, since inodes run out too.
_MAX_PATH_BYTES = 3800
_PRIVATE_FIELDS = (b"RssAnon", b"RssShmem", b"VmSwap", b"VmPTE")
_PROPORTIONAL_FIELDS = (b"Pss_Anon", b"Pss_Shmem", b"SwapPss")


def processor_time(pids: list[int]) -> int:
    """Return a number that changes whenever any of these processes has run.

    Reading a process's clock costs a microsecond, where reading /proc costs thirty.
    """
    try:
        # This is how Linux numbers the clock of a process's processor time.
        return sum([time.clock_gettime_ns(~pid << 3 | 2) for pid in pids])
    except OSError:
        return -time.monotonic_ns()  # A process has gone, which must look like a change.


def _number(text: bytes, field: bytes) -> int:
    """Return the value of a `field: number` line in a /proc file, or 0 if there is no such line."""
    start = text.find(b"\n" + field + b":")
    return int(text[start + len(field) + 2 : start + 64].split()[0]) if start >= 0 else 0


class Usage:
    """One measurement of the processes, threads, memory and unlinked files of a process tree."""

    def __init__(self, pids: list[int]) -> None:
        self.processes = 0
        self.tasks = 0
        """The number of threads and zombies, each of which holds a process id."""
        self._memory: dict[str, int] = {}
        self._unlinked: dict[tuple[int, int], tuple[bool, int]] = {}
        """For each open file that has no name: whether it is in memory, and its bytes."""
        for pid in pids:
            self._add(pid)
        self.unlinked_on_disk = sum(size for in_ram, size in self._unlinked.values() if not in_ram)
        self._unlinked_in_ram = sum(size for in_ram, size in self._unlinked.values() if in_ram)

    def _add(self, pid: int) -> None:
        folder = f"/proc/{pid}"
        status = processes.read(folder + "/status")
        threads = _number(status, b"Threads")
        self.tasks += threads
        if b"\nRssAnon:" not in status:
            # When the first thread has exited, the process's own entry shows nothing.
            others = [tid for tid in processes.listing(folder + "/task") if tid != str(pid)]
            if not others:
                return
            folder += f"/task/{others[0]}"
            status = processes.read(folder + "/status")
        self.processes += 1
        self._memory[folder] = 1024 * sum(_number(status, field) for field in _PRIVATE_FIELDS)
        # A file that is open but has no name, such as a TemporaryFile, is in no folder's total.
        for number in processes.listing(folder + "/fd"):
            with suppress(OSError):
                file = os.stat(link := f"{folder}/fd/{number}")
                if file.st_nlink == 0 and stat.S_ISREG(file.st_mode):
                    in_ram = os.readlink(link).startswith("/memfd:")
                    self._unlinked[file.st_dev, file.st_ino] = (in_ram, file.st_blocks * 512)

    def memory_exceeds(self, limit: int) -> bool:
        """Return whether the processes hold more than `limit` bytes of memory.

        Only real memory counts: not address space, and not files that the kernel can drop.
        """
        limit -= self._unlinked_in_ram
        if sum(self._memory.values()) <= limit:
            return False
        if len(self._memory) == 1:
            return True
        # Forks share pages, which the cheap figure has counted once for each of them.
        total = 0
        for folder, private in self._memory.items():
            rollup = processes.read(folder + "/smaps_rollup")
            if b"Pss_Anon" in rollup:
                total += 1024 * sum(_number(rollup, field) for field in _PROPORTIONAL_FIELDS)
            elif os.path.exists(folder + "/exe"):  # A process that has exited counts for nothing.
                total += private
        return total > limit or max(self._memory.values()) > limit


def disk(top: str, limit: int, most_entries: int | None = None) -> int | None:
    """Return the bytes beneath a folder. Counting stops once the total exceeds `limit`.

    Return None if the folder has `most_entries` entries or more.
    """
    total = entries = 0
    folders = [top]
    while folders and total <= limit:
        folder = folders.pop()
        try:
            with os.scandir(_readable(folder)) as found:
                for entry in found:
                    entries += 1
                    if entries == most_entries:
                        return None
                    with suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        total += max(ENTRY_BYTES, status.st_blocks * 512)
                        if stat.S_ISDIR(status.st_mode):
                            folders.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:
            if len(os.fsencode(folder)) > _MAX_PATH_BYTES:
                return limit + 1  # What is nested too deep to be measured counts as too much.
    return total


def _readable(folder: str) -> str:
    """Return the folder's path, after making sure that the warden may list the folder.

    An agent can make a folder that it may fill and that the warden may not list.
    """
    if not os.access(folder, os.R_OK | os.X_OK):
        place = processes.open_exactly(folder, os.O_PATH | os.O_DIRECTORY)
        try:
            os.chmod(f"/proc/self/fd/{place}", os.fstat(place).st_mode | 0o500)
        finally:
            os.close(place)
    return folder
