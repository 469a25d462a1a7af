"""How long the end of a conversation attends to *lasting* work, which began as the agent loaded.

Such work never ends, but a turn may have left it a job, and it may do one job in each round.
"""

import time

HORIZON_SECONDS = 5  # What is due later, such as the expiry of a session, is brought forward.
_EARLY_ROUNDS = 5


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
        return self.early_rounds < _EARLY_ROUNDS


patience = Patience()
