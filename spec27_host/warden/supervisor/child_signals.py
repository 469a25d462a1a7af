"""Keep the exit of a child from making its parent's file calls fail.

A signal interrupts a call that is waiting for the supervisor, and unless the handler was set with
SA_RESTART, the call then fails. Programs do not expect that of `stat`: to dash, `job & [ -e file ]`
would often find no file. SIGCHLD is the one signal that arrives unasked in ordinary work, so its
handlers get that flag, as bash and Node give it to their own.
"""

from __future__ import annotations

import struct

from spec27_host.warden.supervisor.caller import Caller

_SA_RESTART = 0x10000000
_START_OF_ACTION = struct.Struct("QQ")  # The handler and the flags.
_SIG_IGN = 1


def restart_calls(caller: Caller) -> None:
    """Add SA_RESTART to the action that a call of `rt_sigaction` is about to set."""
    address = caller.arguments[1]
    handler, flags = _START_OF_ACTION.unpack(caller.memory(address, _START_OF_ACTION.size))
    if handler > _SIG_IGN and not flags & _SA_RESTART:
        caller.write_memory(address, _START_OF_ACTION.pack(handler, flags | _SA_RESTART))
