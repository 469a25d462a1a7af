"""What `on_event` hears."""

from collections.abc import Callable
from typing import Literal

import msgspec

from spec27_host.transcript import Turn


class Event(msgspec.Struct, frozen=True, kw_only=True):
    """Something that has just happened in a conversation. Later releases may add types."""

    type: Literal[
        "turn_started", "log", "piece", "progress", "paused", "retry", "restart", "turn_finished"
    ]
    conversation_id: str
    index: int
    """The turn that it belongs to."""
    text: str = ""
    """The user's message, what was printed, the streamed piece, or the whole reply."""
    turn: Turn | None = None
    """The turn as the transcript has it, on `turn_finished`."""


Listener = Callable[[Event], object]
"""A plain or async function."""
