"""Why the gateway ends a conversation."""

from typing import NamedTuple

from spec27_host.records.traffic import REPLAY_MISS

GATEWAY_ERROR = "gateway_error"


class Stop(NamedTuple):
    """The reason that the transcript gives, with a message and a hint for the agent's author."""

    reason: str
    message: str
    hint: str | None = None


def cannot_replay(place: object) -> Stop:
    """Return the stop for traffic to `place` in a protocol that has no replay."""
    message = f"The traffic to {place} is not HTTP/1.1, and so cannot be replayed."
    return Stop(REPLAY_MISS, message, "Run this case against the real server.")
