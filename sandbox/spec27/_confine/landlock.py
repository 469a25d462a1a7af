"""Landlock: which files a process may use and, on newer kernels, whom it may reach."""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Iterable
from ctypes import c_long
from functools import cache

from spec27._confine.libc import call, checked, libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, REMOVE_DIR, REMOVE_FILE = (1 << n for n in range(6))
_MAKE_DIR, _MAKE_REG, _MAKE_SOCK, _MAKE_FIFO, _MAKE_SYM = (1 << n for n in (7, 8, 9, 10, 12))
REFER, TRUNCATE, IOCTL_DEV, _RESOLVE_UNIX = (1 << n for n in range(13, 17))

READ = EXECUTE | READ_FILE | READ_DIR
CREATE = WRITE_FILE | TRUNCATE | _MAKE_DIR | _MAKE_REG | _MAKE_SOCK | _MAKE_FIFO | _MAKE_SYM
WRITE = READ | CREATE | REMOVE_DIR | REMOVE_FILE | REFER | IOCTL_DEV
_FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV

# The version of the interface that brought each feature.
ALLOWS_MOVES = 2
GUARDS_TRUNCATE = 3
GUARDS_SIGNALS = 6
GUARDS_UNIX_SOCKETS = 9
_RIGHTS_SINCE = {1: REFER - 1, 2: REFER, 3: TRUNCATE, 5: IOCTL_DEV, 9: _RESOLVE_UNIX}
_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11


def version() -> int:
    """Return the kernel's version of the Landlock interface, or 0 if it has no Landlock.

    Only the system call itself can tell, because securityfs may not be mounted.
    """
    try:
        return call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def rule(place: int, rights: int, version: int) -> bytes | None:
    """Encode a rule that grants `rights` on `place`, or return None if none of them apply.

    `place` is a descriptor of a file or a folder. A folder's rule covers everything beneath it.
    """
    if not stat.S_ISDIR(os.fstat(place).st_mode):
        rights &= _FILE_RIGHTS
    rights &= _known_rights(version)
    return struct.pack("=Qi", rights, place) if rights else None


@cache
def _known_rights(version: int) -> int:
    return sum(rights for since, rights in _RIGHTS_SINCE.items() if since <= version)


def new_ruleset(version: int) -> int:
    """Return the descriptor of a new ruleset, which denies all that this version can deny."""
    scopes = _SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if version >= GUARDS_SIGNALS else 0
    settings = struct.pack("QQQ", _known_rights(version), 0, scopes)
    return call("syscall", _CREATE_RULESET, settings, len(settings), 0)


def allow(ruleset: int, rules: Iterable[bytes | None]) -> None:
    """Add rules that `rule` has encoded to a ruleset, and skip any None."""
    # Each conversation has dozens of rules, so the constant arguments are converted only once.
    number, target, beneath, flags = map(c_long, (_ADD_RULE, ruleset, 1, 0))
    for each in filter(None, rules):
        checked("syscall", libc.syscall(number, target, beneath, each, flags))


def allow_own_process(ruleset: int) -> None:
    """Allow reading /proc/self. The rest of /proc would show other processes' command lines."""
    place = os.open("/proc/self/", os.O_PATH)
    allow(ruleset, [struct.pack("=Qi", READ_FILE | READ_DIR, place)])
    os.close(place)


def restrict(ruleset: int) -> None:
    """Enforce a ruleset on this process and its future children."""
    call("syscall", _RESTRICT_SELF, ruleset, 0)
