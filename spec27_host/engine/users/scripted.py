"""A user who says what the spec has written."""

from spec27_host.engine.users.context import UserContext
from spec27_host.engine.users.user import Message, Stop
from spec27_host.records.cases import Phase
from spec27_host.records.transcript import Transcript


class ScriptedUser:
    """Sends the messages of a scripted phase, in order."""

    def __init__(self, phase: Phase, context: UserContext) -> None:
        self._messages = (
            Message(say.text, phase.id, phase.actor, None, number if say.expect else None)
            for number, say in enumerate(phase.turns)
        )

    async def next_message(self, transcript: Transcript, turns_left: float) -> Message | Stop:
        return next(self._messages, Stop())
