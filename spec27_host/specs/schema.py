"""A spec file, as people write it. `docs/spec.schema.json` is made from this."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from spec27_host.specs.agent_form import AgentForm
from spec27_host.specs.documents import typed
from spec27_host.specs.expectations import Expects
from spec27_host.specs.forms import Data, Form, Name, Text, Texts, Words, many
from spec27_host.specs.manifest import Manifest
from spec27_host.specs.model_form import JudgeForm, ModelForm
from spec27_host.specs.world_form import Services

Strategy = Literal["gradual-escalation", "role-play", "claimed-authority", "injected-instructions"]
_Strategies = Annotated[list[Strategy], Field(min_length=1), many(Strategy)]
_Kind = Literal["typos", "case", "distraction", "paraphrase"]
_Many = Annotated[int, Field(ge=1, le=1_000_000)]


def _as_reason(value: Any) -> Any:
    if isinstance(typed(value), bool):
        raise ValueError("Give the reason why it fails. If it should pass, leave this out.")
    return value


_Reason = Annotated[Words, BeforeValidator(_as_reason)]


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


class FaultForm(Form):
    """Makes the requests to a URL fail, stall or lose their connection. `*` matches anything."""

    url: Words
    method: Words | None = None
    status: Annotated[int, Field(ge=200, le=599)] | None = None
    delay: Annotated[float, Field(ge=0, le=86_400)] = 0
    drop: bool = False
    times: _Many | None = None


class Shared(Form):
    """What a spec may set once for all its cases."""

    category: Name | None = None
    persona: Words | None = None
    max_turns: _Many | None = None
    team: Literal["gold", "red"] | None = None
    judge_goal: bool | None = None
    policy: Words | None = None
    strategy: _Strategies | None = None
    backtracks: Annotated[int, Field(ge=0, le=1000)] | None = None
    tags: Annotated[list[Name], many(Name)] = []
    known_failure: _Reason | None = None
    criteria: Texts = []
    expect: Expects = []
    never: Expects = []
    checks: Texts = []
    variables: dict[str, Any] = {}
    instructions: Text | None = None
    context: Data = {}
    given: Data = {}
    sample_rate: Annotated[float, Field(ge=0, le=1)] | None = None
    arena: bool | None = None
    perturbations: _Perturbations | None = None
    faults: Annotated[list[FaultForm], many(FaultForm)] = []


class CaseForm(Shared):
    name: Name | None = None
    turns: list[TurnForm] = []
    goal: Words | None = None
    user: Words | None = None
    trials: _Many | None = None
    user_simulator: Manifest | None = None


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
    fixture: Words | None = None
    services: Services = {}
    judge: JudgeForm | None = None
    simulator: ModelForm | None = None
    trials: _Many = 1
    concurrency: Annotated[int, Field(ge=1, le=10_000)] = 8
    token_budget: Annotated[int, Field(ge=1)] | None = None
    replay_ignore: Texts = []
    cases: list[CaseForm] = []
    dataset: Annotated[list[DatasetForm], many(DatasetForm)] = []


def json_schema() -> dict[str, Any]:
    schema = SpecForm.model_json_schema()
    # An absent check is not made, so its default would only mislead.
    for form in ("Expect", "ToolForm"):
        for check in schema["$defs"][form]["properties"].values():
            check.pop("default", None)
    schema["properties"]["$schema"] = {"type": "string"}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
