"""The one conversation loop: a user and an agent take turns until one of them ends it."""

import math
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from spec27._msgpack import utf8
from spec27_host.engine import limits
from spec27_host.engine.observer import Observer
from spec27_host.records.cases import Limits
from spec27_host.records.errors import AgentError, HostError
from spec27_host.records.transcript import Ending, Failure, Transcript, Turn, Usage
from spec27_host.runtime.session import Session
from spec27_host.users.user import OUT_OF_TURNS, Message, Stop, User


@dataclass
class Dialogue:
    """After `run`, even a cancelled one, `transcript` has all that was said."""

    session: Session
    user: User
    max_turns: int | None = None
    limits: Limits = field(default_factory=Limits)
    simulator_usage: Usage = field(default_factory=Usage)
    """Counts against the limits."""
    misses: Callable[[Transcript, int], Awaitable[bool]] | None = None
    """Whether the last reply fails the expectations with this number."""
    observers: Sequence[Observer] = ()
    turns: list[Turn] = field(default_factory=list)
    """In a branch, this starts with the turns that it shares."""

    def __post_init__(self) -> None:
        self.back_to: int | None = None
        """If the user has gone back, the number of turns that it keeps."""
        self._shared = len(self.turns)
        self._ends_at = time.monotonic() + (self.limits.seconds or math.inf)

    @property
    def transcript(self) -> Transcript:
        """The session's, with who spoke in each turn and whether the reply was as expected."""
        return replace(self.session.transcript, turns=self.turns.copy(), shared_turns=self._shared)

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
        if self.session.transcript.reason != stop.reason:  # It broke, or its world did, meanwhile.
            self.back_to = None

    async def _take_turn(self) -> Stop | None:
        turns_left, asked_at = (self.max_turns or math.inf) - len(self.turns), time.monotonic()
        said = await self.user.next_message(self.transcript, turns_left)
        if isinstance(said, Stop):
            return said
        if not turns_left:
            return OUT_OF_TURNS
        if said.actor == "human":
            self._ends_at += time.monotonic() - asked_at  # The wait is not the agent's.
        if stop := limits.exceeded(self.limits, self.turns, self.simulator_usage, coming=1):
            return stop
        await self._send(said)
        return limits.exceeded(self.limits, self.turns, self.simulator_usage, coming=0)

    async def _send(self, message: Message) -> None:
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
            answer = await self.session.send(message.text, self._ends_at - time.monotonic())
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
