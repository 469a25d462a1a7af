"""Install a system call filter. The warden writes the program, in `syscall_filter.py`."""

from __future__ import annotations

import ctypes
import errno
import os
import struct

from spec27._confine.libc import call

_SECCOMP = {"x86_64": 317, "aarch64": 277}
_SET_MODE_FILTER = 1
_NEW_LISTENER = 1 << 3
_WAIT_KILLABLE = 1 << 5  # Keeps a signal from undoing a call that the supervisor has taken up.


def install(program: bytes, supervised: bool) -> int | None:
    """Install a BPF program as the filter. With `supervised`, return the listener's descriptor."""
    instructions = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))

    def load(flags: int) -> int:
        return call("syscall", _SECCOMP[os.uname().machine], _SET_MODE_FILTER, flags, header)

    if not supervised:
        load(0)
        return None
    try:
        return load(_NEW_LISTENER | _WAIT_KILLABLE)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return load(_NEW_LISTENER)  # Before Linux 5.19.
