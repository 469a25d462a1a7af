"""A run's events, read from the store as it grows."""

from spec27_host.simulation.events import Narrator, TurnEvent
from spec27_host.store import browsing, waits
from spec27_host.store.store import Store

_PAGE = 200


class Follower:
    def __init__(self, store: Store, run_id: str) -> None:
        self.is_over = False
        self._store = store
        self._run_id = run_id
        self._after = -1
        """Every conversation up to this position has been told in full."""
        self._told: dict[str, int] = {}

    def news(self) -> list[TurnEvent]:
        # Asked first: if it had ended by now, all of it is there to be read.
        has_ended = self._store.run(self._run_id).status != "running"
        waiting = waits.waiting(self._store, self._run_id)
        events: list[TurnEvent] = []
        after = self._after
        while not events and (
            page := browsing.page(self._store, self._run_id, {}, _PAGE, after=after)
        ):
            for after, result in page:
                if result.ending is None and (wait := waiting.get(result.id)):
                    result.waits = [wait]
                story = list(Narrator(self._run_id, result.id).retell(result))
                events += story[self._told.get(result.id, 0) :]
                self._told[result.id] = max(len(story), self._told.get(result.id, 0))
                if has_ended or (result.ending is not None and after == self._after + 1):
                    self._after = after
                    del self._told[result.id]
        self.is_over = has_ended and not events
        return events
