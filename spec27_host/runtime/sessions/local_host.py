"""Open sessions whose sandboxes are on this machine."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio
import msgspec

from spec27_host.records.entries import Ended
from spec27_host.records.errors import CannotBranch, HostError
from spec27_host.records.past import Mode
from spec27_host.records.transcript import Ending
from spec27_host.runtime.agent import Agent, latest_release
from spec27_host.runtime.ceiling import Ceiling, apply_ceiling
from spec27_host.runtime.opening import Opening
from spec27_host.runtime.sessions import diagnosis
from spec27_host.runtime.sessions.calling import AgentCaller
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
        if self.ceiling is not None:
            apply_ceiling(self.ceiling, agent)
        if count:
            with suppress(OSError):  # The open will report it.
                request = Request(Opening(agent), self.ceiling)
                for each in (request, *request.services.values()):
                    self._warden_for(each).send(["prepare", count, each.recipe])
                self.warden().send_the_rest()

    async def open(self, opening: Opening, rate_limiter: RateLimiter | None = None) -> LocalSession:
        """Open a session, as `SessionHost.open` does.

        A node of a cluster passes `rate_limiter`, so that the run enforces the rate limit.
        """
        if (past := opening.past) is None:  # A branch stays with its parent's release.
            opening = replace(opening, agent=latest_release(opening.agent))
        request = Request(opening, self.ceiling, self._debugger)
        await self._slots.acquire()
        observation = None
        if request.observes and not self._closed:
            from spec27_host.runtime.sessions.observation import Observation

            observation = Observation(request, self._started_gateway())
        warden = partial(self._warden_for, request)
        limiter = rate_limiter or self._rate_limits.limiter_for(opening.agent)
        caller = AgentCaller(request, warden, limiter, observation, self._listening)
        session = LocalSession(caller, self._forget)
        self.live.add(session)
        await session.start()
        if past is None or past.mode is not Mode.EXACT or session.transcript.ending is not None:
            return session
        if session.log.states.keys() <= past.states.keys():
            return session
        # The parent's state was not read at that turn, so the branch's cannot be compared with it.
        # Rebuild the branch again, and require the two copies to agree.
        await session.close(Ending.CANCELLED)
        past = msgspec.structs.replace(past, states=past.states | session.log.states)
        return await self.open(replace(opening, past=past), rate_limiter)

    async def open_loaded(self, opening: Opening) -> LocalSession:
        """Open a session, and raise the error if that fails."""
        session = await self.open(opening)
        if error := diagnosis.error_of(session.transcript):
            raise error
        return session

    async def branch(
        self, parent: LocalSession, turns: int | None, *, live: bool, **changes: Any
    ) -> LocalSession:
        """Open a branch of a session, with `changes` to its opening. See `Conversation.branch`."""
        from spec27_host.runtime.branches import pasts

        if not live and parent.observation and (url := await parent.observation.unanswered()):
            raise CannotBranch(
                f"The agent's request to {url} has no answer yet, so a branch cannot replay it. "
                "Try again once the request has been answered."
            )
        await parent.read_world()  # This logs the state, to be compared with the branch's.
        past = pasts.to_keep(
            pasts.of_session(parent), turns, live=live, how_to_ask="pass live=True"
        )
        return await self.open_loaded(replace(parent.request.opening.branch(past), **changes))

    async def aclose(self) -> None:
        self._closed = True
        for session in self.live:
            session.log.end(Ended(Ending.CANCELLED))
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

    def _forget(self, session: LocalSession) -> None:
        if session in self.live:
            self.live.remove(session)
            self._slots.release()
            if session.observation is not None:
                session.observation.hand_over_to_the_recording()
