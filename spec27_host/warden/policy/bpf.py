"""Compile a table of rules into a seccomp program."""

from __future__ import annotations

import os
import struct

from spec27_host.warden.policy.syscall_numbers import ARCHITECTURES, LAST_KNOWN, numbers

ALLOW = 0x7FFF0000
SUPERVISE = 0x7FC00000
_KILL = 0x80000000
_LOAD, _AND, _IF_EQUAL, _IF_ABOVE, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_ENOSYS = 38

Test = tuple[int, int, int]
"""An argument's position, a mask, and the value that the masked argument must have."""
Rule = tuple[list[Test], int]
"""If every test holds, take this action. The first rule that matches wins; none means allow."""


def fail(number: int) -> int:
    """Return the action that fails a call with this error number."""
    return 0x00050000 | number


def arg(index: int, value: int, mask: int = 0xFFFFFFFF) -> Test:
    """Return the test that an argument, under `mask`, equals `value`.

    It looks at the low 32 bits, which are all that the kernel reads of these arguments.
    """
    return index, mask, value


def has(index: int, flag: int) -> Test:
    """Return the test that an argument has this flag set."""
    return arg(index, flag, flag)


def _op(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, value)


def assemble(table: dict[str, list[Rule]], machine: str = os.uname().machine) -> bytes:
    """Return the program that applies each call's rules, and allows the calls that have none."""
    program = [
        # 32-bit calls have other numbers, and would slip past every rule.
        _op(_LOAD, _ARCHITECTURE),
        _op(_IF_EQUAL, ARCHITECTURES[machine], if_true=1),
        _op(_RETURN, _KILL),
        # A call newer than this table looks unimplemented. So do those of the x32 interface.
        _op(_LOAD, _NUMBER),
        _op(_IF_ABOVE, LAST_KNOWN, if_false=1),
        _op(_RETURN, fail(_ENOSYS)),
    ]
    known = numbers(machine)
    for name, rules in table.items():
        if (number := known[name]) is not None:
            block = [op for rule in rules for op in _rule(*rule)] + [_op(_RETURN, ALLOW)]
            program += [_op(_IF_EQUAL, number, if_false=len(block)), *block]
    return b"".join([*program, _op(_RETURN, ALLOW)])


def _rule(tests: list[Test], action: int) -> list[bytes]:
    """Return the instructions that take `action` if all the tests hold, and else fall through."""
    block = [_op(_RETURN, action)]
    for index, mask, value in reversed(tests):
        load = [_op(_LOAD, _ARGUMENTS + 8 * index), _op(_AND, mask)]
        block = [*load, _op(_IF_EQUAL, value, if_false=len(block)), *block]
    return block
