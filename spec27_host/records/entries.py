"""The entries of a conversation's log. Each states one fact, and is never changed."""

from typing import Any, Literal

from msgspec import Struct

from spec27_host.records.credentials import Credential
from spec27_host.records.state import WorldRecord
from spec27_host.records.transcript import AnyStep, Ending, Failure, ToolStep, Turn, Wait


class Branched(Struct, frozen=True, tag=True):
    """The conversation continues from the turns of another."""

    parent_id: str


class Timed(Struct, frozen=True, tag=True):
    """A `repeatable` agent was given the time of its load, or of its next turn."""

    moment: float


class Waited(Struct, frozen=True, tag=True):
    """A `repeatable` agent's clock has moved on by the time that the agent really waited."""

    waits: list[Wait]


class Seeded(Struct, frozen=True, tag=True):
    """A `repeatable` agent was given the seed of its random numbers and ids."""

    seed: str


class Found(Struct, frozen=True, tag=True):
    """Credentials have turned up. They are masked from now on, in the earlier turns too."""

    credentials: list[Credential]


class Described(Struct, frozen=True, tag=True):
    """What is now known of the whole conversation. `Transcript` describes most of the fields."""

    reports_tools: bool
    isolation: list[str] = []
    view: Literal["whole", "partial"] | None = None
    gaps: list[str] = []
    unreached: list[str] = []
    replayed: bool = False
    instructions: str | None = None
    differing_requests: int = 0
    """How many requests of an edited agent differed from the stored ones in its replay."""
    read_context: bool = False
    """Whether the agent read its context while loading, so that loading may depend on the case."""
    stand_ins: list[str] = []
    """The made-up values that a replay gave the agent for credentials, in each form and part."""
    recorded_checks: dict[str, bool] = {}
    """What the checks found when all of this was recorded, with the real credentials."""
    expected_checks: dict[str, bool] = {}
    """What they found then, if only a stand-in can explain another outcome now."""
    framework_tools: list[str] = []


class Said(Struct, frozen=True, tag=True):
    """The user has spoken. The turn has no reply yet."""

    turn: Turn


class Answered(Struct, frozen=True, tag=True):
    """A turn is over, with a reply or broken."""

    turn: Turn
    is_shared: bool = False
    """Whether a branch played the turn again, from the conversation that it continues."""


class Missed(Struct, frozen=True, tag=True):
    """The latest reply failed its turn's `expect`."""


class Ran(Struct, frozen=True, tag=True):
    """A tool that the model asked for in an earlier turn has run, and has given this result."""

    turn: int
    step: ToolStep
    result: Any


class StateRead(Struct, frozen=True, tag=True):
    """The fixture and the services gave their state, between two turns or at the end."""

    world: WorldRecord
    masked: WorldRecord | None
    """The state with its secrets masked, if it has any. A large one is masked in a thread."""
    is_last: bool = False

    @property
    def shown(self) -> WorldRecord:
        return self.masked or self.world


class Ended(Struct, frozen=True, tag=True):
    """The conversation is over. A later entry corrects this one, if the true cause is found."""

    ending: Ending
    reason: str | None = None
    failure: Failure | None = None


class Remains(Struct, frozen=True, tag=True):
    """What the agent printed, did and left behind outside any turn."""

    logs: str
    steps: list[AnyStep]
    scratch: str | None


Entry = (Branched | Timed | Waited | Seeded | Found | Described) | (
    Said | Answered | Missed | Ran | StateRead | Ended | Remains
)
