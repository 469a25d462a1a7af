"""Records of a conversation's HTTP traffic: services, injected faults and recorded requests."""

import re
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from spec27_host.records.credentials import Kind
from spec27_host.records.injection import Injection
from spec27_host.records.transcript import Wait

REPLAY_MISS = "replay_miss"
"""The reason of a `host_error` in which the agent made a request that its recording lacks."""
FAULT_NOT_FIRED = "fault_not_fired"
"""The reason of a `host_error` after which even a failed check says nothing about the agent."""
LIVE_HOST_DOWN = "LiveHostDown"
"""The type of a turn's `outage`, if one of the agent's `live_hosts` did not answer."""
MODEL_OUTAGE = "model_outage"
"""The reason of a `host_error` in which the agent went on without an answer from its model."""
REFUSALS = (401, 402, 403, 408, 429)  # A wrong key, no credit, or too many requests.
MODEL_IS_DOWN = "ModelOutage"
KEY_NOT_SENT = "KeyNotSent"
"""The type of a turn's `outage`, if the agent itself left its key out of a call to a model."""
NO_MODEL_ANSWERED = "NoModelAnswered"
"""The type of a turn's `outage`, if the server that failed is not known to be a model."""
NOT_UNDERSTOOD = "ModelNotUnderstood"
"""The type of a turn's `outage`, if a model's response is not in the form of its API."""
NOT_ASKED = "ModelNotAsked"
"""The type of a turn's `outage`, if the agent made no call where its recording has one."""
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
"""The HTTP methods that are meant to change nothing."""


class Origin(NamedTuple):
    """The address of a service, as the agent knows it."""

    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> str:
        """The host, with the port unless that is the scheme's default."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        is_usual = self.port == (443 if self.scheme == "https" else 80)
        return host if is_usual else f"{host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}"


class CannedReply(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A fixed answer of a service that has no code."""

    method: str | None = None
    path: str = "*"
    """The path to answer, with or without its query. `*` matches anything."""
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
    """The pattern of the URLs. `*` matches anything."""
    method: str | None = None
    status: int | None = None
    delay: float = 0
    """The seconds for which to hold the request."""
    drop: bool = False
    times: int | None = None
    """How many requests of each conversation are affected. None means every request."""


class Recorded(msgspec.Struct, kw_only=True):
    """One request with its answer. Bodies are decompressed, and header names are in lower case."""

    role: Literal["agent", "model"] = "agent"
    """Who made the request. `model` means the simulator or the judge."""
    turn: int = 0
    method: str
    """The HTTP method. LOOKUP or CONNECT is a failed attempt, and TUNNEL is non-HTTP traffic."""
    url: str
    request_headers: list[tuple[str, str]] = []
    request: bytes = b""
    status: int | None = None
    response_headers: list[tuple[str, str]] = []
    response: bytes = b""
    outcome: Literal["complete", "closed", "reset", "unfinished", "too large"] = "complete"
    """How the exchange ended.

    `closed` and `reset`: the server ended the connection early. `unfinished`: the client left. `too
    large`: the exchange was too large to keep.
    """
    waits: list[tuple[int, int]] = []
    """For a stream that answers later requests: (line number, requests that precede it)."""
    order: tuple[int, int] | None = None
    """When the exchange began and ended, counted among the beginnings and ends of others."""
    place: tuple[int, int] | None = None
    """The same among the exchanges with its server in its turn, if one of them is a write."""
    seconds: tuple[float, float] = (0, 0)
    """How long the server took to begin its answer, and to end it."""
    is_loose: bool = False
    """Whether a request matches this one whatever its credentials are."""
    is_fault: bool = False
    """Whether an injected fault, or the gateway's refusal, gave this answer.

    A restart needs such answers, and a recording leaves them out.
    """


class StandIn(msgspec.Struct, frozen=True, omit_defaults=True):
    """A made-up value that takes the place of one credential in a recording."""

    text: str
    kind: Kind
    secret: str = ""
    """The variable that had the credential, if it is one of the agent's `secrets`."""
    is_issued: bool = False
    """Whether a server handed the credential out."""
    check: str = ""
    """A few digits of a hash, for a credential that must be the same in every run."""
    value: str = ""
    """The real value, if it is known. It is never stored."""


A_TEST = "test"
"""In the place of a check's id, for a conversation that a pytest test has checked itself."""


class Checked(msgspec.Struct):
    """What the checks found in a live conversation in which they could read a credential."""

    evidence: str
    """A hash of all that they could read, with stand-ins in place of the credentials."""
    passed: dict[str, bool] = {}
    """The outcome of each check, by its id."""
    code: str = ""
    """A hash of the user's messages and the agent's source, if it was handed a credential."""


class CodeHashes(msgspec.Struct, omit_defaults=True):
    """Hashes of the agent's code that limits its waits, and of the code that may sign a request."""

    timeouts: str = ""
    libraries: str = ""
    """Of the libraries' versions, since a library has timeouts of its own."""
    signing: str = ""


class Played(msgspec.Struct, kw_only=True):
    """What a session that has ended gives its conversation's recording."""

    made: list[Recorded]
    unused: list[Recorded]
    """The recorded exchanges that it did not make."""
    stand_ins: list[StandIn]
    moments: list[float]
    """The times that it was given, apart from those of a branch's earlier turns."""
    zone: str | None
    waits: list[Wait]
    checked: Checked | None
    """With no outcomes yet. None if no credential can have had an effect on the checks."""


class KeptExchanges(msgspec.Struct):
    """What the gateway has kept of an observed conversation, for a branch to replay."""

    traffic: list[Recorded]
    service_requests: list[Recorded]
    """The requests to services, without responses, against which a branch is compared."""


class TrafficPlan(msgspec.Struct, kw_only=True):
    """What a run asks of the gateway for one conversation."""

    faults: list[Fault] = []
    injection: Injection | None = None
    replay: list[Recorded] | None = None
    """The recorded exchanges to answer from. None if nothing is replayed."""
    records: bool = False
    """Whether to keep the traffic."""
    may_go_live: bool = False
    """With `replay`, whether unrecorded requests are made live."""
    least_timeout: float | None = None
    """Set if the agent may now give up sooner, though not before this many seconds.

    An answer that took longer must then take as long again.
    """
    has_new_signing: bool = False
    """Whether the agent may sign its requests otherwise than when they were recorded."""
    turns_with_a_model: list[int] = []
    """The turns in which a model answered the agent when the conversation was last recorded."""
    stand_ins: list[StandIn] = []
    checked: Checked | None = None
    seed: str | None = None
    moments: list[float] = []
    """The recorded times to give the agent: the next for its load, and for each turn."""
    waits: list[Wait] = []
    zone: str | None = None
    """The time zone in which the recording was made."""

    @property
    def is_offline(self) -> bool:
        return self.replay is not None and not self.may_go_live
