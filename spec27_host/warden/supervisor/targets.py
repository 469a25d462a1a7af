"""Calls that name another process: only one of the same conversation."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable

from spec27_host.warden import processes
from spec27_host.warden.supervisor.caller import Caller, signed

_POSITION = {"setpriority": 1, "ioprio_set": 1, "fcntl": 2}


def check(caller: Caller, name: str, head: int, head_of: Callable[[int], int]) -> None:
    """Raises OSError unless the call may go ahead."""
    target = signed(caller.arguments[_POSITION.get(name, 0)])
    if target == 0:
        return  # Its own group, which no process outside its session can join.
    if target > 0:
        if not (pid := processes.process_of(target)):
            raise OSError(errno.ESRCH, "")
        if head_of(pid) == head:
            return
    elif target != -1:
        groups = [processes.stat(member)[2:3] for member in processes.family_of(head)]
        if [b"%d" % -target] in groups:
            return
        os.killpg(-target, 0)  # Sends nothing, and raises if there is no such group.
    raise OSError(errno.EPERM, "")
