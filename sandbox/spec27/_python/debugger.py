"""pdb in a sandbox, which has no terminal. The host sends each command, and shows the output."""

from __future__ import annotations

import os
import sys

from spec27._python.failures import is_authors_file
from spec27._python.wire import Wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pdb import Pdb
    from types import FrameType
    from typing import Any

_NOT_STEPPED_INTO = ["spec27.*", "asyncio.*", "selectors"]


class Debugger:
    """Opens pdb on the agent's code.

    With the `mode` "breakpoints", it stops at `breakpoint()`. With "exceptions", it also stops at
    an exception that ends a turn. With None, it never stops.
    """

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self.mode: str | None = None
        sys.breakpointhook = self._on_breakpoint

    def stop_in_the_agent(self) -> None:
        """Stop at the first of the author's functions that runs, whether it is async or not."""

        def on_call(frame: FrameType, event: str, argument: object) -> Any:
            if not is_authors_file(frame.f_code.co_filename):
                return None
            debugger.set_trace(frame)
            return debugger.trace_dispatch

        debugger = self._new_pdb()
        sys.settrace(on_call)

    def after_a_turn(self, error: BaseException | None = None) -> None:
        """Stop stepping. If the turn raised `error` and the mode asks for it, open pdb there."""
        if self.mode is None:
            return
        if "pdb" in sys.modules:
            sys.settrace(None)  # Stepping must not lead into Spec27's code for the next turn.
        if self.mode == "exceptions" and isinstance(error, Exception) and error.__traceback__:
            print(f"{type(error).__name__}: {error}", file=sys.stderr)
            debugger = self._new_pdb()
            debugger.reset()
            import traceback

            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
            is_authors = [is_authors_file(frame.f_code.co_filename) for frame in reversed(frames)]
            if True in is_authors and not is_authors[0]:  # It was raised inside a library.
                debugger.rcLines = [f"up {is_authors.index(True)}"]
            debugger.interaction(None, error.__traceback__)

    def _on_breakpoint(self, *_arguments: object, **_options: object) -> None:
        if self.mode is None or not self._wire.is_owner:
            print("breakpoint() was skipped: it needs `spec27 try`.", file=sys.stderr)
        else:
            self._new_pdb().set_trace(sys._getframe(1))

    def _new_pdb(self) -> Pdb:
        import pdb

        screen = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
        keyboard: Any = _Keyboard(self._wire)
        # pdb would import readline, which has no use here and reads files that are denied.
        modules: dict[str, Any] = sys.modules
        readline = modules.setdefault("readline", None)
        debugger = pdb.Pdb(
            stdin=keyboard, stdout=screen, skip=_NOT_STEPPED_INTO, nosigint=True, readrc=False
        )
        if readline is None:
            del modules["readline"]
        debugger.prompt = ""  # The host shows it, where the person types.
        return debugger


class _Keyboard:
    """pdb's standard input, which asks the host for each line."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire

    def readline(self) -> str:
        self._wire.send("paused")
        message = self._wire.receive()
        if message[0] != "command":
            os._exit(0)
        return f"{message[1]}\n"
