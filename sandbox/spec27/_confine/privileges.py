"""Give up every capability, and every way to gain one."""

from __future__ import annotations

import struct
from contextlib import suppress

from spec27._confine.libc import call, prctl

_PR_CAPBSET_DROP = 24
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522


def drop() -> None:
    # With this set, not even root gets its capabilities back at an exec.
    prctl(_PR_SET_NO_NEW_PRIVS, 1)
    # So the bounding set is a second line, which only the privileged can empty.
    with suppress(OSError):
        for capability in range(64):
            prctl(_PR_CAPBSET_DROP, capability)
    call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))
