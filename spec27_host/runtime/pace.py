"""One agent's rate limit, which all its conversations on a host share."""

import time


class Pace:
    """Turns are spaced evenly, with no bursts, so that no window of time has too many."""

    def __init__(self, per_minute: float) -> None:
        self._gap = 60 / per_minute
        self._next = 0.0

    async def take(self) -> float:
        """Book the next turn, and return its `time.monotonic` moment."""
        moment = max(self._next, time.monotonic())
        self._next = moment + self._gap
        return moment
