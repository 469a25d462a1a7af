"""Send a live conversation's turn as server-sent events, while the agent writes its reply."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

import msgspec
from fastapi.responses import StreamingResponse

from spec27_host.records.errors import Spec27Error
from spec27_host.records.events import Event, Listener
from spec27_host.server.errors import Refusal, refusal_of

_STREAMED_EVENT_TYPES = ("piece", "progress", "retry", "restart")
_KEEP_ALIVE_SECONDS = 10

_running_turns: set[asyncio.Task[Any]] = set()
"""Keeps each turn running if its client leaves. The event loop holds a task only weakly."""


async def stream_turn(send: Callable[[Listener], Coroutine[Any, Any, object]]) -> StreamingResponse:
    """Play a turn by calling `send`, and return a response that streams its events.

    An error before the turn begins is raised, so that the client gets an ordinary error response.
    """
    events: asyncio.Queue[Event | None] = asyncio.Queue()
    turn = asyncio.create_task(send(events.put_nowait))
    _running_turns.add(turn)

    def on_done(_: object) -> None:
        _running_turns.discard(turn)
        events.put_nowait(None)
        if not turn.cancelled():
            turn.exception()  # Otherwise asyncio would log the error, which may quote a user.

    turn.add_done_callback(on_done)
    # The first event says that the turn has begun. None means that the task ended before then.
    if await events.get() is None:
        turn.result()

    async def stream() -> AsyncIterator[bytes]:
        while not (turn.done() and events.empty()):
            try:
                event = await asyncio.wait_for(events.get(), _KEEP_ALIVE_SECONDS)
            except TimeoutError:
                yield b": waiting\n\n"
                continue
            if event is not None and event.type in _STREAMED_EVENT_TYPES:
                yield _frame(event.type, {"text": event.text})
        try:
            yield _frame("turn", turn.result())
        except (Spec27Error, Refusal) as error:
            yield _frame("error", refusal_of(error).body())

    return StreamingResponse(stream(), media_type="text/event-stream")


def _frame(name: str, data: object) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), msgspec.json.encode(data))
