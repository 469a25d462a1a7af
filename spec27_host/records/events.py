"""What `on_event` hears."""

from collections.abc import Callable
from inspect import isawaitable
from typing import Literal, TypeVar

import msgspec

from spec27_host.log import logger
from spec27_host.records.transcript import Turn

T = TypeVar("T")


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


async def deliver(listener: Callable[[T], object], event: T, conversation_id: str) -> None:
    try:
        if isawaitable(result := listener(event)):
            await result
    except Exception:
        logger.exception("on_event raised; conversation %s goes on", conversation_id)
