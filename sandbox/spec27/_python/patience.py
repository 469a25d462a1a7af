"""How long the end of a conversation waits for work that may never end, such as a worker's."""

import time

HORIZON_SECONDS = 5  # What is due later, such as the expiry of a session, is brought forward.


class Patience:
    def __init__(self) -> None:
        self._first_asked = 0.0

    def begin(self) -> None:
        self._first_asked = self._first_asked or time.monotonic()

    @property
    def watches_lasting_work(self) -> bool:
        return time.monotonic() - self._first_asked < HORIZON_SECONDS


patience = Patience()
