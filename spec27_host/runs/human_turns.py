"""Where a run's conversations wait for people, who answer through the store."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import anyio
from anyio import to_thread

from spec27_host.records.errors import HostError
from spec27_host.records.results import Result, Wait
from spec27_host.store import waits
from spec27_host.store.outages import despite_an_outage
from spec27_host.store.recorder import Recorder
from spec27_host.store.store import Store

_POLL_SECONDS = 0.1


class HumanTurnQueue:
    """Posts a run's human turns in the store, and polls the store for their answers."""

    def __init__(self, store: Store, run_id: str, recorder: Recorder) -> None:
        self.waiting = 0
        """How many conversations are waiting for a person."""
        self._store = store
        self._run_id = run_id
        self._recorder = recorder
        self._answered: set[str] = set()
        self._next_poll = 0.0

    async def ask(
        self, result: Result, wait: Wait, announce: Callable[[], Awaitable[None]]
    ) -> str | None:
        """Wait for a person to take the turn. Returns their message, or None at the timeout."""
        from spec27_host.store.sealing import Receiver

        store, receiver = self._store, Receiver()
        await self._recorder.flush()  # Whoever is asked must find the turns so far.
        self.waiting += 1
        try:
            begin = partial(waits.begin, store, self._run_id, result.id, wait, receiver.public_key)
            await despite_an_outage(store, begin)
            await announce()
            with anyio.move_on_after(wait.timeout):
                while result.id not in self._answered:
                    await anyio.sleep(_POLL_SECONDS)
                    await self._poll()
        except BaseException:
            with anyio.CancelScope(shield=True), suppress(HostError):
                await to_thread.run_sync(waits.end, store, result.id, receiver.unseal)
            raise
        finally:
            self.waiting -= 1
            self._answered.discard(result.id)
        return await despite_an_outage(store, partial(waits.end, store, result.id, receiver.unseal))

    async def _poll(self) -> None:
        """Read which conversations have an answer. One query serves all that are waiting."""
        if self._recorder.error is not None:
            raise HostError(str(self._recorder.error))
        if time.monotonic() >= self._next_poll:
            self._next_poll = float("inf")
            try:
                ask = partial(waits.answered, self._store, self._run_id)
                self._answered = await despite_an_outage(self._store, ask)
            finally:
                self._next_poll = time.monotonic() + _POLL_SECONDS / 2
