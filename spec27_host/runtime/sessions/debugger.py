"""The host's side of pdb: where a paused agent gets its commands."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass


@dataclass
class Debugger:
    """Connects an agent that is paused in pdb to the person who types its commands."""

    next_command: Callable[[], Awaitable[str | None]]
    """Returns the next command, or None if nobody is there to type one. The agent then continues.
    """
    stops_at_exceptions: bool = False
    stops_in_the_next_turn: bool = False

    @property
    def mode(self) -> str:
        return "exceptions" if self.stops_at_exceptions else "breakpoints"
