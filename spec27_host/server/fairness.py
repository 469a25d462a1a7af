"""Keep a workspace that floods the server from slowing the others.

One event loop serves all workspaces, so a request waits for all the work that was started before
it. While a much less busy workspace is active, the busy workspace's work is started slowly enough
to leave the loop idle most of the time. A workspace that has the server to itself is never slowed.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

_ACTIVE_SECONDS = 10.0  # How long a workspace counts as active after its last request.
_MIN_FLOOD = 4  # A workspace with fewer requests and conversations under way is never slowed.
_BUSY_SHARE = 1 / 3  # The share of the time that the server may be busy during a flood.
_MAX_PAUSE_SECONDS = 0.03  # So that other workspaces' work cannot starve the slowed workspace.


class Fairness:
    """Tracks how much work each workspace has under way, and delays the work of a flooding one."""

    def __init__(self) -> None:
        self._under_way: Counter[str] = Counter()
        self._seen_at: dict[str, float] = {}
        self._queues: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._last_start: dict[str, tuple[float, float]] = {}
        """When each workspace's last delayed work started, and the server's CPU time by then."""

    @contextmanager
    def counting(self, workspace: str, amount: int = 1) -> Iterator[None]:
        """Count work as under way: one request, or the conversations that a run plays at once."""
        self._under_way[workspace] += amount
        try:
            yield
        finally:
            self._under_way[workspace] -= amount

    async def throttle(self, workspace: str) -> None:
        """Wait until the workspace may start more work. There is no wait unless it is flooding."""
        self._seen_at[workspace] = time.monotonic()
        if not self._is_flooding(workspace):
            return
        async with self._queues[workspace]:
            started, cpu_seconds = self._last_start.get(workspace, (0, 0))
            while self._is_flooding(workspace):
                fair_gap = (time.process_time() - cpu_seconds) / _BUSY_SHARE
                pause = started + min(fair_gap, _MAX_PAUSE_SECONDS) - time.monotonic()
                if pause <= 0:
                    break
                await asyncio.sleep(pause)
            self._last_start[workspace] = (time.monotonic(), time.process_time())

    def _is_flooding(self, workspace: str) -> bool:
        """Return whether a workspace has more than twice the work of another active workspace."""
        if (own := self._under_way[workspace]) < _MIN_FLOOD:
            return False
        since = time.monotonic() - _ACTIVE_SECONDS
        others = (name for name, seen_at in self._seen_at.items() if seen_at > since)
        return any(2 * self._under_way[name] < own for name in others)
