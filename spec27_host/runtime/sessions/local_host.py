"""Open sessions whose sandboxes are on this machine."""

import uuid
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio
from msgspec.structs import replace

from spec27_host.records.errors import HostError
from spec27_host.records.events import Listener
from spec27_host.records.past import Past
from spec27_host.records.traffic import TrafficPlan
from spec27_host.records.transcript import Ending
from spec27_host.runtime.agent import Agent, latest_release
from spec27_host.runtime.ceiling import Ceiling, apply_ceiling
from spec27_host.runtime.sessions.debugger import Debugger
from spec27_host.runtime.sessions.local_session import LocalSession
from spec27_host.runtime.sessions.rate_limiter import RateLimiter, RateLimits
from spec27_host.runtime.sessions.request import Request
from spec27_host.runtime.sessions.warden import Warden
from spec27_host.runtime.watch import Stopwatch
from spec27_host.warden.start import WardenProcess

if TYPE_CHECKING:
    from spec27_host.gateway.gateway import Gateway


class LocalHost:
    """The SessionHost behind the public `Host`."""

    def __init__(
        self,
        max_sessions: int | None = None,
        ceiling: Ceiling | None = None,
        *,
        early: WardenProcess | None = None,
        debugger: Debugger | None = None,
    ) -> None:
        """Make a host that has no processes until they are needed.

        `early` is a warden that a command started while it was still importing. With a `debugger`,
        an agent's `breakpoint()` may talk to a person.
        """
        self.ceiling = ceiling
        self.live: set[LocalSession] = set()
        self._early = early
        self._debugger = debugger
        self._slots = anyio.Semaphore(max_sessions or 2**62, fast_acquire=True)
        self._listening = Stopwatch()
        self._rate_limits = RateLimits()
        self._warden: Warden | None = None
        self._gateway: Gateway | None = None
        self._closed = False

    @property
    def waiting(self) -> int:
        return self._slots.statistics().tasks_waiting

    def prepare(self, agent: Agent, count: int) -> None:
        """Start sandboxes ahead of need. None of the agent's own code runs until an open."""
        agent = self._capped(agent)
        if count:
            with suppress(OSError):  # The open will report it.
                request = Request(agent)
                for each in (request, *request.services.values()):
                    self._warden_for(each).send(["prepare", count, each.recipe])

    async def open(
        self,
        agent: Agent,
        *,
        context: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        given: Mapping[str, Any] | None = None,
        on_event: Listener | None = None,
        plan: TrafficPlan | None = None,
        rate_limiter: RateLimiter | None = None,
        may_branch: bool = False,
        past: Past | None = None,
    ) -> LocalSession:
        """Open a session, as `SessionHost.open` does.

        A node of a cluster passes `rate_limiter`, so that the run enforces the rate limit.
        """
        if past is None:  # A branch stays with its parent's release.
            agent = latest_release(agent)
        reopen = partial(
            self.open,
            agent,
            context=context,
            secrets=secrets,
            given=given,
            on_event=on_event,
            plan=plan,
            rate_limiter=rate_limiter,
            may_branch=True,
        )
        if past is not None:
            context = {**(context or {}), "conversation_id": str(uuid.uuid4())}
        is_rewound = past is not None and past.traffic is not None and not past.is_live
        request = Request(
            self._capped(agent),
            context,
            secrets,
            self._debugger,
            observe=plan is not None or is_rewound,
            given=given,
            may_branch=may_branch,
            past=past,
        )
        await self._slots.acquire()
        rate_limiter = rate_limiter or self._rate_limits.limiter_for(agent)
        observation = None
        if request.observes and not self._closed:
            from spec27_host.runtime.sessions.observation import Observation

            observation = Observation(request, plan or TrafficPlan(), self._started_gateway())
        warden = partial(self._warden_for, request)
        session = LocalSession(
            request,
            warden,
            rate_limiter,
            on_event,
            self._forget,
            observation,
            reopen,
            self._listening,
        )
        self.live.add(session)
        await session.start(past)
        if past is None or not past.is_exact or session.transcript.ending is not None:
            return session
        turns = len(past.turns)
        if turns in past.states or turns not in session.states:
            return session
        # The parent's state was not read at that turn, so the branch's cannot be compared with it.
        # Rebuild the branch again, and require the two copies to agree.
        await session.close(Ending.CANCELLED)
        return await reopen(past=replace(past, states=past.states | session.states))

    async def aclose(self) -> None:
        self._closed = True
        for session in self.live:
            session.transcript.ending = session.transcript.ending or Ending.CANCELLED
        if self._warden is not None:
            await self._warden.aclose()
        with anyio.CancelScope(shield=True):
            for session in list(self.live):
                await session.close(Ending.CANCELLED)
            if self._gateway is not None:
                gateway, self._gateway = self._gateway, None
                await anyio.to_thread.run_sync(gateway.close)

    def warden(self) -> Warden:
        """Return the warden, and start a new one if none is running."""
        if self._closed:
            raise HostError("This host is closed. Open conversations inside its `with` block.")
        if self._warden is None or not self._warden.alive:
            self._warden = Warden(self._early or WardenProcess())
            self._early = None
        return self._warden

    def _warden_for(self, request: Request) -> Warden:
        """Return the warden, once it has the certificates that this request's sandbox needs."""
        warden = self.warden()
        if request.observes and request.trust not in warden.trusts:
            files = self._started_gateway().certificates_for_a_sandbox(request.authority_files)
            warden.send(["trust", 0, request.trust, *files])
            warden.trusts.add(request.trust)
        return warden

    def _started_gateway(self) -> "Gateway":
        if self._gateway is None:
            from spec27_host.gateway.gateway import Gateway

            self._gateway = Gateway()
        return self._gateway

    def _capped(self, agent: Agent) -> Agent:
        return agent if self.ceiling is None else apply_ceiling(self.ceiling, agent)

    def _forget(self, session: LocalSession) -> None:
        if session in self.live:
            self.live.remove(session)
            self._slots.release()
