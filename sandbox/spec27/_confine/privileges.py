"""Give up every capability, and every way to gain one."""

from __future__ import annotations

import struct
from ctypes import c_long

from spec27._confine.libc import call, libc, prctl

_PR_CAPBSET_DROP = 24
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522


def drop() -> None:
    # With this set, not even root gets its capabilities back at an exec.
    prctl(_PR_SET_NO_NEW_PRIVS, 1)
    # Emptying the bounding set is a second line of defence. Only a privileged process may do it.
    # libc is called directly, since every conversation makes some forty of these calls.
    for capability in range(64):
        if libc.prctl(_PR_CAPBSET_DROP, c_long(capability)) == -1:
            break
    call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))
