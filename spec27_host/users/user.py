"""The User protocol."""

from typing import NamedTuple, Protocol

from spec27_host.records.transcript import Ending, Failure, Transcript


class Message(NamedTuple):
    """What the user says next, and who said it."""

    text: str
    phase: str | None = None
    actor: str | None = None
    simulator: str | None = None
    """The model, if the actor is one."""
    expectation_number: int | None = None
    """If its reply has expectations: which of its phase's scripted messages it is."""


class Stop(NamedTuple):
    """The user has no more to say. This is how the conversation ends."""

    ending: Ending = Ending.FINISHED
    reason: str | None = "script_ended"
    failure: Failure | None = None
    back_to: int | None = None
    """If the user goes on in a branch: how many turns that keeps."""


OUT_OF_TURNS = Stop(Ending.MAX_TURNS, None)


class User(Protocol):
    """Plays the user's side of one conversation."""

    async def next_message(self, transcript: Transcript, turns_left: float) -> Message | Stop:
        """If no turn is left, a message is not sent, so a costly one need not be made."""
