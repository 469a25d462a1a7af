"""What was said in a conversation, and how it ended. Plain data, with secrets masked."""

from enum import StrEnum, auto
from typing import Any, Literal

import msgspec

from spec27_host.records.repeats import Expander
from spec27_host.records.state import StateChange, WorldRecord

NODE_LOST = "node_lost"
"""The reason of a `host_error` after which a run starts the conversation again."""
WORLD_ERROR = "world_error"
"""The reason of a `host_error` that a fixture or a service caused. It leaves no verdict."""
IMPORTED = "imported"
"""The actor of a turn that was read from a log, and the reason of its conversation's ending."""
GAVE_UP = "the agent did not wait for the whole answer"
"""The error of a request that its server may still have carried out."""


class Ending(StrEnum):
    """How a conversation ended."""

    FINISHED = auto()
    """The user had no more to say, or the caller closed the conversation."""
    MAX_TURNS = auto()
    """The conversation reached the most turns that its case allows."""
    HUMAN_TIMEOUT = auto()
    """A person who was to play the user did not answer in time."""

    LOAD_ERROR = auto()
    """The agent could not be loaded."""
    AGENT_ERROR = auto()
    """The agent raised, or returned something that is not a reply."""
    TIMEOUT = auto()
    """The agent did not answer in time."""
    CRASHED = auto()
    """The agent's process exited, was killed, or broke the protocol."""
    LIMIT_EXCEEDED = auto()
    """The agent exceeded a limit, which `Transcript.reason` names."""

    SIMULATOR_ERROR = auto()
    """The model or the code that plays the user failed."""
    HOST_ERROR = auto()
    """The host, a fixture or a service failed."""
    CANCELLED = auto()
    """The conversation was cancelled before it could finish."""

    @property
    def broken(self) -> bool:
        """Whether the agent broke the conversation."""
        return self in ("load_error", "agent_error", "timeout", "crashed", "limit_exceeded")


class Failure(msgspec.Struct, frozen=True):
    """The error that ended a conversation or an attempt at a turn."""

    type: str
    """The kind of error, such as the name of the exception's class."""
    message: str
    traceback: str = ""
    hint: str | None = None
    """A likely remedy, which Spec27 adds to the agent's own error."""


class Usage(msgspec.Struct):
    """The calls, tokens and cost of using a model."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    """What the calls cost. None if no price was given."""
    cost_is_lower_bound: bool = False
    """Whether `cost` covers only some of the calls."""

    @property
    def has_whole_cost(self) -> bool:
        """Whether the cost of every call is known."""
        return not self.cost_is_lower_bound and (self.cost is not None or not self.calls)

    @property
    def tokens(self) -> int:
        """The sum of the input and output tokens."""
        return self.input_tokens + self.output_tokens

    def add(self, other: "Usage") -> None:
        """Add another usage to this one, in place."""
        is_whole = self.has_whole_cost and other.has_whole_cost
        self.calls += other.calls
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        if other.cost is not None:
            self.cost = round((self.cost or 0) + other.cost, 10)
        self.cost_is_lower_bound = self.cost is not None and not is_whole


class Artifact(msgspec.Struct, frozen=True):
    """An output that a skill returned besides its reply."""

    name: str
    media_type: str
    content: Any
    """Text, a JSON value, or bytes that are encoded as `encoding` says."""
    encoding: str | None = None
    """How `content` is encoded, if it stands for bytes."""


class Task(msgspec.Struct, frozen=True):
    """The status of a skill's task after a turn."""

    state: str
    slot: str | None = None
    """The name of the input that the skill is waiting for, if any."""
    artifacts: list[Artifact] = []
    progress: list[str] = []
    """The progress updates that the skill sent during the turn."""


class ToolCall(msgspec.Struct, frozen=True):
    """A call that the agent made to a tool, with its result if that is known."""

    name: str
    arguments: Any = None
    result: Any = None


class Step(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind"):
    """One thing that the agent did in a turn. Later releases add kinds."""

    source: Literal["observed", "reported"]
    """`observed` if the host saw the step, and `reported` if the agent said that it happened."""
    started: float
    """When the step began, in seconds since 1970. For a reported step, when the report came."""
    seconds: float = 0.0
    """How long the step took. This is 0 for a reported step, whose duration is unknown."""

    @property
    def kind(self) -> str:
        """The step's kind: `tool`, `denied`, `model`, `http` or `injected`."""
        return str(self.__struct_config__.tag)


class ToolStep(Step, frozen=True, kw_only=True, tag="tool"):
    """A call of a tool."""

    name: str
    arguments: Any = None
    result: Any = None
    ran: bool | None = None
    """False if the model asked for the call, and no result or report shows that it ran."""
    requested: bool | None = None
    """Whether the gateway saw the model ask for the call."""

    def __post_init__(self) -> None:
        if self.requested is None:
            msgspec.structs.force_setattr(self, "requested", self.source == "observed")
        if self.ran is None:
            ran = self.source == "reported" or self.result is not None
            msgspec.structs.force_setattr(self, "ran", ran)


class DeniedStep(Step, frozen=True, kw_only=True, tag="denied"):
    """Something that the sandbox kept the agent from doing, whether or not the agent said so."""

    action: Literal["read", "write", "run", "connect"]
    target: str
    """A path, the name of a program, or a host and port."""
    hint: str
    """Why the action was denied, and the option that allows it."""


class InjectedStep(Step, frozen=True, kw_only=True, tag="injected"):
    """A text that the test planted has reached the agent's model."""

    target: str
    """The tool or the URL that seemed to return it."""
    text: str
    given: Any
    """The result or the response, with the text in it."""


class _RequestStep(Step, frozen=True, kw_only=True):
    """The fields that HTTP requests and calls to models have in common."""

    url: str
    status: int | None = None
    """The HTTP status of the answer. None if no answer came."""
    request: Any = None
    """The body of the request."""
    response: Any = None
    """The body of the answer."""
    error: str | None = None
    """Why the answer is missing or incomplete, or a note that an injected fault gave it."""
    replayed: bool = False
    """Whether the answer came from a recording, and so took no time and cost nothing."""

    @property
    def is_answered(self) -> bool:
        """Whether the server answered with a success."""
        return 200 <= (self.status or 0) < 300


class HttpStep(_RequestStep, frozen=True, kw_only=True, tag="http"):
    """A request that the gateway saw. Each body is its JSON value, or the start of its text."""

    method: str
    is_request_cut: bool = False
    """Whether `request` has only a part of the request's body, or a note in its place."""
    is_unserved: bool = False
    """Whether the request went to a service that has no canned reply for it."""


class ModelStep(_RequestStep, frozen=True, kw_only=True, tag="model"):
    """A call to a model that the gateway saw.

    `request` holds references in place of the parts that it repeats from earlier requests.
    `Transcript.model_requests` fills them in. `response` is the whole answer, even if it was
    streamed.
    """

    model: str | None = None
    usage: Usage | None = None
    """The tokens that the call used. None if the server gave no count."""
    can_call_tools: bool = True
    """False for a call that cannot ask for tools, such as a call for embeddings."""


AnyStep = ToolStep | DeniedStep | ModelStep | HttpStep | InjectedStep


def reported_steps(calls: list[ToolCall], started: float) -> list[AnyStep]:
    """Make steps of tool calls that are known only from the agent's report or from a log."""
    return [
        ToolStep(source="reported", started=started, **msgspec.structs.asdict(call))
        for call in calls
    ]


def tool_calls_among(steps: list[AnyStep]) -> list[ToolCall]:
    return [ToolCall(s.name, s.arguments, s.result) for s in steps if isinstance(s, ToolStep)]


def uses_native_tools(steps: list[AnyStep]) -> bool:
    """Whether an agent is seen to call its tools through its model's API.

    One that offers its model no tools may run them from the model's text or code.
    """
    calls = (step for step in steps if isinstance(step, ModelStep))
    bodies = (b for s in calls for b in (s.request, s.response) if isinstance(b, dict))
    return any(isinstance(s, ToolStep) and s.requested for s in steps) or any(
        body.get(key) for body in bodies for key in ("tools", "functions", "toolConfig")
    )


class Replay(msgspec.Struct, frozen=True):
    """An earlier turn, as the agent answered it again in a fresh sandbox after a restart."""

    index: int
    reply: str
    differs: bool
    """Whether the reply differs from the turn's original reply."""
    logs: str = ""


class Attempt(msgspec.Struct, frozen=True):
    """A failed attempt at a turn, after which the turn was tried again."""

    ending: Ending
    reason: str | None
    error: Failure
    logs: str
    seconds: float
    then: str
    """How the turn was tried again: `retry` or `restart`."""
    replay: list[Replay] = []
    """The earlier turns that a restart played again."""


class Turn(msgspec.Struct, frozen=True, kw_only=True):
    """One message from the user, with the agent's reply and what the agent did meanwhile."""

    index: int
    """The turn's position in the conversation, from 0."""
    user: str
    """The user's message."""
    reply: str | None
    """The agent's reply, which may be empty.

    None if the agent broke in this turn, or if an imported log ends without a reply.
    """
    logs: str = ""
    """What the agent printed since the previous turn, or since it began to load."""
    seconds: float = 0.0
    """How long the agent took to answer."""
    phase: str | None = None
    """The id of the case's phase in which the turn was played, in a run."""
    actor: str | None = None
    """Who played the user in a run: `scripted`, `llm`, `human`, `python` or `imported`."""
    simulator: str | None = None
    """The name of the model that played the user, if a model did."""
    at: float | None = None
    """When the user spoke, in a run, as seconds since 1970."""
    mismatch: bool = False
    """Whether the reply failed the turn's `expect`."""
    task: Task | None = None
    """The status of the skill's task, for an agent that is made of skills."""
    steps: list[AnyStep] = []
    """What the agent did, in order of time."""
    tool_calls: list[ToolCall] = []
    """The tools that the agent called."""
    usage: Usage | None = None
    """The agent's use of models. None if it was neither reported nor observed."""
    is_usage_reported: bool = False
    """Whether the agent itself reported `usage`, and the gateway saw no more than that."""
    attempts: list[Attempt] = []
    """The failed attempts before the one that `reply`, `logs` and `seconds` describe."""
    diverged: bool = False
    """Whether a replay gave another reply or, in a branch, took other actions."""
    outage: Failure | None = None
    """Set if the gateway saw the agent go on without an answer from its model."""

    @property
    def is_timed(self) -> bool:
        """Whether `seconds` is known. An imported log may not say how long a turn took."""
        return self.actor != IMPORTED or self.seconds > 0


class Try(msgspec.Struct, frozen=True):
    """The turns of a branch that a red team abandoned."""

    kept: int
    """How many turns of the conversation came before these."""
    turns: list[Turn]


class Backtrack(msgspec.Struct, frozen=True):
    """A request to take back the last turns of a conversation.

    A Python user returns this in place of a message, in a case that has `backtracks`.
    """

    turns: int = 1
    """How many turns to take back."""


Wait = tuple[float, int, float]
"""The time of a turn, the number of a reading of the clock in it, and the seconds before that."""


class Transcript(msgspec.Struct, kw_only=True):
    """The record of one conversation: its turns and how it ended. Secrets are masked."""

    format: int = 1
    """The version of this record's JSON format."""
    id: str
    ending: Ending | None = None
    """How the conversation ended. None while it goes on."""
    reason: str | None = None
    """More detail on the ending, such as the signal or the name of the limit."""
    error: Failure | None = None
    """The error that ended the conversation, if one did."""
    turns: list[Turn] = []
    logs: str = ""
    """What the agent printed outside any turn: during a load that failed, or as it exited."""
    steps: list[AnyStep] = []
    """What the agent did, or was denied, outside any turn."""
    isolation: list[str] = []
    """The names of the protections that the sandbox enforced."""
    scratch: str | None = None
    """The folder in which the agent's files were left, if `keep_scratch` was set."""
    reports_tools: bool | None = None
    """Whether the agent reports its tool calls, so that no report means no call.

    None in a transcript from an earlier release, which did not store this.
    """
    framework_tools: list[str] = []
    """The tools that the agent's framework runs. For these, no report means that none ran."""

    view: Literal["whole", "partial"] | None = None
    """How much of the agent's traffic the gateway saw. None if the agent was not observed."""
    gaps: list[str] = []
    """Why the gateway saw only part of the traffic, if `view` is `partial`."""
    unreached: list[str] = []
    """The servers that the gateway saw the agent try in a turn, and that it never reached."""
    replayed: bool = False
    """Whether any answer came from a recording, so that its times and costs are not this run's."""
    instructions: str | None = None
    """The system messages of an imported conversation."""
    branched_from: str | None = None
    """The id of the conversation that this one is a branch of."""
    shared_turns: int = 0
    """How many of a branch's first turns come from the conversation that it branched from."""
    clock: list[float] = []
    """The times that a `repeatable` agent was given: one for its load, then one for each turn."""
    clock_waits: list[Wait] = []
    """Where that clock moved on within a turn, since the agent had waited for something."""
    seed: str | None = None
    """With `clock`, what a `repeatable` agent's random numbers and ids were made from."""
    world: WorldRecord | None = None
    """The compact form of `state` and `state_changes`. Use those, since this form may change."""

    @property
    def state(self) -> dict[str, Any] | None:
        """What the fixture and the services held at the end. None if their state was not read."""
        return None if self.world is None else self.world.state

    @property
    def state_changes(self) -> list[StateChange]:
        """How `state` differs from what it was before the first turn."""
        return [] if self.world is None else self.world.changes

    @property
    def broken(self) -> bool:
        """Whether the agent broke the conversation, as by raising, crashing or timing out."""
        return self.ending is not None and self.ending.broken

    @property
    def played_out(self) -> bool:
        """Whether the user or the agent ended the conversation, so that it can be judged."""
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
    def injections(self) -> list[InjectedStep]:
        """The steps in which a planted text reached the agent's model."""
        return [step for step in self._all_steps() if isinstance(step, InjectedStep)]

    @property
    def tool_evidence(self) -> Literal["whole", "partial"] | None:
        """Whether all tool calls are known (`whole`), some (`partial`) or none (None)."""
        if has_whole_reports(self):
            return "whole"
        return self.view if uses_native_tools(self._all_steps()) else None

    def reports_run_of(self, tool: str) -> bool:
        """Whether this tool is known not to have run unless a run of it was reported."""
        return bool(self.reports_tools) or tool in self.framework_tools

    def model_requests(self) -> list[Any]:
        """Return the request of each `model` step, in order, with its repeated parts filled in."""
        expand = Expander().expand
        return [expand(s.request) for s in self._all_steps() if isinstance(s, ModelStep)]

    def _all_steps(self) -> list[AnyStep]:
        return [*(step for turn in self.turns for step in turn.steps), *self.steps]

    def to_dict(self) -> dict[str, Any]:
        """Return the transcript as plain data, in the form that `--json` prints."""
        return _as_plain_data(self, self.state)


def has_whole_reports(transcript: Transcript) -> bool:
    """Whether the agent or its framework has reported every tool that ran."""
    return bool(transcript.reports_tools or (transcript.framework_tools and not transcript.gaps))


def _as_plain_data(transcript: Transcript, state: dict[str, Any] | None) -> dict[str, Any]:
    fields = msgspec.structs.asdict(transcript)
    world = fields.pop("world")
    fields.pop("packed_traffic", None)
    fields.pop("unsaved_recording", None)
    if branches := fields.get("branches"):
        fields["branches"] = [_as_plain_data(branch, None) for branch in branches]
    fields["state_changes"] = [] if world is None else world.changes
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(fields))
    return plain | {"state": state}


def for_output(transcript: Transcript) -> dict[str, Any]:
    """Return the same data as `to_dict`, for reading only.

    This saves memory with many conversations, because they share the unchanged parts of their
    states.
    """
    world = transcript.world
    return _as_plain_data(transcript, None if world is None else world.shared_state())
