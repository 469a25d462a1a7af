"""Where a run's conversations wait for people, who answer through the store."""

import time
from collections.abc import Callable, Sequence

import anyio
from anyio import to_thread

from spec27_host.engine.observer import Observer
from spec27_host.records.results import Result, Wait
from spec27_host.store import waits
from spec27_host.store.recorder import Recorder
from spec27_host.store.store import Store

_POLL = 0.04


class HumanTurnQueue:
    def __init__(self, store: Store, run_id: str, recorder: Recorder) -> None:
        self.on_wait: Callable[[Result, Wait], object] = lambda *_: None
        self._store = store
        self._run_id = run_id
        self._recorder = recorder
        self._answered: set[str] = set()
        self._next_look = 0.0

    async def ask(self, result: Result, wait: Wait, observers: Sequence[Observer]) -> str | None:
        """Wait for a person to take the turn. None at the timeout."""
        await self._recorder.flush()  # Whoever is asked must find the turns so far.
        try:
            await to_thread.run_sync(waits.begin, self._store, self._run_id, result.id, wait)
            self.on_wait(result, wait)
            for observer in observers:
                await observer.on_wait(wait)
            with anyio.move_on_after(wait.timeout):
                while result.id not in self._answered:
                    await anyio.sleep(_POLL)
                    await self._look()
        finally:
            with anyio.CancelScope(shield=True):
                answer = await to_thread.run_sync(waits.end, self._store, result.id)
            self._answered.discard(result.id)
        return answer

    async def _look(self) -> None:
        """One query serves every conversation that is waiting."""
        if time.monotonic() >= self._next_look:
            self._next_look = float("inf")
            try:
                self._answered = await to_thread.run_sync(waits.answered, self._store, self._run_id)
            finally:
                self._next_look = time.monotonic() + _POLL / 2
