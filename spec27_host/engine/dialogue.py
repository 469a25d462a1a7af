"""The one conversation loop: a user and an agent take turns until one of them ends it."""

import math
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from spec27._msgpack import utf8
from spec27_host.engine import limits
from spec27_host.engine.observer import Observer
from spec27_host.engine.users.user import OUT_OF_TURNS, Message, Stop, User
from spec27_host.records.cases import Limits
from spec27_host.records.errors import AgentError, HostError
from spec27_host.records.transcript import Ending, Failure, Transcript, Turn, Usage
from spec27_host.runtime.sessions.session import Session


@dataclass
class Dialogue:
    """Passes messages between a user and an agent's session until the conversation ends.

    After `run`, even if it was cancelled, `transcript` has all that was said.
    """

    session: Session
    user: User
    max_turns: int | None = None
    limits: Limits = field(default_factory=Limits)
    simulator_usage: Usage = field(default_factory=Usage)
    """The simulator's running total, which counts against the limits too."""
    misses: Callable[[Transcript, int], Awaitable[bool]] | None = None
    """Whether the last reply fails an expectation of its phase's message with this index."""
    observers: Sequence[Observer] = ()
    turns: list[Turn] = field(default_factory=list)
    """In a branch, this starts with the turns that the branch shares with its parent."""

    def __post_init__(self) -> None:
        self.back_to: int | None = None
        """If the user has backtracked, the number of turns that the next branch keeps."""
        self._shared_turns = len(self.turns)
        self._deadline = time.monotonic() + (self.limits.seconds or math.inf)

    @property
    def transcript(self) -> Transcript:
        """The session's transcript, with each turn's speaker and whether its reply was expected."""
        return replace(
            self.session.transcript, turns=self.turns.copy(), shared_turns=self._shared_turns
        )

    async def run(self) -> None:
        """Play the conversation, and end the session whatever happens."""
        stop = Stop(Ending.CANCELLED, None)
        try:
            while (ended := await self._take_turn()) is None:
                pass
            stop, self.back_to = ended, ended.back_to
        except (AgentError, HostError) as error:
            # If the session raised this, it has its own ending already, and keeps that.
            stop = Stop(Ending.HOST_ERROR, None, Failure("HostError", str(error)))
        finally:
            await self.session.close(stop.ending, stop.reason, stop.failure)
        if self.session.transcript.reason != stop.reason:
            # The session or its world failed in the meantime, so do not backtrack.
            self.back_to = None

    async def _take_turn(self) -> Stop | None:
        """Play one turn. Return how the conversation ends, or None if it goes on."""
        turns_left, asked_at = (self.max_turns or math.inf) - len(self.turns), time.monotonic()
        said = await self.user.next_message(self.transcript, turns_left)
        if isinstance(said, Stop):
            return said
        if not turns_left:
            return OUT_OF_TURNS
        if said.actor == "human":
            self._deadline += time.monotonic() - asked_at  # A person's time is not the agent's.
        if stop := limits.exceeded(self.limits, self.turns, self.simulator_usage, extra_turns=1):
            return stop
        await self._send(said)
        return limits.exceeded(self.limits, self.turns, self.simulator_usage, extra_turns=0)

    async def _send(self, message: Message) -> None:
        """Send a message to the agent, record the turn, and tell the observers."""
        index, mismatch = len(self.turns), False
        speaker = {
            "phase": message.phase,
            "actor": message.actor,
            "simulator": message.simulator,
            "at": time.time() if message.actor else None,
        }
        shown = self.session.mask(utf8(message.text).decode())
        for observer in self.observers:
            await observer.on_message(Turn(index=index, user=shown, reply=None, **speaker))  # type: ignore[arg-type]
        try:
            answer = await self.session.send(message.text, self._deadline - time.monotonic())
            if self.misses is not None and message.expectation_number is not None:
                turns = [*self.turns, replace(answer, **speaker)]
                so_far = replace(self.session.transcript, turns=turns)
                mismatch = await self.misses(so_far, message.expectation_number)
        finally:
            # A turn that broke, or was cancelled, is in the session's transcript too.
            for turn in self.session.transcript.turns[index:]:
                self.turns.append(replace(turn, mismatch=mismatch, **speaker))
                for observer in self.observers:
                    await observer.on_turn(self.turns[-1])
