"""Stream a run's events. However many listeners are idle, only one of them reads the store."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from weakref import WeakValueDictionary

import msgspec
from anyio import to_thread

from spec27_host.agentclash.events import TurnEvent
from spec27_host.runs.following import Follower
from spec27_host.store.store import NotFound, Unavailable

_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 0.5
_KEEP_ALIVE_SECONDS = 10.0


class _Audience:
    """The listeners of one run."""

    def __init__(self) -> None:
        self.has_a_reader = False
        self.changed = asyncio.Event()

    def wake(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()


class RunEvents:
    def __init__(self, is_closing: Callable[[], bool]) -> None:
        self._is_closing = is_closing
        self._audiences: WeakValueDictionary[str, _Audience] = WeakValueDictionary()

    async def stream(self, run_id: str, follower: Follower) -> AsyncIterator[bytes]:
        audience = self._audiences.setdefault(run_id, _Audience())
        with suppress(NotFound):  # The run has been deleted.
            while not (follower.is_over or self._is_closing()):
                changed = audience.changed
                if events := await _news(follower):
                    audience.wake()
                elif not follower.is_over:
                    waiting = asyncio.create_task(self._wait(audience, changed, follower))
                    try:
                        while not waiting.done():
                            yield b": waiting\n\n"
                            await asyncio.wait([waiting], timeout=_KEEP_ALIVE_SECONDS)
                    finally:
                        waiting.cancel()
                    events = waiting.result()
                for stream_id, event in events:
                    name, data = event["event_type"].encode(), msgspec.json.encode(event)
                    yield b"id: %s\nevent: %s\ndata: %s\n\n" % (stream_id.encode(), name, data)

    async def _wait(
        self, audience: _Audience, changed: asyncio.Event, follower: Follower
    ) -> list[tuple[str, TurnEvent]]:
        """Until there may be news. The one listener that reads the store returns what it found."""
        await asyncio.sleep(pause := _SHORTEST_PAUSE_SECONDS)
        if audience.has_a_reader or changed.is_set():
            await changed.wait()
            return []
        audience.has_a_reader = True
        try:
            while not (follower.is_over or self._is_closing()):
                if events := await _news(follower):
                    return events
                await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))
            return []
        finally:
            audience.has_a_reader = False
            audience.wake()


async def _news(follower: Follower) -> list[tuple[str, TurnEvent]]:
    try:
        return await to_thread.run_sync(follower.news)
    except Unavailable:
        return []
