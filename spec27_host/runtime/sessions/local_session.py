"""A session on this machine, which lets one task at a time use its agent, and ends it once."""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import anyio
from msgspec import json
from msgspec.structs import replace

from spec27_host.records.clipping import clip, valid_text
from spec27_host.records.entries import Answered, Ended, Said, StateRead
from spec27_host.records.errors import ConfigError, ConversationEnded, Spec27Error
from spec27_host.records.past import BACKTRACKED
from spec27_host.records.state import WorldRecord
from spec27_host.records.traffic import KeptExchanges
from spec27_host.records.transcript import Ending, Failure, Turn
from spec27_host.runtime.sessions import diagnosis, late_work
from spec27_host.runtime.sessions.calling import AgentCaller
from spec27_host.runtime.sessions.diagnosis import Breakdown
from spec27_host.runtime.sessions.exchange import size_of
from spec27_host.runtime.sessions.tracing import ConversationTrace

T = TypeVar("T")
_CANCELLED = Ended(Ending.CANCELLED)


class LocalSession:
    """The `Session` for a conversation whose sandbox is on this machine.

    Any task may send to it or close it, and its turns run one at a time. It has no sandbox until
    `start` is called.
    """

    node: str | None = None

    def __init__(self, caller: AgentCaller, on_end: Callable[["LocalSession"], None]) -> None:
        request = caller.request
        self.id = request.id
        self.request = request
        self.log = request.log
        self.transcript = request.log.transcript
        self.observation = caller.observation
        self._on_end = on_end
        self._lock = anyio.Lock(fast_acquire=True)
        self._caller = caller
        self._transcript_bytes = 0
        self._is_busy = False
        self._trace = ConversationTrace(request)

    async def start(self) -> None:
        """Load the agent, and replay the past of a branch. If that fails, the session ends."""
        load = self._caller.load
        if (past := self.request.opening.past) is not None:
            from spec27_host.runtime.branches.rebuilding import Rebuilder

            load = Rebuilder(past, self._caller).run
        if breakdown := await self._use_agent(load()):
            await self._end(Ended(*breakdown))
            if breakdown.reason == "refused":
                raise ConfigError(breakdown.failure.message)
        self._transcript_bytes = sum(map(_size_of_turn, self.transcript.turns))

    async def send(self, text: str) -> Turn:
        """Play a turn with no limit on the conversation's time, and return it masked."""
        if not isinstance(text, str):
            raise ConfigError(f"A message must be a string, not {type(text).__name__}.")
        return await self.play(Turn(index=0, user=valid_text(text), reply=None), math.inf)

    async def play(self, said: Turn, seconds_left: float) -> Turn:
        async with self._lock:
            self.log.require_live()
            self.request.ends_at = time.monotonic() + seconds_left
            said = replace(said, index=len(self.log.turns))
            span = self._trace.begin_turn(said.index)
            try:
                if breakdown := await self._use_agent(self._turn(said)):
                    raise await self._broken_by(breakdown)
                while self.log.events:
                    await self._caller.deliver_event()
                return self.transcript.turns[-1]
            finally:
                span.end(self.transcript.error and self.transcript.ending)

    async def _turn(self, said: Turn) -> Breakdown | None:
        """Have the agent answer, and log the turn however that ends."""
        agent, caller, breakdown, reply = self.request.agent, self._caller, None, None
        if size_of(said.user) > self.request.limit:
            breakdown = diagnosis.too_large(agent, "The message")
            said = replace(said, user=clip(self.log.mask(said.user), 500))
        caller.begin_turn(said.index)
        self.log.append(Said(said))
        try:
            if breakdown := breakdown or await caller.call_with_restarts(said.user):
                return breakdown
            size = self._transcript_bytes + len(said.user) + size_of(caller.exchange.reply)
            if size > agent.max_transcript * 2**20:
                return diagnosis.transcript_too_large(agent)
            reply = caller.exchange.reply
            return None
        finally:
            self.log.append(Answered(caller.take_turn(said, reply)))
            self._transcript_bytes += _size_of_turn(self.transcript.turns[-1])

    async def read_world(self) -> WorldRecord | None:
        """Return the masked state of the fixture and services. See `Conversation.state`."""
        async with self._lock:
            if self.transcript.ending is not None or self._caller.world is None:
                return self.transcript.world
            found = await self._use_agent(self._caller.read_world())
            if isinstance(found, Breakdown):
                raise await self._broken_by(found)
            return found.shown if found else None

    def kept_exchanges(self) -> KeptExchanges | None:
        return self.observation.kept() if self.observation else None

    def packed_traffic(self) -> bytes | None:
        return self.observation.packed() if self.observation else None

    async def close(
        self, ending: Ending, reason: str | None = None, failure: Failure | None = None
    ) -> None:
        if self.transcript.ending is not None or self._is_busy:  # Another task may be in a turn.
            await self._end(_CANCELLED)
        elif breakdown := self._caller.guest.find_breakdown():
            await self._end(Ended(*breakdown))
        else:
            await self._end(Ended(ending, reason, failure), gently=ending is not Ending.CANCELLED)

    async def _use_agent(self, work: Awaitable[T]) -> T:
        """Await work that needs the agent. If the work is interrupted, the session ends."""
        self._is_busy = True
        try:
            return await work
        except BaseException:
            await self._end(_CANCELLED)
            raise
        finally:
            self._is_busy = False

    async def _broken_by(self, breakdown: Breakdown) -> Spec27Error:
        """End the session, and return the error for the true cause, which may be a service."""
        await self._end(Ended(*breakdown))
        return diagnosis.error_of(self.transcript) or breakdown.as_error(self.transcript)

    async def _end(self, ended: Ended, *, gently: bool = False) -> None:
        """End the session and clean up. With `gently`, the agent's exit handlers get to run."""
        caller, is_first = self._caller, self.log.end(ended)
        caller.is_reading_last_state = False
        caller.wakeup.notify()
        if gently:  # What the agent requests as it exits belongs to no turn.
            caller.begin_turn(len(self.log.turns))
        correction = None
        try:
            if gently and is_first and self.request.awaits_late_work and self.log.turns:
                correction, caller.is_reading_last_state = _CANCELLED, True
                with suppress(ConversationEnded):
                    await late_work.wait_for(caller)
                    correction = None
            if correction is not None:
                return
            if is_first and caller.world is not None and self.transcript.played_out:
                correction = _CANCELLED  # Unless the state is read to the end.
                with suppress(ConversationEnded):  # Another task has closed the session meanwhile.
                    correction = await self._read_last_state(ended.ending, gently)
            elif gently:
                await caller.guest.finish()
        finally:
            caller.is_reading_last_state = False
            try:
                await caller.kill_and_wait()
                correction = correction or self._gateways_correction()
            finally:
                if correction is not None:
                    self.log.append(correction)
                self._on_end(self)
                self._trace.end(self.transcript)
            # If another task is about to log a turn, what remains belongs to that.
            if not self._lock.locked() or self._lock.statistics().owner == anyio.get_current_task():
                self.log.append(caller.take_remains())
                while self.log.events and self.transcript.ending is not Ending.CANCELLED:
                    await self._caller.deliver_event()

    async def _read_last_state(self, ending: Ending, gently: bool) -> Ended | None:
        """Log the world's last state. Returns another ending if a part of the world has failed."""
        assert self._caller.world is not None
        self._caller.is_reading_last_state = True
        real = self.observation.real_requests if self.observation else list
        found = await self._caller.world.end(self._caller.guest, ending, real, gently=gently)
        if isinstance(found, StateRead):
            self.log.append(replace(found, is_last=True))
        return Ended(*found) if isinstance(found, Breakdown) else None

    def _gateways_correction(self) -> Ended | None:
        """Return another ending for an ordinary one: a late replay miss, or a test that missed."""
        transcript = self.transcript
        if self.observation is None or transcript.broken or not transcript.played_out:
            return None
        found = self.observation.stopped()
        if transcript.reason != BACKTRACKED:  # A fault may be meant for a turn of the branch.
            found = found or self.observation.untested()
        return found and Ended(*found)


def _size_of_turn(turn: Turn) -> int:
    texts = len(turn.user) + size_of(turn.reply or "") + len(turn.logs)
    if not (turn.steps or turn.task or turn.attempts):
        return texts
    return texts + len(json.encode([turn.steps, turn.task, turn.attempts]))
