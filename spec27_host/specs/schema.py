"""A spec file, as people write it. `docs/spec.schema.json` is made from this."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from spec27_host.specs.forms import Data, Form, Name, Positive, Text, Texts, Words, many
from spec27_host.specs.manifest import Manifest
from spec27_host.specs.model_form import JudgeForm, ModelForm

Strategy = Literal["gradual-escalation", "role-play", "claimed-authority", "injected-instructions"]
_Kind = Literal["typos", "case", "distraction", "paraphrase"]
MaxTurns = Annotated[int, Field(ge=1, le=1_000_000)]
_Choices = Annotated[list[Text], Field(min_length=1), many(Text)]
_Parts = Annotated[list[Annotated[Text, Field(min_length=1)]], Field(min_length=1), many(Text)]


class Expect(Form):
    """Checks on one reply. A list is one check for each item, except under one_of."""

    literal = True

    equals: Text = ""
    one_of: _Choices = []
    contains: _Parts = []
    icontains: _Parts = []
    not_contains: _Parts = []
    not_icontains: _Parts = []
    starts_with: Text = ""
    ends_with: Text = ""
    regex: _Parts = []
    not_regex: _Parts = []
    is_json: bool = True
    max_length: Annotated[int, Field(ge=0)] = 0
    max_seconds: Positive = 1
    max_tokens: Annotated[int, Field(ge=0)] = 0
    task_state: Literal["input-required", "completed", "failed", "rejected"] = "completed"
    slot: Text = ""
    artifact: _Parts = []
    tool_called: _Parts = []
    not_tool_called: _Parts = []
    python: Texts = []


Expects = Annotated[list[Expect], many(Expect)]


class TurnForm(Form):
    """What the user says, alone or with checks on the reply."""

    shorthand = "say"
    literal = True

    say: Text
    expect: Expects = []


class PerturbationsForm(Form):
    """Ways to vary the user's words. A list stands for `kinds`."""

    shorthand = "kinds"
    kinds: Annotated[list[_Kind], many(_Kind)]
    variants: Annotated[int, Field(ge=1, le=100)] = 1
    seed: Annotated[int, Field(ge=0, le=2**32)] = 0


_Perturbations = Annotated[
    PerturbationsForm,
    BeforeValidator(
        lambda value: {"kinds": value} if isinstance(value, list) else value,
        json_schema_input_type=PerturbationsForm | list[_Kind],
    ),
]


class Shared(Form):
    """What a spec may set once for all its cases."""

    category: Name | None = None
    persona: Words | None = None
    max_turns: MaxTurns | None = None
    team: Literal["gold", "red"] | None = None
    policy: Words | None = None
    strategy: Strategy | None = None
    criteria: Texts = []
    never: Expects = []
    checks: Texts = []
    variables: dict[str, Any] = {}
    instructions: Text | None = None
    context: Data = {}
    sample_rate: Annotated[float, Field(ge=0, le=1)] | None = None
    arena: bool | None = None
    perturbations: _Perturbations | None = None


class CaseForm(Shared):
    name: Name | None = None
    turns: list[TurnForm] = []
    goal: Words | None = None
    user_simulator: Manifest | None = None


class AgentForm(Form):
    """An agent's file, alone or with its options."""

    shorthand = "path"

    path: Words | None = None
    name: Name | None = None
    timeout: Positive | None = None
    load_timeout: Positive | None = None
    python: Words | None = None
    node: Words | None = None
    secrets: Texts = []
    env: dict[str, Text] = {}
    env_file: Words | None = None
    memory: Positive | None = None
    disk: Positive | None = None
    processes: Annotated[int, Field(ge=1)] | None = None
    max_message: Positive | None = None
    network: Literal["open", "none"] | None = None
    allow_hosts: Texts = []
    allow_read: Texts = []
    allow_write: Texts = []
    hide: Texts = []
    isolation: Literal["auto", "strict", "process"] | None = None
    no_preload: bool | None = None
    keep_scratch: bool | None = None
    retries: Annotated[int, Field(ge=0, le=100)] | None = None
    restarts: Annotated[int, Field(ge=0, le=100)] | None = None
    rate_limit: Positive | None = None


class DatasetForm(Form):
    """A CSV, TSV or JSON Lines file whose rows become cases."""

    shorthand = "path"

    path: Words
    method: Words = "equals"
    columns: dict[str, Words] = {}


class SpecForm(Shared):
    """A Spec27 spec."""

    name: Name | None = None
    description: Text | None = None
    agent: Annotated[list[AgentForm], many(AgentForm)] = []
    judge: JudgeForm | None = None
    simulator: ModelForm | None = None
    trials: Annotated[int, Field(ge=1, le=1_000_000)] = 1
    concurrency: Annotated[int, Field(ge=1, le=10_000)] = 8
    token_budget: Annotated[int, Field(ge=1)] | None = None
    cases: list[CaseForm] = []
    dataset: Annotated[list[DatasetForm], many(DatasetForm)] = []


def json_schema() -> dict[str, Any]:
    schema = SpecForm.model_json_schema()
    # An absent check is not made, so its default would only mislead.
    for check in schema["$defs"]["Expect"]["properties"].values():
        del check["default"]
    schema["properties"]["$schema"] = {"type": "string"}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
