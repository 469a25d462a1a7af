"""What a conversation's HTTP is to meet, and what it met: services, faults and recordings."""

import re
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

REPLAY_MISS = "replay_miss"
FAULT_NOT_FIRED = "fault_not_fired"
"""Reasons for a host's error after which even a failed check says nothing about the agent."""


class Origin(NamedTuple):
    """The address of a service, as the agent knows it."""

    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        is_usual = self.port == (443 if self.scheme == "https" else 80)
        return host if is_usual else f"{host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"


class CannedReply(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A fixed answer of a service that has no code."""

    method: str | None = None
    path: str = "*"
    """With or without its query. `*` matches anything."""
    status: Annotated[int, msgspec.Meta(ge=200, le=599)] = 200
    headers: dict[str, str] = {}
    json: Any = msgspec.UNSET
    text: str | None = None

    def __post_init__(self) -> None:
        if not self.path.startswith(("/", "*")):
            raise ValueError(f"a path starts with / or *, so write /{self.path}")
        if self.json is not msgspec.UNSET and self.text is not None:
            raise ValueError("a reply has json or text, and not both")
        for name, value in self.headers.items():
            if not re.fullmatch(r"[A-Za-z0-9_-]+:([!-~]([ -~]*[!-~])?)?", f"{name}:{value}"):
                raise ValueError(f"the header {name!r} must be one line of ASCII")
            if name.lower() in ("content-length", "transfer-encoding"):
                raise ValueError(f"the gateway sets {name}, so leave it out")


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
