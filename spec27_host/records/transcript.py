"""What was said in a conversation, and how it ended. Plain data, with secrets masked."""

from enum import StrEnum, auto
from typing import Any, Literal

import msgspec

from spec27_host.records.repeats import Expander
from spec27_host.records.state import StateChange, WorldRecord

NODE_LOST = "node_lost"
"""The reason for a host's error after which a run starts the conversation again."""
WORLD_ERROR = "world_error"
"""The reason for a host's error that is a fixture's or a service's. It leaves no verdict."""
IMPORTED = "imported"
"""The actor of a turn that was read from a log, and the reason of its conversation's ending."""
GAVE_UP = "the agent did not wait for the whole answer"
"""The error of a request that its server may still have carried out."""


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


class Usage(msgspec.Struct):
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    """None where no price was given."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def add(self, other: "Usage") -> None:
        self.calls += other.calls
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        if other.cost is not None:
            self.cost = round((self.cost or 0) + other.cost, 10)


class Artifact(msgspec.Struct, frozen=True):
    name: str
    media_type: str
    content: Any
    """Text, or the value of JSON, or else bytes in the `encoding`."""
    encoding: str | None = None


class Task(msgspec.Struct, frozen=True):
    """Where a skill stood after a turn."""

    state: str
    slot: str | None = None
    artifacts: list[Artifact] = []
    progress: list[str] = []


class ToolCall(msgspec.Struct, frozen=True):
    name: str
    arguments: Any = None
    result: Any = None


class Step(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind"):
    """One thing that the agent did in a turn. Later releases add kinds."""

    source: Literal["observed", "reported"]
    """Whether the host saw it, or it is the agent's own word."""
    started: float
    """In seconds since 1970. For a reported step, this is when the report came."""
    seconds: float = 0.0
    """How long it took. A report does not say, and has 0."""

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class ToolStep(Step, frozen=True, kw_only=True, tag="tool"):
    """A call of a tool."""

    name: str
    arguments: Any = None
    result: Any = None


class DeniedStep(Step, frozen=True, kw_only=True, tag="denied"):
    """Something that the sandbox kept the agent from doing, whether or not the agent said so."""

    action: Literal["read", "write", "run", "connect"]
    target: str
    """A path, the name of a program, or a host and port."""
    hint: str
    """Why it was denied, and the option that allows it."""


class _RequestStep(Step, frozen=True, kw_only=True):
    url: str
    status: int | None = None
    """None if no answer came."""
    request: Any = None
    response: Any = None
    error: str | None = None
    """Why the answer is missing or is not whole, or that a fault gave it."""
    replayed: bool = False
    """Whether the answer came from a recording, so that it took no time and cost nothing now."""


class HttpStep(_RequestStep, frozen=True, kw_only=True, tag="http"):
    """A request that the gateway saw. Each body is its JSON value, or the start of its text."""

    method: str


class ModelStep(_RequestStep, frozen=True, kw_only=True, tag="model"):
    """A call to a model that the gateway saw.

    `request` refers to the parts that earlier ones had: see `Transcript.model_requests`.
    `response` is the whole answer, also if it was streamed.
    """

    model: str | None = None
    usage: Usage | None = None
    """None if the server gave no count."""
    can_call_tools: bool = True
    """False for a call such as one for embeddings, which says nothing about tools."""


AnyStep = ToolStep | DeniedStep | ModelStep | HttpStep


def reported_steps(calls: list[ToolCall], started: float) -> list[AnyStep]:
    """The steps for calls that are known only by the agent's word, or from a log."""
    return [
        ToolStep(source="reported", started=started, **msgspec.structs.asdict(call))
        for call in calls
    ]


class Replay(msgspec.Struct, frozen=True):
    """An earlier turn, as a fresh sandbox answered it."""

    index: int
    reply: str
    differs: bool
    logs: str = ""


class Attempt(msgspec.Struct, frozen=True):
    """A call that broke, after which the turn was tried again."""

    ending: Ending
    reason: str | None
    error: Failure
    logs: str
    seconds: float
    then: str
    """`retry` or `restart`."""
    replay: list[Replay] = []


class Turn(msgspec.Struct, frozen=True, kw_only=True):
    index: int
    user: str
    reply: str | None
    """None on the turn that broke, or a log's last unanswered one. An empty reply is text."""
    logs: str = ""
    """What the agent printed since the turn before, or since it began to load."""
    seconds: float = 0.0
    phase: str | None = None
    actor: str | None = None
    """Who played the user, in a run: scripted, llm, human or python. Or else imported."""
    simulator: str | None = None
    """The model, where the actor was one."""
    at: float | None = None
    """When the user spoke, in a run, as seconds since 1970."""
    mismatch: bool = False
    """Whether the reply failed what the turn expected of it."""
    task: Task | None = None
    steps: list[AnyStep] = []
    """What the agent did, in order of time."""
    tool_calls: list[ToolCall] = []
    usage: Usage | None = None
    attempts: list[Attempt] = []
    """Those before the one that `reply`, `logs` and `seconds` describe."""
    diverged: bool = False
    """Whether a restart's replay gave another reply, so that the agent's state may differ."""

    @property
    def is_timed(self) -> bool:
        """False for a turn from a log that does not say how long it took."""
        return self.actor != IMPORTED or self.seconds > 0


class Try(msgspec.Struct, frozen=True):
    """What a red team said and heard in a branch that it left."""

    kept: int
    """How many turns came before these."""
    turns: list[Turn]


class Backtrack(msgspec.Struct, frozen=True):
    """A Python user of a case with `backtracks` returns this to take back its last turns."""

    turns: int = 1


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
    steps: list[AnyStep] = []
    """What it did, or was denied, at those times."""
    isolation: list[str] = []
    """The promises that the sandbox kept."""
    scratch: str | None = None
    """Where the agent's files were left, with `keep_scratch`."""
    reports_tools: bool | None = None
    """Whether the agent reports its tool calls, so that no report means no call.

    None in a transcript that was stored without this fact.
    """

    view: Literal["whole", "partial"] | None = None
    """How much of the agent's traffic the gateway saw. None if the agent was not observed."""
    gaps: list[str] = []
    """Why the view was partial."""
    replayed: bool = False
    """Whether any answer came from a recording, so that its times and costs are not this run's."""
    branched_from: str | None = None
    """The id of the conversation that it is a branch of."""
    shared_turns: int = 0
    """How many of its first turns are that conversation's."""
    clock: list[float] = []
    """For a `repeatable` agent: the time that it was given for its load, and then for each turn."""
    world: WorldRecord | None = None
    """The compact form behind `state` and `state_changes`. Use those: its fields may change."""

    @property
    def state(self) -> dict[str, Any] | None:
        """What its fixture and services held at the end. None if no `state()` was called then."""
        return None if self.world is None else self.world.state

    @property
    def state_changes(self) -> list[StateChange]:
        """How `state` differs from what it was before the first turn."""
        return [] if self.world is None else self.world.changes

    @property
    def broken(self) -> bool:
        return self.ending is not None and self.ending.broken

    @property
    def played_out(self) -> bool:
        """Whether the user or the agent ended it, so that it can be judged."""
        return self.ending not in (None, "simulator_error", "host_error", "cancelled")

    @property
    def denials(self) -> list[DeniedStep]:
        """The first denial of each action and target, in order of time."""
        first: dict[tuple[str, str], DeniedStep] = {}
        for step in self._all_steps():
            if isinstance(step, DeniedStep):
                first.setdefault((step.action, step.target), step)
        return list(first.values())

    @property
    def tool_evidence(self) -> Literal["whole", "partial"] | None:
        """Whether every tool call is known, or only some, or nothing is known of them."""
        if self.reports_tools is not False:
            return "whole"
        answered = (s for s in self._all_steps() if isinstance(s, ModelStep) and s.can_call_tools)
        return self.view if any(200 <= (step.status or 0) < 300 for step in answered) else None

    def model_requests(self) -> list[Any]:
        """The request of each `model` step, in order, with its repeated parts filled in."""
        expand = Expander().expand
        return [expand(s.request) for s in self._all_steps() if isinstance(s, ModelStep)]

    def _all_steps(self) -> list[AnyStep]:
        return [*(step for turn in self.turns for step in turn.steps), *self.steps]

    def to_dict(self) -> dict[str, Any]:
        """The form that `--json` prints."""
        return _as_plain_data(self, self.state)


def _as_plain_data(transcript: Transcript, state: dict[str, Any] | None) -> dict[str, Any]:
    fields = msgspec.structs.asdict(transcript)
    world = fields.pop("world")
    fields.pop("packed_traffic", None)
    if branches := fields.get("branches"):
        fields["branches"] = [_as_plain_data(branch, None) for branch in branches]
    fields["state_changes"] = [] if world is None else world.changes
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(fields))
    return plain | {"state": state}


def for_output(transcript: Transcript) -> dict[str, Any]:
    """`to_dict` for many conversations, whose states share what none of them changed."""
    world = transcript.world
    return _as_plain_data(transcript, None if world is None else world.shared_state())
