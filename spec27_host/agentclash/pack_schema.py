"""The schema of an AgentClash pack. Each class validates one block of the YAML file."""

from typing import Annotated, Any, Literal

from pydantic import Field

from spec27_host.specs.forms import Data, Form, Name, Positive, Text, Texts, Words
from spec27_host.specs.manifest import Manifest

Share = Annotated[float, Field(ge=0, le=1)]
Number = Annotated[float, Field(allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]


class ValidatorForm(Form):
    key: Name
    type: Words
    target: Words
    expected_from: Text = ""
    config: Data = {}


class MetricForm(Form):
    key: Name
    type: Literal["numeric", "text", "boolean"]
    collector: Words
    unit: Text = ""


class Scale(Form):
    min: Number = 1
    max: Number = 5


class Consensus(Form):
    aggregation: Literal["mean", "median", "majority_vote", "unanimous"]


class PackJudgeForm(Form):
    key: Name
    mode: Literal["assertion", "rubric", "reference", "n_wise"]
    model: Words | None = None
    models: Texts = []
    samples: Annotated[int, Field(ge=0, le=10)] = 3
    context_from: Texts = []
    timeout_ms: Annotated[Number, Field(ge=0)] = 0
    assertion: Text = ""
    expect: bool = True
    rubric: Text = ""
    score_scale: Scale | None = None
    reference_from: Words | None = None
    prompt: Text = ""
    consensus: Consensus | None = None
    anti_gaming_clauses: Texts = []
    output_schema: Any = None
    position_debiasing: bool = False


class SignalForm(Form):
    key: Literal["recovery_behavior", "exploration_efficiency", "error_cascade", "scope_adherence"]
    weight: Positive
    gate: bool = False
    pass_threshold: Share | None = None


class Behavioral(Form):
    signals: list[SignalForm] = []


class RuntimeLimits(Form):
    max_total_tokens: Count | None = None
    max_cost_usd: Positive | None = None
    max_duration_ms: Positive | None = None
    max_iterations: Annotated[int, Field(ge=1, le=1000)] | None = None


class Span(Form):
    target: Number
    max: Number


class DimensionForm(Form):
    shorthand = "key"

    key: Name
    source: (
        Literal[
            "validators",
            "llm_judge",
            "behavioral",
            "metric",
            "latency",
            "cost",
            "reliability",
            "human_preference",
        ]
        | None
    ) = None
    weight: Annotated[Number, Field(ge=0)] = 1
    gate: bool = False
    pass_threshold: Share | None = None
    better_direction: Literal["higher", "lower"] | None = None
    validators: Texts = []
    judge_key: Text = ""
    metric: Text = ""
    normalization: Span | None = None


class JudgeLimits(Form):
    max_samples_per_judge: Count = 10
    max_tokens: Count | None = None
    max_calls_usd: Positive | None = None


class ScorecardForm(Form):
    dimensions: Annotated[list[DimensionForm], Field(min_length=1)]
    strategy: Literal["weighted", "hybrid", "binary"] = "weighted"
    pass_threshold: Share | None = None
    normalization: dict[Literal["latency", "cost"], dict[str, Number]] = {}
    judge_limits: JudgeLimits | None = None


class EvaluationForm(Form):
    name: Words
    version_number: Count
    judge_mode: Literal["deterministic", "llm_judge", "hybrid"]
    validators: Annotated[list[ValidatorForm], Field(min_length=1)]
    scorecard: ScorecardForm
    metrics: list[MetricForm] = []
    llm_judges: list[PackJudgeForm] = []
    behavioral: Behavioral | None = None
    runtime_limits: RuntimeLimits | None = None
    pricing: Any = None
    post_execution_checks: Any = None


class Entry(Form):
    key: Name
    kind: Text = ""
    value: Any = None
    source: Text = ""
    artifact_key: Any = None
    path: Any = None


class PackCase(Form):
    challenge_key: Name
    case_key: Name | None = None
    item_key: Name | None = None
    user_simulator: Manifest
    payload: Data = {}
    inputs: list[Entry] = []
    expectations: list[Entry] = []
    case_timeout_seconds: Annotated[Number, Field(ge=0)] = 0
    artifacts: Any = None
    assets: Any = None


class InputSet(Form):
    key: Name
    name: Words
    cases: Annotated[list[Any], Field(min_length=1)]


class Challenge(Form):
    key: Name
    title: Words
    category: Name
    difficulty: Literal["easy", "medium", "hard", "expert"]
    instructions: Text | None = None
    assets: Any = None
    artifact_refs: Any = None


class About(Form):
    slug: Name
    name: Name
    family: Words


class Version(Form):
    number: Count
    execution_mode: Text = "native"
    assets: Any = None
