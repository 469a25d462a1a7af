"""Whether the process that was playing a run is still at it."""

import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

HEARTBEAT = 5.0
_SILENCE = 6 * HEARTBEAT
_SILENCE_ON_THIS_MACHINE = 60 * HEARTBEAT


def _machine() -> str:
    """Process ids mean the same only within one boot and one container."""
    boot = namespace = ""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        namespace = os.readlink("/proc/self/ns/pid")
    return f"{os.uname().nodename}/{boot}/{namespace}"


def _birth(pid: int) -> str | None:
    """Tells a process from a later one with the same id. None if there is no such process."""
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
    return _name_of(os.getpid())


@cache
def _name_of(own_pid: int) -> str:
    return f"{_machine()} {own_pid} {_birth(own_pid)}"


def is_alive(owner: str | None, seen_at: float) -> bool:
    if owner is None:
        return False
    machine, pid, birth = owner.rsplit(" ", 2)
    if machine == _machine():
        # A process that lives on may have given the run up, when it could not reach the store.
        return _birth(int(pid)) == birth and time.time() - seen_at < _SILENCE_ON_THIS_MACHINE
    return time.time() - seen_at < _SILENCE
