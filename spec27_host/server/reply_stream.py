"""Send a live conversation's turn as server-sent events, while the agent writes its reply."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

import msgspec
from fastapi.responses import StreamingResponse

from spec27_host.records.errors import Spec27Error
from spec27_host.records.events import Event, Listener
from spec27_host.server.errors import Refusal, refusal_of

_PASSED_ON = ("piece", "progress", "retry", "restart")
_KEEP_ALIVE_SECONDS = 10

_turns: set[asyncio.Task[Any]] = set()
"""The event loop holds a task only weakly, and a turn goes on if its client leaves."""


async def streamed(send: Callable[[Listener], Coroutine[Any, Any, object]]) -> StreamingResponse:
    """`send` plays the turn. An error before the turn begins is raised, as for any request."""
    events: asyncio.Queue[Event | None] = asyncio.Queue()
    turn = asyncio.create_task(send(events.put_nowait))
    _turns.add(turn)

    def on_done(_: object) -> None:
        _turns.discard(turn)
        events.put_nowait(None)
        if not turn.cancelled():
            turn.exception()  # Else asyncio would log it, with whatever it quotes.

    turn.add_done_callback(on_done)
    if await events.get() is None:
        turn.result()

    async def stream() -> AsyncIterator[bytes]:
        while not (turn.done() and events.empty()):
            try:
                event = await asyncio.wait_for(events.get(), _KEEP_ALIVE_SECONDS)
            except TimeoutError:
                yield b": waiting\n\n"
                continue
            if event is not None and event.type in _PASSED_ON:
                yield _frame(event.type, {"text": event.text})
        try:
            yield _frame("turn", turn.result())
        except (Spec27Error, Refusal) as error:
            refusal = refusal_of(error)
            yield _frame("error", {"error": {"code": refusal.code, "message": refusal.message}})

    return StreamingResponse(stream(), media_type="text/event-stream")


def _frame(name: str, data: object) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), msgspec.json.encode(data))
