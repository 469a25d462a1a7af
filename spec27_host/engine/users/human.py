"""A person who takes one turn."""

import time

from spec27_host.engine.users.context import UserContext
from spec27_host.engine.users.user import OUT_OF_TURNS, Message, Stop
from spec27_host.records.cases import Phase
from spec27_host.records.results import Wait
from spec27_host.records.transcript import Ending, Transcript


class HumanUser:
    """Waits for a person to type the one message of a human phase."""

    def __init__(self, phase: Phase, context: UserContext) -> None:
        self._phase = phase
        self._context = context
        self._has_spoken = False

    async def next_message(self, transcript: Transcript, turns_left: float) -> Message | Stop:
        if self._has_spoken:
            return Stop()
        if not turns_left:
            return OUT_OF_TURNS
        phase, ask = self._phase, self._context.ask_person
        wait = Wait(len(transcript.turns), phase.id, phase.persona, time.time(), phase.timeout)
        self._context.notes.waits.append(wait)
        if ask is None:
            wait.outcome = "skipped"
            return Stop(reason=None)
        if (text := await ask(wait)) is None:
            wait.outcome = "timed_out"
            return Stop(Ending.HUMAN_TIMEOUT, "fail" if phase.fails_on_timeout else "stop")
        wait.outcome, self._has_spoken = "answered", True
        return Message(text, phase.id, phase.actor)
