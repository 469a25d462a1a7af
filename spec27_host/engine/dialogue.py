"""The one conversation loop: a user and an agent take turns until one of them ends it."""

import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from spec27_host.engine import limits
from spec27_host.engine.users.user import OUT_OF_TURNS, Message, Stop, User
from spec27_host.records.cases import Limits
from spec27_host.records.clipping import valid_text
from spec27_host.records.entries import Answered, Missed, Said
from spec27_host.records.errors import AgentError, HostError
from spec27_host.records.masked_records import masked_turn
from spec27_host.records.progress import Progress
from spec27_host.records.transcript import Ending, Failure, Turn, Usage
from spec27_host.runtime.sessions.session import Session


@dataclass
class Dialogue:
    """Passes messages between a user and an agent's session until the conversation ends."""

    session: Session
    user: User
    max_turns: int | None = None
    limits: Limits = field(default_factory=Limits)
    simulator_usage: Usage = field(default_factory=Usage)
    """The simulator's running total, which counts against the limits too."""
    misses: Callable[[int], Awaitable[bool]] | None = None
    """Whether the last reply fails an expectation of its phase's message with this index."""
    tell: Callable[[Progress], Awaitable[None]] | None = None

    async def run(self) -> int | None:
        """Play the conversation, and end the session whatever happens.

        If the user has backtracked, this returns the number of turns that the next branch keeps.
        """
        self._deadline = time.monotonic() + (self.limits.seconds or math.inf)
        stop = Stop(Ending.CANCELLED, None)
        try:
            while (ended := await self._take_turn()) is None:
                pass
            stop = ended
        except (AgentError, HostError) as error:
            # If the session raised this, it has its own ending already, and keeps that.
            stop = Stop(Ending.HOST_ERROR, None, Failure("HostError", str(error)))
        finally:
            await self.session.close(stop.ending, stop.reason, stop.failure)
        # The session or its world may have failed in the meantime.
        return stop.back_to if self.session.log.transcript.reason == stop.reason else None

    async def _take_turn(self) -> Stop | None:
        """Play one turn. Return how the conversation ends, or None if it goes on."""
        transcript, asked_at = self.session.log.transcript, time.monotonic()
        turns, used = transcript.turns, self.simulator_usage
        turns_left = (self.max_turns or math.inf) - len(turns)
        said = await self.user.next_message(transcript, turns_left)
        if isinstance(said, Stop):
            return said
        if not turns_left:
            return OUT_OF_TURNS
        if said.actor == "human":
            self._deadline += time.monotonic() - asked_at  # A person's time is not the agent's.
        if stop := limits.exceeded(self.limits, turns, used, extra_turns=1):
            return stop
        await self._send(said)
        return limits.exceeded(self.limits, turns, used, extra_turns=0)

    async def _send(self, message: Message) -> None:
        log, number = self.session.log, message.expectation_number
        said = Turn(
            index=len(log.turns),
            user=valid_text(message.text),
            reply=None,
            phase=message.phase,
            actor=message.actor,
            simulator=message.simulator,
            at=time.time() if message.actor else None,
        )
        if self.tell is not None:
            await self.tell(Said(masked_turn(said, log.mask)))
        try:
            await self.session.play(said, self._deadline - time.monotonic())
            if self.misses is not None and number is not None and await self.misses(number):
                log.append(Missed())
        finally:
            # A turn that broke, or was cancelled, is in the log too.
            if self.tell is not None and len(log.turns) > said.index:
                await self.tell(Answered(log.transcript.turns[-1]))
