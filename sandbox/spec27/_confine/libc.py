"""Calls into the kernel that the standard library does not wrap."""

from __future__ import annotations

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)
# Looked up once, here, to spare each fork a search of the symbol table.
_ = [hasattr(libc, name) for name in ("prctl", "syscall", "setns", "capset")]


def call(name: str, *arguments: object) -> int:
    """Call a C library function, with integers at full width. Failure raises OSError."""
    wide = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    return checked(name, getattr(libc, name)(*wide))


def checked(name: str, result: int) -> int:
    """Return the result of the C function `name`, or raise OSError if the result is -1."""
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


def prctl(option: int, *arguments: object) -> int:
    return call("prctl", option, *arguments, *[0] * (4 - len(arguments)))
