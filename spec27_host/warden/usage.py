"""Measure what a family of processes uses."""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress

from spec27_host.warden import processes

ENTRY = 4096  # What an empty file counts for, since inodes run out too.
_PRIVATE = (b"RssAnon", b"RssShmem", b"VmSwap", b"VmPTE")
_PROPORTIONAL = (b"Pss_Anon", b"Pss_Shmem", b"SwapPss")


def processor_time(pids: list[int]) -> int:
    """Changes if any of them has run at all. It costs a microsecond, where /proc costs thirty."""
    try:
        return sum([time.clock_gettime_ns(~pid << 3 | 2) for pid in pids])
    except OSError:
        return -time.monotonic_ns()


def _number(text: bytes, field: bytes) -> int:
    start = text.find(b"\n" + field + b":")
    return int(text[start + len(field) + 2 : start + 64].split()[0]) if start >= 0 else 0


class Usage:
    def __init__(self, pids: list[int]) -> None:
        self.processes = 0
        self.tasks = 0
        """Threads, and zombies, which hold a process id each."""
        self._memory: dict[str, int] = {}
        self._nameless: dict[tuple[int, int], tuple[bool, int]] = {}
        for pid in pids:
            self._add(pid)
        self.nameless_on_disk = sum(size for in_ram, size in self._nameless.values() if not in_ram)
        self._nameless_in_ram = sum(size for in_ram, size in self._nameless.values() if in_ram)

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
        self._memory[folder] = 1024 * sum(_number(status, field) for field in _PRIVATE)
        # A file that is open but has no name, such as a TemporaryFile, is in no folder's total.
        for number in processes.listing(folder + "/fd"):
            with suppress(OSError):
                file = os.stat(link := f"{folder}/fd/{number}")
                if file.st_nlink == 0 and stat.S_ISREG(file.st_mode):
                    in_ram = os.readlink(link).startswith("/memfd:")
                    self._nameless[file.st_dev, file.st_ino] = (in_ram, file.st_blocks * 512)

    def memory_exceeds(self, limit: int) -> bool:
        """Real memory only: not address space, and not files that the kernel can drop."""
        limit -= self._nameless_in_ram
        if sum(self._memory.values()) <= limit:
            return False
        if len(self._memory) == 1:
            return True
        # Forks share pages, which the cheap figure has counted once for each of them.
        total = 0
        for folder, private in self._memory.items():
            rollup = processes.read(folder + "/smaps_rollup")
            shared = 1024 * sum(_number(rollup, field) for field in _PROPORTIONAL)
            total += shared if b"Pss_Anon" in rollup else private * os.path.exists(folder + "/exe")
        return total > limit or max(self._memory.values()) > limit


def disk(top: str, limit: int, most_entries: int | None = None) -> int | None:
    """The bytes beneath a folder, counted until past `limit`. None if it has too many entries."""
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
                        total += max(ENTRY, status.st_blocks * 512)
                        if stat.S_ISDIR(status.st_mode):
                            folders.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:
            if len(os.fsencode(folder)) > 3800:
                return limit + 1  # What is nested too deep to be measured counts as too much.
    return total


def _readable(folder: str) -> str:
    """An agent can make a folder that it may fill and the warden may not list."""
    if not os.access(folder, os.R_OK | os.X_OK):
        place = processes.open_exactly(folder, os.O_PATH | os.O_DIRECTORY)
        try:
            os.chmod(f"/proc/self/fd/{place}", os.fstat(place).st_mode | 0o500)
        finally:
            os.close(place)
    return folder
