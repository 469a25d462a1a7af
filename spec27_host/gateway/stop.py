"""Why the gateway ends a conversation."""

from typing import NamedTuple

from spec27_host.records.past import NOT_REWINDABLE
from spec27_host.records.traffic import REPLAY_MISS

GATEWAY_ERROR = "gateway_error"
UNOBSERVED_CHILD = "unobserved_child"


class Stop(NamedTuple):
    """The reason that the transcript gives, with a message and a hint for the agent's author."""

    reason: str
    message: str
    hint: str | None = None


def cannot_replay(place: object) -> Stop:
    """Return the stop for traffic to `place` in a protocol that has no replay."""
    message = f"The traffic to {place} is not HTTP/1.1, and so cannot be replayed."
    return Stop(
        REPLAY_MISS, message, "List it under `live_hosts`, or for PostgreSQL use `database`."
    )


def would_repeat(place: object, what: str) -> Stop:
    """Return the stop for a branch or a restart that would change a live host a second time."""
    return Stop(
        NOT_REWINDABLE,
        f"The earlier turns would send {what} to the live host {place} again.",
        "To play them again with their side effects, add --live, or pass live=True.",
    )


def unobserved_child(what_it_did: str) -> Stop:
    """Return the stop for a program that fails only because the gateway is in its way."""
    return Stop(
        UNOBSERVED_CHILD,
        f"A program that the agent started without Spec27's variables {what_it_did}, and this "
        "machine cannot observe it. That is no fault of the agent's. Have the agent pass its "
        "environment on to that program.",
    )
