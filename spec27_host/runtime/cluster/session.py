"""A session whose sandbox is on a node."""

import time
from contextlib import suppress

import anyio
import msgspec

from spec27_host.records import errors
from spec27_host.records.entries import Ended
from spec27_host.records.past import BACKTRACKED
from spec27_host.records.traffic import KeptExchanges
from spec27_host.records.transcript import NODE_LOST, Ending, Failure, Turn
from spec27_host.runtime.agent import world_of
from spec27_host.runtime.cluster.bundle import AgentBundle
from spec27_host.runtime.cluster.node import Report
from spec27_host.runtime.cluster.node_handle import NodeHandle, NodeLost
from spec27_host.runtime.sessions.rate_limiter import RateLimiter
from spec27_host.runtime.sessions.request import Request
from spec27_host.runtime.sessions.tracing import ConversationTrace

_CLOSE_TIMEOUT_SECONDS = 60.0  # Ray takes about half of this to give up on a silent node.
_SHUTDOWN_SECONDS = 2.0  # How long a machine that is shutting down may still answer.
_CANCELLED = Ended(Ending.CANCELLED)
_KILLED = ("SIGKILL", "SIGTERM", "warden_died", "lost")


class RemoteSession:
    """Passes each call to the node's own session, and keeps a copy of its log."""

    def __init__(
        self, request: Request, handle: NodeHandle, rate_limiter: RateLimiter | None
    ) -> None:
        self.request = request
        self.log = request.log
        self.node: str | None = handle.name
        self._last_report = Report()
        self._handle = handle
        self._rate_limiter = rate_limiter
        self._trace = ConversationTrace(request)
        self._is_open = True
        handle.load += 1

    def kept_exchanges(self) -> KeptExchanges | None:
        return self._last_report.kept

    def packed_traffic(self) -> bytes | None:
        return self._last_report.packed_traffic

    async def start(self, agent_number: int, bundle: AgentBundle) -> None:
        """Open the session on the node, sending the agent's files first if the node lacks them."""
        request, past = self.request, msgspec.json.encode(self.request.opening.past)
        # A branch's context has its parent's id by now, and the node must know it by its own.
        context = request.context | {"conversation_id": request.id}
        try:
            await self._handle.install(agent_number, bundle)
            arguments = (agent_number, context, request.given, request.plan, past)
            await self._apply(await self._handle.ask("open", *arguments))
        except BaseException:
            self._end(_CANCELLED)
            raise
        if self.log.transcript.ending is not None:
            self._end(_CANCELLED)

    async def play(self, said: Turn, seconds_left: float) -> Turn:
        session_id, transcript = self.request.id, self.log.transcript
        span = self._trace.begin_turn(said.index)
        try:
            report = await self._handle.ask("play", session_id, said, seconds_left)
            while report.waits_for_rate_limit and self._rate_limiter is not None:
                await anyio.sleep(max(0, await self._rate_limiter() - time.monotonic()))
                report = await self._handle.ask("proceed", session_id)
            await self._apply(report)
        except NodeLost:
            raise self._end_as_lost() from None
        finally:
            span.end(transcript.error and transcript.ending)
        return transcript.turns[-1]

    async def close(
        self, ending: Ending, reason: str | None = None, failure: Failure | None = None
    ) -> None:
        ended = Ended(ending, reason, failure)
        if self.log.transcript.ending is not None:
            self._end(ended)
        elif ending is Ending.CANCELLED or not (
            world_of(self.request.agent) or reason == BACKTRACKED
        ):
            # Every turn has been reported, so losing the node at this point loses nothing.
            with anyio.move_on_after(_CLOSE_TIMEOUT_SECONDS, shield=True):
                await self._close_on_the_node(ended)
            self._end(ended)
        else:
            # The node must still read the world's state or send the `Past`. It enforces the
            # deadlines itself, so there is no timeout here.
            try:
                await self._close_on_the_node(ended)
                self._end_as_lost()  # This has no effect if the node has reported an ending.
            finally:
                self._end(_CANCELLED)

    async def _close_on_the_node(self, ended: Ended) -> None:
        with suppress(NodeLost, errors.HostError):
            await self._apply(await self._handle.ask("close", self.request.id, ended))

    def _end_as_lost(self) -> errors.HostError:
        """End the conversation because its node was lost, and return the error to raise."""
        message = f"The node {self.node} was lost."
        self._end(Ended(Ending.HOST_ERROR, NODE_LOST, Failure("HostError", message)))
        return errors.HostError(message)

    def _end(self, ended: Ended) -> None:
        """Give the transcript this ending unless it has one, and free the session's place."""
        self.log.end(ended)
        if self._is_open:
            self._is_open = False
            self._handle.load -= 1
            self._trace.end(self.log.transcript)

    async def _apply(self, report: Report) -> None:
        """Add a report's entries to the log, and raise the node's error if it had one."""
        if any(isinstance(each, Ended) and each.reason in _KILLED for each in report.entries):
            # A machine that is shutting down may kill a sandbox first. The agent must not be
            # blamed for that, so wait and see whether the node still answers.
            await anyio.sleep(_SHUTDOWN_SECONDS)
            await self._handle.call("version")
        self.log.extend(*report.entries)
        self._last_report, opening = report, self.request.opening
        if opening.recording is not None and report.played is not None:
            opening.recording.add(report.played, continues=opening.is_exact_branch)
        if report.error is not None:
            kind, message = report.error
            raise getattr(errors, kind)(message)
