"""Check that the server can work, for `/ready`: its store answers, and a sandbox starts."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from spec27_host.log import logger
from spec27_host.records.errors import Spec27Error
from spec27_host.records.transcript import Ending
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.opening import Opening
from spec27_host.runtime.sessions.local_host import LocalHost
from spec27_host.store.store import Store
from spec27_host.threads import in_daemon_thread

_CACHE_SECONDS = 0.5  # The route needs no token, so calling it often must not add load.
_TIMEOUT_SECONDS = 4.0


class Readiness:
    """Runs the readiness checks."""

    def __init__(self, store: Store, host: LocalHost, isolation: str) -> None:
        self._host = host
        self._isolation = isolation
        self._agent: Agent | None = None
        self._checks = {
            "store": _Check("store", lambda: in_daemon_thread(lambda: store.runs(1))),
            "sandbox": _Check("sandbox", self._try_a_sandbox),
        }

    async def checks(self) -> dict[str, bool]:
        """Return whether each check passes. Causes are only logged, since the route is public."""
        results = await asyncio.gather(*(check.passes() for check in self._checks.values()))
        return dict(zip(self._checks, results, strict=True))

    async def _try_a_sandbox(self) -> None:
        path = Path(__file__).with_name("probe") / "agent.py"
        self._agent = self._agent or Agent(path, python=sys.executable, isolation=self._isolation)
        session = await self._host.open_loaded(Opening(self._agent))
        try:
            await session.send("ready")
        finally:
            await session.close(Ending.FINISHED)


class _Check:
    """One readiness check. Only one attempt is ever under way, however long that attempt hangs."""

    def __init__(self, name: str, attempt: Callable[[], Awaitable[object]]) -> None:
        self._name = name
        self._attempt = attempt
        self._task: asyncio.Task[bool] | None = None
        self._ended_at = 0.0

    async def passes(self) -> bool:
        is_old = time.monotonic() > self._ended_at + _CACHE_SECONDS
        if self._task is None or (self._task.done() and is_old):
            self._task = asyncio.create_task(self._run())
        task = self._task
        await asyncio.wait([task], timeout=_TIMEOUT_SECONDS)
        if not task.done():
            logger.warning("Not ready: the %s has not answered in time.", self._name)
        return task.done() and task.result()

    async def _run(self) -> bool:
        try:
            await self._attempt()
        except Spec27Error as error:
            logger.warning("Not ready: the %s failed. %s", self._name, error)
            return False
        finally:
            self._ended_at = time.monotonic()
        return True
