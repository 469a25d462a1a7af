"""Count the tokens that a run's models use, and say when they may be called no more."""

from collections.abc import Callable
from typing import NamedTuple


class Stop(NamedTuple):
    """Why a run has stopped all calls to models."""

    reason: str
    message: str


class Budget:
    """The tokens that the models of one run may use together. A `limit` of None allows any."""

    def __init__(self, limit: int | None = None) -> None:
        self.stopped: Stop | None = None
        self.on_spend: Callable[[int], object] = lambda _: None
        self._limit = limit
        self._spent = 0

    def spend(self, tokens: int) -> None:
        """Count tokens, and stop all calls once the limit is reached."""
        self._spent += tokens
        self.on_spend(tokens)
        if self._limit is not None and self._spent >= self._limit:
            self.stop("token_budget", f"The budget of {self._limit:,} tokens is spent.")

    def stop(self, reason: str, message: str) -> None:
        """Refuse all further calls. If several reasons are given, the first is kept."""
        self.stopped = self.stopped or Stop(reason, message)
