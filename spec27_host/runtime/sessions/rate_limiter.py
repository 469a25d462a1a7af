"""Enforce an agent's rate limit, which all its conversations on a host share."""

import time
from collections.abc import Awaitable, Callable

from spec27_host.runtime.agent import Agent

RateLimiter = Callable[[], Awaitable[float]]
"""Books an agent's next turn, and returns the `time.monotonic` moment at which it may start."""


class RateLimits:
    """Schedules the turns of each agent that has a `rate_limit`.

    Turns are spaced evenly, with no bursts, so that no window of time has too many.
    """

    def __init__(self) -> None:
        self._next_turn: dict[object, float] = {}

    def limiter_for(self, agent: Agent) -> RateLimiter | None:
        """Return the function that books this agent's turns, or None if it has no rate limit."""
        if (per_minute := agent.rate_limit) is None:
            return None
        key = (
            (agent.url, str(agent.command), agent.path, agent.root if agent.command else None),
            per_minute,
        )

        async def book() -> float:
            moment = max(self._next_turn.get(key, 0), time.monotonic())
            self._next_turn[key] = moment + 60 / per_minute
            return moment

        return book
