"""Open sessions whose sandboxes are on this machine."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import anyio

from spec27_host.records.errors import HostError
from spec27_host.records.events import Listener
from spec27_host.records.transcript import Ending
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.ceiling import Ceiling, apply_ceiling
from spec27_host.runtime.local_session import LocalSession
from spec27_host.runtime.pace import Pace, RateLimits
from spec27_host.runtime.request import Request
from spec27_host.runtime.warden import Warden
from spec27_host.warden.start import Started


class LocalHost:
    """The SessionHost behind the public `Host`."""

    def __init__(
        self,
        max_sessions: int | None = None,
        ceiling: Ceiling | None = None,
        *,
        early: Started | None = None,
        terminal: str | None = None,
    ) -> None:
        """`early` is a warden that a command started while it was still importing.

        `terminal` is where `breakpoint()` may talk to a person.
        """
        self.ceiling = ceiling
        self.live: set[LocalSession] = set()
        self._early = early
        self._terminal = terminal
        self._slots = anyio.Semaphore(max_sessions or 2**62, fast_acquire=True)
        self._rate_limits = RateLimits()
        self._warden: Warden | None = None
        self._closed = False

    @property
    def waiting(self) -> int:
        return self._slots.statistics().tasks_waiting

    def prepare(self, agent: Agent, count: int) -> None:
        """Start sandboxes ahead of need. None of the agent's own code runs until an open."""
        agent = self._capped(agent)
        if count:
            with suppress(OSError):  # The open will report it.
                self.warden().send(["prepare", count, Request(agent).recipe])

    async def open(
        self,
        agent: Agent,
        *,
        context: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        on_event: Listener | None = None,
        pace: Pace | None = None,
    ) -> LocalSession:
        """`pace` takes the place of this host's own keeping of the agent's rate limit."""
        request = Request(self._capped(agent), context, secrets, self._terminal)
        await self._slots.acquire()
        pace = pace or self._rate_limits.pace_of(agent)
        session = LocalSession(request, self.warden, pace, on_event, self._forget)
        self.live.add(session)
        await session.start()
        return session

    async def aclose(self) -> None:
        self._closed = True
        for session in self.live:
            session.transcript.ending = session.transcript.ending or Ending.CANCELLED
        if self._warden is not None:
            await self._warden.aclose()
        with anyio.CancelScope(shield=True):
            for session in list(self.live):
                await session.close(Ending.CANCELLED)

    def warden(self) -> Warden:
        """The running warden, which is started if need be."""
        if self._closed:
            raise HostError("This host is closed. Open conversations inside its `with` block.")
        if self._warden is None or not self._warden.alive:
            self._warden = Warden(self._early or Started())
            self._early = None
        return self._warden

    def _capped(self, agent: Agent) -> Agent:
        return agent if self.ceiling is None else apply_ceiling(self.ceiling, agent)

    def _forget(self, session: LocalSession) -> None:
        if session in self.live:
            self.live.remove(session)
            self._slots.release()
