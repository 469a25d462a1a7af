"""How long the end of a conversation attends to *lasting* work, which began as the agent loaded.

Such work never ends, but a turn may have left it a job. It may do one job in each round, or only
the jobs whose time has come.
"""

import time

HORIZON_SECONDS = 5  # What is due later, such as the expiry of a session, is brought forward.
_DAY = 86_400
_SECONDS_OF_EARLY_ROUNDS = (60, 3_600, _DAY, 31 * _DAY, 366 * _DAY)


class Patience:
    def __init__(self) -> None:
        self._first_asked = 0.0
        self.early_rounds = 0

    def begin(self) -> None:
        self._first_asked = self._first_asked or time.monotonic()

    @property
    def watches_lasting_work(self) -> bool:
        return time.monotonic() - self._first_asked < HORIZON_SECONDS

    @property
    def runs_lasting_work_early(self) -> bool:
        return self.early_rounds < len(_SECONDS_OF_EARLY_ROUNDS)

    def seconds_to_skip(self, wait: float, *, is_lasting: bool) -> float:
        """Return how far the clock is put forward for a wait that is ended in this round."""
        return max(wait, _SECONDS_OF_EARLY_ROUNDS[self.early_rounds]) if is_lasting else wait


patience = Patience()
