"""What was said in a conversation, and how it ended. Plain data, with secrets masked."""

from enum import StrEnum, auto
from typing import Any

import msgspec


class Ending(StrEnum):
    FINISHED = auto()
    MAX_TURNS = auto()
    HUMAN_TIMEOUT = auto()

    LOAD_ERROR = auto()
    AGENT_ERROR = auto()
    TIMEOUT = auto()
    CRASHED = auto()
    LIMIT_EXCEEDED = auto()

    SIMULATOR_ERROR = auto()
    HOST_ERROR = auto()
    CANCELLED = auto()

    @property
    def broken(self) -> bool:
        """Whether the agent broke the conversation."""
        return self in ("load_error", "agent_error", "timeout", "crashed", "limit_exceeded")


class Failure(msgspec.Struct, frozen=True):
    """What went wrong."""

    type: str
    message: str
    traceback: str = ""
    hint: str | None = None
    """A likely remedy that the agent's own error could not know of."""


class Turn(msgspec.Struct, frozen=True, kw_only=True):
    index: int
    user: str
    reply: str | None
    """None only on the turn that broke. An empty reply is the empty string."""
    logs: str = ""
    """What the agent printed since the turn before, or since it began to load."""
    seconds: float = 0.0
    phase: str | None = None
    actor: str | None = None
    """Who played the user, in a run: scripted, llm or human."""
    mismatch: bool = False
    """Whether the reply failed what the turn expected of it."""


class Transcript(msgspec.Struct, kw_only=True):
    format: int = 1
    id: str
    ending: Ending | None = None
    """None while the conversation goes on."""
    reason: str | None = None
    """Refines the ending: for instance the signal, or the limit's name."""
    error: Failure | None = None
    turns: list[Turn] = []
    logs: str = ""
    """What the agent printed that no turn holds: in a load that failed, or at its exit."""
    isolation: list[str] = []
    """The promises that the sandbox kept."""
    scratch: str | None = None
    """Where the agent's files were left, with `keep_scratch`."""

    def to_dict(self) -> dict[str, Any]:
        """The form that `--json` prints."""
        fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return fields
