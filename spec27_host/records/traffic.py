"""What a conversation's HTTP is to meet, and what it met: faults, and recorded exchanges."""

from typing import Literal

import msgspec

REPLAY_MISS = "replay_miss"
FAULT_NOT_FIRED = "fault_not_fired"
"""Reasons for a host's error after which even a failed check says nothing about the agent."""


class Fault(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Makes the requests to some URLs fail, stall or lose their connection."""

    url: str
    """`*` matches anything."""
    method: str | None = None
    status: int | None = None
    delay: float = 0
    drop: bool = False
    times: int | None = None
    """In each conversation. None for every request."""


class Recorded(msgspec.Struct, kw_only=True):
    """One request with its answer. Bodies are decompressed, and header names are in lower case."""

    role: Literal["agent", "model"] = "agent"
    """`model` is the simulator's or the judge's."""
    turn: int = 0
    method: str
    """Or LOOKUP or CONNECT for an attempt that failed, or TUNNEL for traffic that was not HTTP."""
    url: str
    request_headers: list[tuple[str, str]] = []
    request: bytes = b""
    status: int | None = None
    response_headers: list[tuple[str, str]] = []
    response: bytes = b""
    outcome: Literal["complete", "closed", "reset", "unfinished", "too large"] = "complete"
    """The server closed or reset the connection early, or the client left, or it was not kept."""
    waits: list[tuple[int, int]] = []
    """For a stream that answers later requests: a line's number, and how many came before it."""
    is_fault: bool = False
    """Whether a fault gave this answer. A restart needs those, and a recording leaves them out."""


class TrafficPlan(msgspec.Struct, kw_only=True):
    """What a run asks of the gateway for one conversation."""

    faults: list[Fault] = []
    replay: list[Recorded] | None = None
    """None unless answers are to come from a recording."""
    records: bool = False
    """Whether to keep the traffic. With `replay`, what is missing is then played live."""

    @property
    def is_offline(self) -> bool:
        return self.replay is not None and not self.records
