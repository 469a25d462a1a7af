"""Keep a workspace that floods the server from slowing the others.

One event loop serves them all, so a request waits for all the work that was started before it.
While a much less busy workspace is active, the busy one's work is started slowly enough to leave
the loop idle for most of the time. A workspace that has the server to itself is never slowed.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

_ACTIVE_SECONDS = 10.0  # How long a workspace counts as active after its last request.
_MIN_FLOOD = 4
_BUSY_SHARE = 1 / 3
_LONGEST_PAUSE_SECONDS = 0.03  # So that the others' own work cannot starve it.


class Fairness:
    def __init__(self) -> None:
        self._under_way: Counter[str] = Counter()
        self._seen_at: dict[str, float] = {}
        self._queues: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._last_start: dict[str, tuple[float, float]] = {}
        """The time, and the processor time that the server had used."""

    @contextmanager
    def counting(self, workspace: str, amount: int = 1) -> Iterator[None]:
        """For a request, or for the conversations that a run plays at once."""
        self._under_way[workspace] += amount
        try:
            yield
        finally:
            self._under_way[workspace] -= amount

    async def wait_for_a_turn(self, workspace: str) -> None:
        self._seen_at[workspace] = time.monotonic()
        if not self._floods(workspace):
            return
        async with self._queues[workspace]:
            started, used = self._last_start.get(workspace, (0, 0))
            while self._floods(workspace):
                fair_gap = (time.process_time() - used) / _BUSY_SHARE
                pause = started + min(fair_gap, _LONGEST_PAUSE_SECONDS) - time.monotonic()
                if pause <= 0:
                    break
                await asyncio.sleep(pause)
            self._last_start[workspace] = (time.monotonic(), time.process_time())

    def _floods(self, workspace: str) -> bool:
        if (own := self._under_way[workspace]) < _MIN_FLOOD:
            return False
        since = time.monotonic() - _ACTIVE_SECONDS
        others = (name for name, seen_at in self._seen_at.items() if seen_at > since)
        return any(2 * self._under_way[name] < own for name in others)
