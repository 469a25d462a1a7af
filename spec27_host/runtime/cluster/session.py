"""A session whose sandbox is on a node."""

import math
import time
from contextlib import suppress

import anyio
import msgspec
from msgspec.structs import replace

from spec27._msgpack import utf8
from spec27_host.records import errors
from spec27_host.records.past import BACKTRACKED, Past
from spec27_host.records.state import WorldRecord
from spec27_host.records.traffic import Recorded, TrafficPlan
from spec27_host.records.transcript import NODE_LOST, Ending, Failure, Transcript, Turn
from spec27_host.runtime.agent import world_of
from spec27_host.runtime.cluster.bundle import AgentBundle
from spec27_host.runtime.cluster.node import Report
from spec27_host.runtime.cluster.node_handle import NodeHandle, NodeLost
from spec27_host.runtime.sessions.rate_limiter import RateLimiter
from spec27_host.runtime.sessions.request import Request
from spec27_host.runtime.sessions.tracing import ConversationTrace

_CLOSE_TIMEOUT_SECONDS = 60.0  # Ray takes about half of this to give up on a silent node.
_SHUTDOWN_SECONDS = 2.0  # How long a machine that is shutting down may still answer.


class RemoteSession:
    """Passes each call to the node's own session, and keeps a copy of its transcript."""

    def __init__(
        self, request: Request, handle: NodeHandle, rate_limiter: RateLimiter | None
    ) -> None:
        self.transcript = Transcript(id=request.id)
        self.unmasked_turns: list[Turn] = []
        self.unmasked_world: WorldRecord | None = None
        self.node: str | None = handle.name
        self.read_context = False
        self.recorded: list[Recorded] = []
        self.unused: list[Recorded] = []
        self.past: Past | None = None
        self.packed_traffic: bytes | None = None
        self._request = request
        self._handle = handle
        self._rate_limiter = rate_limiter
        self._trace = ConversationTrace(request)
        self._is_open = True
        handle.load += 1

    def mask(self, text: str) -> str:
        return self._request.mask(text)

    async def start(
        self, agent_number: int, bundle: AgentBundle, plan: TrafficPlan | None, past: Past | None
    ) -> None:
        """Open the session on the node, sending the agent's files first if the node lacks them."""
        try:
            await self._handle.install(agent_number, bundle)
            request = self._request
            report = await self._handle.ask(
                "open",
                agent_number,
                request.context,
                request.given,
                plan,
                msgspec.json.encode(past),
                request.may_branch,
            )
            await self._apply(report)
        except BaseException:
            self._end(Ending.CANCELLED)
            raise
        if self.transcript.ending is not None:
            self._end(self.transcript.ending)

    async def send(self, text: str, seconds_left: float = math.inf) -> Turn:
        session_id = self.transcript.id
        span = self._trace.begin_turn(len(self.transcript.turns))
        try:
            report = await self._handle.ask("send", session_id, utf8(text).decode(), seconds_left)
            while report.waits_for_rate_limit and self._rate_limiter is not None:
                await anyio.sleep(max(0, await self._rate_limiter() - time.monotonic()))
                report = await self._handle.ask("proceed", session_id)
            await self._apply(report)
        except NodeLost:
            raise self._end_as_lost() from None
        finally:
            span.end(self.transcript.error and self.transcript.ending)
        return self.transcript.turns[-1]

    async def close(
        self, ending: Ending, reason: str | None = None, failure: Failure | None = None
    ) -> None:
        if self.transcript.ending is not None:
            self._end(ending, reason, failure)
        elif ending is Ending.CANCELLED or not (
            world_of(self._request.agent) or reason == BACKTRACKED
        ):
            # Every turn has been reported, so losing the node at this point loses nothing.
            with anyio.move_on_after(_CLOSE_TIMEOUT_SECONDS, shield=True):
                await self._close_on_the_node(ending, reason, failure)
            self._end(ending, reason, failure)
        else:
            # The node must still read the world's state or send the `Past`. It enforces the
            # deadlines itself, so there is no timeout here.
            try:
                await self._close_on_the_node(ending, reason, failure)
                self._end_as_lost()  # This has no effect if the node has reported an ending.
            finally:
                self._end(Ending.CANCELLED)

    async def _close_on_the_node(
        self, ending: Ending, reason: str | None, failure: Failure | None
    ) -> None:
        with suppress(NodeLost, errors.HostError):
            session_id = self.transcript.id
            await self._apply(await self._handle.ask("close", session_id, ending, reason, failure))

    def _end_as_lost(self) -> errors.HostError:
        """End the conversation because its node was lost, and return the error to raise."""
        message = f"The node {self.node} was lost."
        self._end(Ending.HOST_ERROR, NODE_LOST, Failure("HostError", message))
        return errors.HostError(message)

    def _end(
        self, ending: Ending, reason: str | None = None, failure: Failure | None = None
    ) -> None:
        """Give the transcript this ending unless it has one, and free the session's place."""
        if self.transcript.ending is None:
            self.transcript = replace(self.transcript, ending=ending, reason=reason, error=failure)
        if self._is_open:
            self._is_open = False
            self._handle.load -= 1
            self._trace.end(self.transcript)

    async def _apply(self, report: Report) -> None:
        """Update the copy of the transcript from a report, and raise the node's error if any."""
        if (update := report.transcript) is not None:
            if update.reason in ("SIGKILL", "SIGTERM", "warden_died", "lost"):
                # A machine that is shutting down may kill a sandbox first. The agent must not be
                # blamed for that, so wait and see whether the node still answers.
                await anyio.sleep(_SHUTDOWN_SECONDS)
                await self._handle.call("version")
            self.transcript = replace(update, turns=self.transcript.turns + update.turns)
            self.unmasked_turns += report.unmasked_turns or update.turns
            self.unmasked_world = report.unmasked_world
            self.read_context = report.read_context
            self.recorded, self.unused = report.recorded, report.unused
            self.past, self.packed_traffic = report.past, report.packed_traffic
        if report.error is not None:
            kind, message = report.error
            raise getattr(errors, kind)(message)
