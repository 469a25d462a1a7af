"""Stream a run's events. However many listeners are idle, only one of them reads the store."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from weakref import WeakValueDictionary

import msgspec
from anyio import to_thread

from spec27_host.agentclash.events import TurnEvent
from spec27_host.server.event_follower import Follower
from spec27_host.store.store import NotFound, Unavailable

_MIN_POLL_SECONDS = 0.05
_MAX_POLL_SECONDS = 0.5
_KEEP_ALIVE_SECONDS = 10.0


class _Listeners:
    """Lets one of a run's listeners poll the store, and wake the others when there are events."""

    def __init__(self) -> None:
        self.has_a_reader = False
        self.changed = asyncio.Event()

    def wake(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()


class RunEvents:
    """Streams the events of stored runs as server-sent events."""

    def __init__(self, is_closing: Callable[[], bool]) -> None:
        self._is_closing = is_closing
        self._listeners_by_run: WeakValueDictionary[str, _Listeners] = WeakValueDictionary()

    async def stream(self, run_id: str, follower: Follower) -> AsyncIterator[bytes]:
        listeners = self._listeners_by_run.setdefault(run_id, _Listeners())
        with suppress(NotFound):  # The run has been deleted.
            while not (follower.is_over or self._is_closing()):
                changed = listeners.changed
                if events := await _read_new_events(follower):
                    listeners.wake()
                elif not follower.is_over:
                    waiting = asyncio.create_task(self._wait(listeners, changed, follower))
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
        self, listeners: _Listeners, changed: asyncio.Event, follower: Follower
    ) -> list[tuple[str, TurnEvent]]:
        """Wait until there may be new events.

        The listener that polls the store returns the events that it found. The others return an
        empty list when they are woken.
        """
        pause = _MIN_POLL_SECONDS
        await asyncio.sleep(pause)
        if listeners.has_a_reader or changed.is_set():
            await changed.wait()
            return []
        listeners.has_a_reader = True
        try:
            while not (follower.is_over or self._is_closing()):
                if events := await _read_new_events(follower):
                    return events
                pause = min(2 * pause, _MAX_POLL_SECONDS)
                await asyncio.sleep(pause)
            return []
        finally:
            listeners.has_a_reader = False
            listeners.wake()


async def _read_new_events(follower: Follower) -> list[tuple[str, TurnEvent]]:
    try:
        return await to_thread.run_sync(follower.news)
    except Unavailable:
        return []
