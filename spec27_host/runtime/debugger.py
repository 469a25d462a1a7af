"""The host's side of pdb: where a paused agent gets its commands."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass


@dataclass
class Debugger:
    next_command: Callable[[], Awaitable[str | None]]
    """Gives None if nobody is there to type one, and the agent then goes on."""
    stops_at_exceptions: bool = False
    stops_in_the_next_turn: bool = False

    @property
    def mode(self) -> str:
        return "exceptions" if self.stops_at_exceptions else "breakpoints"
