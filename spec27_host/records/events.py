"""The events that are passed to `on_event` while a conversation is played."""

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
    """What happened.

    `log`: the agent printed. `piece`: it streamed part of its reply. `progress`: a skill reported
    progress. `paused`: the agent stopped in the debugger. `retry` and `restart`: the turn is being
    tried again, so discard its pieces so far.
    """
    conversation_id: str
    index: int
    """The index of the turn that the event belongs to, from 0."""
    text: str = ""
    """Depends on `type`: the user's message, printed text, a piece, an error or the reply."""
    turn: Turn | None = None
    """The finished turn, as the transcript has it. Set only on `turn_finished`."""


Listener = Callable[[Event], object]
"""A plain or async function that receives each event."""


async def deliver(listener: Callable[[T], object], event: T, conversation_id: str) -> None:
    """Pass an event to a listener. If the listener raises, log the error and go on."""
    try:
        if isawaitable(result := listener(event)):
            await result
    except Exception:
        logger.exception("on_event raised; conversation %s goes on", conversation_id)
