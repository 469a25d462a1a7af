"""`breakpoint()` in a process whose standard input is empty."""

from __future__ import annotations

import sys

from spec27._python.wire import Wire


def install(wire: Wire, terminal: str | None) -> None:
    def hook(*_arguments: object, **_options: object) -> None:
        if terminal is None:
            print(
                "breakpoint() was skipped: it needs an interactive "
                "`spec27 try --isolation process`.",
                file=sys.stderr,
            )
            return
        import os
        import pdb

        wire.send("paused")
        descriptor = os.open(terminal, os.O_RDWR | os.O_NOCTTY)
        keyboard = os.fdopen(descriptor)
        screen = os.fdopen(os.dup(descriptor), "w", buffering=1)
        # Stepping must not lead out of the agent and into the guest.
        debugger = pdb.Pdb(stdin=keyboard, stdout=screen, skip=["spec27.*"], nosigint=True)
        debugger.set_trace(sys._getframe(1))

    sys.breakpointhook = hook
