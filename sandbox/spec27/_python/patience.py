"""How long the end of a conversation attends to *lasting* work, which began as the agent loaded.

Such work never ends, but a turn may have left it a job, and it may do one job in each round.
"""

import time

HORIZON_SECONDS = 5  # What is due later, such as the expiry of a session, is brought forward.
_WATCHED_ROUNDS, _EARLY_ROUNDS = 20, 5


class Patience:
    def __init__(self) -> None:
        self._first_asked = 0.0
        self.early_rounds = 0

    def begin(self) -> None:
        self._first_asked = self._first_asked or time.monotonic()

    def watches(self, round_seconds: float) -> bool:
        """Whether a lasting loop with rounds of this length is still waited for."""
        waited = time.monotonic() - self._first_asked
        return waited < min(_WATCHED_ROUNDS * round_seconds, HORIZON_SECONDS)

    @property
    def runs_lasting_work_early(self) -> bool:
        return self.early_rounds < _EARLY_ROUNDS


patience = Patience()
