"""Tell whether a run's owner, which is the process that plays the run, is still alive."""

import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from spec27_host.warden import processes

HEARTBEAT_SECONDS = 5.0
_REMOTE_TIMEOUT_SECONDS = 6 * HEARTBEAT_SECONDS
_LOCAL_TIMEOUT_SECONDS = 60 * HEARTBEAT_SECONDS
_START_TIME_FIELD = 19  # Of /proc/PID/stat, counted from the state.


def _machine() -> str:
    """Identify this boot and container, since process ids are unique only within those."""
    boot = namespace = ""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        namespace = os.readlink("/proc/self/ns/pid")
    return f"{os.uname().nodename}/{boot}/{namespace}"


def _start_time(pid: int) -> str | None:
    """Return when a process started, or None if there is no such process.

    The start time tells a process from a later one that has the same id.
    """
    if processes.HAS_PROC:  # This spares every run the import of psutil.
        fields = processes.stat(pid)
        return fields[_START_TIME_FIELD].decode() if fields and fields[0] != b"Z" else None
    import psutil

    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # In clock ticks since the boot, which setting the clock does not change.
        return str(round((process.create_time() - psutil.boot_time()) * os.sysconf("SC_CLK_TCK")))
    except psutil.Error:
        return None


def this_process() -> str:
    """Return the name under which this process owns runs."""
    return _name_of(os.getpid())


@cache
def _name_of(own_pid: int) -> str:
    return f"{_machine()} {own_pid} {_start_time(own_pid)}"


def is_alive(owner: str | None, seen_at: float) -> bool:
    """Whether an owner still plays its run. `seen_at` is the time of its last heartbeat."""
    if owner is None:
        return False
    machine, pid, start_time = owner.rsplit(" ", 2)
    if machine == _machine():
        # A live process may have abandoned the run, when it could not reach the store.
        return (
            _start_time(int(pid)) == start_time and time.time() - seen_at < _LOCAL_TIMEOUT_SECONDS
        )
    return time.time() - seen_at < _REMOTE_TIMEOUT_SECONDS
