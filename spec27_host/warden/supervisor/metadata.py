"""Allow chmod, chown, utimensat and truncate only on files that the agent may write."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable

from spec27._confine.libc import call
from spec27_host.warden.supervisor.caller import AT_FDCWD, Caller, signed

_NO_FOLLOW = 0x100

# Each call's arguments, in order: d is a descriptor, p a path, v a value to set, and f flags.
LAYOUTS = {
    "chmod": "pv",
    "fchmod": "dv",
    "fchmodat": "dpv",
    "fchmodat2": "dpvf",
    "chown": "pvv",
    "lchown": "pvv",
    "fchown": "dvv",
    "fchownat": "dpvvf",
    "utimensat": "dpvf",
    "truncate": "pv",
}


def change(caller: Caller, name: str, may_write: Callable[[int], bool]) -> None:
    """Make the call on the caller's behalf, or raise the OSError that the caller is to get.

    A change of owner succeeds only if it changes nothing.
    """
    parts = list(zip(LAYOUTS[name], caller.arguments, strict=False))
    given = dict(parts)
    values = [value for kind, value in parts if kind == "v"]
    path = caller.string(given["p"]) if given.get("p") else ""
    if not path and "d" not in given:
        raise OSError(errno.ENOENT, "")
    follow = name != "lchown" and not given.get("f", 0) & _NO_FOLLOW
    file = caller.locate(signed(given.get("d", AT_FDCWD)), path, follow=follow)
    try:
        status = os.fstat(file)
        # The warden may be root, and must not use that power for the agent.
        if not may_write(file) or status.st_uid != os.geteuid():
            raise OSError(errno.EPERM, "")
        times = caller.memory(values[0], 32) if name == "utimensat" and values[0] else None
        caller.confirm()
        target = f"/proc/self/fd/{file}"
        if "chmod" in name:
            os.chmod(target, values[0] & 0o7777 & ~(stat.S_ISUID | stat.S_ISGID))
        elif name == "utimensat":
            call("utimensat", AT_FDCWD, os.fsencode(target), times, 0)
        elif name == "truncate":
            os.truncate(target, min(values[0], 2**63 - 1))
        else:
            for new, old in zip(values, (status.st_uid, status.st_gid), strict=True):
                if signed(new) not in (-1, old):
                    raise OSError(errno.EPERM, "")
    finally:
        os.close(file)
