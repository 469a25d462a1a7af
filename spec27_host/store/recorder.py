"""Save a run as it happens. What happens at about the same time shares one commit."""

import time

import anyio

from spec27_host.records.entries import Answered, Said
from spec27_host.records.errors import HostError
from spec27_host.records.progress import Progress, Scored, Started
from spec27_host.records.results import Result
from spec27_host.records.transcript import Turn
from spec27_host.runtime.watch import Wakeup
from spec27_host.store.outages import despite_an_outage
from spec27_host.store.owners import HEARTBEAT_SECONDS
from spec27_host.store.records import Run
from spec27_host.store.store import Store, Unavailable

_BATCH_SECONDS = 0.02


class Recorder:
    """Saves a run's results and turns in batches.

    `serve` must be running for anything to be saved. Call `flush` after `serve` has stopped.
    """

    def __init__(self, store: Store, run: Run, workers: int) -> None:
        self.error: HostError | None = None
        self.unsaved: dict[int, Result] = {}
        """The results that await a commit, by position. After an error, this is the only copy."""
        self._store = store
        self._run = run
        self._workers = workers
        self._turns: dict[str, list[tuple[int, Turn]]] = {}
        self._waiting = 0
        self._saved = anyio.Event()
        self._wakeup = Wakeup()
        self._flushing = anyio.Lock()
        self._is_idle = True

    def _note(self, position: int, result: Result) -> None:
        """Queue a result to be saved soon, without waiting."""
        self._turns.pop(result.id, None)
        self.unsaved[position] = result
        self._wake()

    async def observe(self, position: int, id: str, progress: Progress) -> None:
        """Save the progress of the conversation at a position of the run."""
        match progress:
            case Started(result):
                self._note(position, result)
                self._turns[id] = [(turn.index, turn) for turn in result.turns]
            case Said(turn) if turn.actor != "scripted":
                # A page shows the message while the agent answers. A negative number marks it so.
                self._turns.setdefault(id, []).append((-1 - turn.index, turn))
                self._wake()
            case Answered(turn):
                self._turns.setdefault(id, []).append((turn.index, turn))
                self._wake()
            case Scored(result):
                await self._save(position, result)

    async def _save(self, position: int, result: Result) -> None:
        """Queue a result and wait for its commit. If this is cancelled, `flush` still saves it."""
        self._note(position, result)
        self._waiting += 1
        if self._is_batch_full():
            self._wakeup.notify()
        if self.error is None:
            await self._saved.wait()

    def _is_batch_full(self) -> bool:
        """Whether at least half of the run's workers are waiting for a commit."""
        return 2 * self._waiting >= self._workers

    def _wake(self) -> None:
        if self._is_idle:
            self._is_idle = False
            self._wakeup.notify()

    async def serve(self) -> None:
        """Commit batches and write the run's heartbeat, until the store fails."""
        next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
        while self.error is None:
            if self._is_idle:
                await self._wakeup.wait(next_heartbeat)
            if not self._is_batch_full():
                await self._wakeup.wait(time.monotonic() + _BATCH_SECONDS)
            heartbeat = time.monotonic() >= next_heartbeat
            if heartbeat:
                next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
            await self.flush(heartbeat=heartbeat)

    async def flush(self, *, heartbeat: bool = False) -> None:
        """Commit all that is queued. An error is kept in `error`, and is not raised."""
        async with self._flushing:  # So that commits keep their order.
            await self._flush(heartbeat)

    async def _flush(self, heartbeat: bool) -> None:
        results, self.unsaved = self.unsaved, {}
        turn_rows = [(name, *turn) for name, turns in self._turns.items() for turn in turns]
        saved, self._saved = self._saved, anyio.Event()
        self._turns, self._waiting, self._is_idle = {}, 0, True

        def write() -> None:
            self._store.save(self._run.run_id, results, turn_rows)
            if heartbeat:
                self._store.update(self._run)

        try:
            if isinstance(self.error, Unavailable):
                raise self.error  # The outage has already outlasted the deadline.
            with anyio.CancelScope(shield=True):
                await despite_an_outage(self._store, write)
        except HostError as error:
            self.error = self.error or error
            self.unsaved = results | self.unsaved
            self._saved.set()
        finally:
            saved.set()
