"""Decide the calls that name another process, which must be in the caller's own sandbox."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable

from spec27_host.warden import processes
from spec27_host.warden.supervisor.caller import Caller, signed

# Which argument is the target, in the calls where it is not the first.
_POSITION = {"setpriority": 1, "ioprio_set": 1, "fcntl": 2}


def check(caller: Caller, name: str, root_pid: int, root_pid_of: Callable[[int], int]) -> None:
    """Raise OSError unless the call's target is in the process tree of `root_pid`.

    A positive target is a process or thread, -1 is every process, and any other negative target is
    a process group.
    """
    target = signed(caller.arguments[_POSITION.get(name, 0)])
    if target == 0:
        return  # The caller's own group, which no process outside its session can join.
    if target > 0:
        if not (pid := processes.process_of(target)):
            raise OSError(errno.ESRCH, "")
        if root_pid_of(pid) == root_pid:
            return
    elif target != -1:
        groups = [processes.stat(member)[2:3] for member in processes.process_tree(root_pid)]
        if [b"%d" % -target] in groups:
            return
        os.killpg(-target, 0)  # Sends nothing, and raises if there is no such group.
    raise OSError(errno.EPERM, "")
