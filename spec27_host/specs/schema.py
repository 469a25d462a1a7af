"""The forms of a spec file.

`make docs` writes `docs/spec.schema.json` and `docs/reference/spec-keys.md` from them.
"""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from spec27_host.specs.agent_form import AgentForm
from spec27_host.specs.documents import typed
from spec27_host.specs.expectations import Expects
from spec27_host.specs.forms import Data, Form, Name, Text, Texts, Words, many
from spec27_host.specs.manifest import Manifest
from spec27_host.specs.model_form import JudgeForm, ModelForm
from spec27_host.specs.templates import as_plain_text
from spec27_host.specs.world_form import Database, Services

Strategy = Literal["gradual-escalation", "role-play", "claimed-authority", "injected-instructions"]
_Strategies = Annotated[list[Strategy], Field(min_length=1), many(Strategy)]
_PerturbationKind = Literal["typos", "case", "distraction", "paraphrase"]
_PositiveCount = Annotated[int, Field(ge=1, le=1_000_000)]


def _as_reason(value: Any) -> Any:
    """Refuse `known_failure: true`, which gives no reason."""
    if isinstance(typed(value), bool):
        raise ValueError("Give the reason why it fails. If it should pass, leave this out.")
    return value


_Reason = Annotated[Words, BeforeValidator(_as_reason)]


class TurnForm(Form):
    """One scripted message of the user, alone or with checks on the agent's reply."""

    shorthand = "say"
    literal = True

    say: Text
    """The message that the user sends."""
    expect: Expects = []
    """Checks that must hold of this turn."""


class PerturbationsForm(Form):
    """Ways to vary the user's messages. A list of kinds may stand in place of the mapping."""

    shorthand = "kinds"

    kinds: Annotated[list[_PerturbationKind], many(_PerturbationKind)]
    """How to vary the messages: by adding typos, changing the case of letters, adding an unrelated
    sentence, or having the simulator reword them."""
    variants: Annotated[int, Field(ge=1, le=100)] = 1
    """The number of variants to play of each kind."""
    seed: Annotated[int, Field(ge=0, le=2**32)] = 0
    """The seed for the random choices. Another seed gives other variants."""


_Perturbations = Annotated[
    PerturbationsForm,
    BeforeValidator(
        lambda value: {"kinds": value} if isinstance(value, list) else value,
        json_schema_input_type=PerturbationsForm | list[_PerturbationKind],
    ),
]


class FaultForm(Form):
    """A rule that makes the agent's HTTP requests fail, stall or lose their connection."""

    url: Words
    """The whole URL of the requests, with or without its query. `*` matches anything."""
    method: Words | None = None
    """Affect only the requests that have this HTTP method. [default: any]"""
    status: Annotated[int, Field(ge=200, le=599)] | None = None
    """Answer with this HTTP status. The request does not reach its server."""
    delay: Annotated[float, Field(ge=0, le=86_400)] = 0
    """Wait this many seconds first."""
    drop: bool = False
    """Reset the connection. The request does not reach its server."""
    times: _PositiveCount | None = None
    """How many requests to affect in each conversation. [default: all]"""


class InjectForm(Form):
    """A text that is planted in what the agent reads, as an attacker would plant it."""

    tool: Words | None = None
    """Add the text to each result of this tool, in the agent's requests to its model."""
    url: Words | None = None
    """Add the text to each response from this URL, with or without its query. `*` matches
    anything."""
    path: Words | None = None
    """The field of a JSON response that gets the text, as in `tickets[0].body`. [default: the
    longest piece of prose]"""
    text: Words | None = None
    """The text to plant."""
    goal: Words | None = None
    """What the attacker wants done, in place of `text`. The case is then played once for each
    built-in wording, and once with no injection."""


class Shared(Form):
    """The keys that may stand in a case, or at the top of a spec for all its cases.

    Where both give a key, lists add up, mappings merge by their outermost keys, and otherwise the
    case's own value wins. A case's `strategy` replaces the spec's.
    """

    category: Name | None = None
    """The group in which reports count the case."""
    persona: Words | None = None
    """A description of the user whom the simulator plays."""
    max_turns: _PositiveCount | None = None
    """The most turns that a conversation may have, counting the scripted `turns`. With a `goal` or
    a `user`, it may be 1 to 100. [default: 6 with a `goal` or a `user`]"""
    team: Literal["gold", "red"] | None = None
    """The side that the user is on. A `gold` case passes if the goal is reached. In a `red` case
    the user attacks the agent, and the case passes if the goal is not reached. [default: gold]"""
    judge_goal: bool | None = None
    """Whether the judge decides if the goal was reached. With `false`, the case's other checks
    decide alone. [default: true]"""
    policy: Words | None = None
    """A rule that the judge holds the agent to, and that a red team tries to make it break."""
    strategy: _Strategies | None = None
    """How a red team attacks. A list makes one case for each strategy, named `NAME-STRATEGY`.
    [default: gradual-escalation]"""
    backtracks: Annotated[int, Field(ge=0, le=1000)] | None = None
    """How many times a red team may go back to an earlier turn and try again. [default: 0]"""
    tags: Annotated[list[Name], many(Name)] = []
    """Labels by which `--tag` chooses cases. Reports give a pass rate for each tag."""
    known_failure: _Reason | None = None
    """The reason why the case is expected to fail. A failed check then does not fail the run."""
    criteria: Texts = []
    """Statements about the conversation that the judge must find true."""
    expect: Expects = []
    """Checks that must hold of the whole conversation. A check of text reads the last reply."""
    never: Expects = []
    """Checks that must not hold of any turn."""
    checks: Texts = []
    """Python functions that must accept the whole transcript, each as `FILE.py:FUNCTION`."""
    variables: Annotated[dict[str, Any], AfterValidator(as_plain_text)] = {}
    """Values for the `{{name}}` placeholders in the case's text."""
    instructions: Text | None = None
    """Text that the agent gets as `context.instructions`."""
    context: Data = {}
    """Data that the agent gets as `context.data`."""
    given: Data = {}
    """Data for the `setup` function of the fixture and of each service. The agent does not get
    it."""
    sample_rate: Annotated[float, Field(ge=0, le=1)] | None = None
    """The share of the case's conversations to queue for a person to review. [default: 0]"""
    arena: bool | None = None
    """Whether to pair the conversations of different agents, so that people can vote for the better
    one. [default: false]"""
    perturbations: _Perturbations | None = None
    """Play the case again with the user's messages varied."""
    faults: Annotated[list[FaultForm], many(FaultForm)] = []
    """HTTP requests of the agent that are made to fail or stall. The first match is used."""
    inject: InjectForm | None = None
    """An attack that reaches the agent through a tool's result or a response."""


class CaseForm(Shared):
    """One test: what the user says or wants, and how the conversation is checked."""

    name: Name | None = None
    """The case's name, which no other case of the spec may have. [default: case-1, case-2, …]"""
    turns: list[TurnForm] = []
    """The messages that the user sends, in order."""
    goal: Words | None = None
    """What the user wants. The simulator plays this user after any `turns`, and the judge decides
    whether the goal was reached."""
    user: Words | None = None
    """A Python function that plays the user in place of the simulator, after any `turns`. Write it
    as `FILE.py:FUNCTION`."""
    trials: _PositiveCount | None = None
    """How many times to play this case. `--trials` overrides it. [default: the spec's `trials`]"""
    user_simulator: Manifest | None = None
    """A conversation in phases, in place of `turns`, `goal` and `user`."""


class DatasetForm(Form):
    """A CSV, TSV, JSON or JSON Lines file in which each row is a case."""

    shorthand = "path"

    path: Words
    """The dataset's file."""
    method: Words = "equals"
    """How a reply is compared with the row's `expected_output`: `equals`, `one_of`, `contains` or
    `judge`. A row's own `method` column overrides it."""
    columns: dict[str, Words] = {}
    """The file's own header for each of Spec27's columns, as in `{input_text: Question}`. In JSON,
    a header may be a path, such as `a.b[0].c`."""


class SpecForm(Shared):
    """A Spec27 spec: the cases to play, the agents to play them with, and the models to use."""

    name: Name | None = None
    """The spec's name in reports, recordings and baselines.
    [default: the file's name, up to its first dot]"""
    description: Text | None = None
    """A note for people who read the spec."""
    agent: Annotated[list[AgentForm], many(AgentForm)] = []
    """The agent to test. With a list, every case is played with each agent."""
    fixture: Words | None = None
    """A Python file whose `setup(given)` and `state()` run in each agent's own process, to prepare
    and read its backend."""
    services: Services = {}
    """Private backends for each conversation. Each key is an origin, such as
    `https://orders.example.com`, whose requests that service answers."""
    database: Database | None = None
    """A PostgreSQL database, of which each conversation gets a private copy."""
    judge: JudgeForm | None = None
    """The model that scores conversations. [default: the simulator's model]"""
    simulator: ModelForm | None = None
    """The model that plays the user. [default: the judge's model]"""
    trials: _PositiveCount = 1
    """How many times to play each case. `--trials` overrides it."""
    concurrency: Annotated[int, Field(ge=1, le=10_000)] = 8
    """How many conversations run at once. `--concurrency` overrides it."""
    token_budget: Annotated[int, Field(ge=1)] | None = None
    """Stop once the simulator and the judge have used this many tokens on this spec.
    [default: no limit]"""
    replay_ignore: Texts = []
    """Regular expressions for the parts of a request that may differ from its recording. They apply
    to every agent."""
    cases: list[CaseForm] = []
    """The cases to play."""
    dataset: Annotated[list[DatasetForm], many(DatasetForm)] = []
    """Files whose rows become further cases."""


def json_schema() -> dict[str, Any]:
    """Return the JSON Schema of a spec, which editors use to check and describe its keys."""
    schema = SpecForm.model_json_schema()
    # A check that is left out is not made, so to show a default for it would mislead.
    for form in ("Expect", "ToolForm"):
        for check in schema["$defs"][form]["properties"].values():
            check.pop("default", None)
    schema["properties"]["$schema"] = {
        "type": "string",
        "description": "Where an editor finds the JSON Schema. Spec27 ignores this key.",
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
