"""Whether the process that was playing a run is still at it."""

import os
import time

from spec27_host.warden import processes

HEARTBEAT = 5.0
_SILENCE = 6 * HEARTBEAT


def _machine() -> str:
    """Process ids mean the same only within one boot and one container."""
    boot = processes.read("/proc/sys/kernel/random/boot_id").decode().strip()
    space = os.readlink("/proc/self/ns/pid") if processes.HAS_PROC else ""
    return f"{os.uname().nodename}/{boot}/{space}"


def _birth(pid: int) -> str | None:
    """None if there is no such process. An id may be reused, and then this differs."""
    if processes.HAS_PROC:
        fields = processes.stat(pid)
        return fields[19].decode() if fields and fields[0] != b"Z" else None
    try:
        os.kill(pid, 0)
    except OSError:
        return None
    return "-"


def this_process() -> str:
    return f"{_machine()} {os.getpid()} {_birth(os.getpid())}"


def is_alive(owner: str | None, seen_at: float) -> bool:
    if owner is None:
        return False
    machine, pid, birth = owner.rsplit(" ", 2)
    if machine == _machine():
        return _birth(int(pid)) == birth
    return time.time() - seen_at < _SILENCE
