"""The User protocol."""

from typing import NamedTuple, Protocol

from spec27_host.records.transcript import Ending, Failure, Transcript


class Message(NamedTuple):
    """What the user says next, and who said it."""

    text: str
    phase: str | None = None
    actor: str | None = None
    simulator: str | None = None
    """The model's name, if the actor is a model."""
    expectation_number: int | None = None
    """The message's index in its scripted phase. It is None unless the reply has expectations."""


class Stop(NamedTuple):
    """The user has no more to say. This is how the conversation ends."""

    ending: Ending = Ending.FINISHED
    reason: str | None = "script_ended"
    failure: Failure | None = None
    back_to: int | None = None
    """If the user backtracks, the number of turns that the new branch keeps."""


OUT_OF_TURNS = Stop(Ending.MAX_TURNS, None)


class User(Protocol):
    """Plays the user's side of one conversation."""

    async def next_message(self, transcript: Transcript, turns_left: float) -> Message | Stop:
        """Return the user's next message, or a Stop to end the conversation.

        If `turns_left` is 0, no message will be sent, so a user need not make a costly one.
        """
