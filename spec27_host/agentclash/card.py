"""The records that say how a pack scores a conversation. Runs store them with each case."""

from typing import Any

import msgspec
from msgspec.structs import replace

from spec27_host.records.cases import Case, Expectation, Record

KINDS = ("validator", "judge", "scorecard")
"""The kinds of check that a pack adds under a case's `expect`."""


class Validator(Record):
    """A check that compares some evidence, `target`, with an expected value, without a model.

    `target` and `expected` are references, such as `final_output` or `literal:TEXT`.
    """

    key: str
    type: str
    target: str
    expected: str = ""
    config: dict[str, Any] = {}
    evidence: dict[str, str] = {}
    """The text of each of its references to the case."""

    @property
    def sources(self) -> list[str]:
        """The references to the text that is checked, and to the text that is expected."""
        return ["tool_calls" if self.type == "tool_call_assertion" else self.target, self.expected]


class PackJudge(Record):
    """One of a pack's `llm_judges`: an assertion to decide, or a rubric to score by."""

    key: str
    mode: str
    models: list[str]
    question: str
    samples: int = 3
    context: list[str] = []
    reference: str | None = None
    expect: bool = True
    scale: tuple[float, float] = (1, 5)
    clauses: list[str] = []
    aggregation: str = "mean"
    timeout: float = 60
    token_limit: int | None = None
    evidence: dict[str, str] = {}

    @property
    def sources(self) -> list[str]:
        """The references to everything that the judge is shown."""
        return [*self.context, *filter(None, [self.reference])]


class Weighted(Record):
    """A weighted part of a score: a dimension, or one of the behavioural signals.

    If it is a `gate`, it must reach its `threshold` whatever the other parts score.
    """

    key: str
    weight: float = 1
    gate: bool = False
    threshold: float | None = None
    source: str = ""
    parts: list[str] = []
    """The keys of its validators, or of its judge or metric."""
    span: tuple[float, float] | None = None
    """The values of its metric that score 1 and 0."""


class Scorecard(Record):
    """How the results of the validators and judges add up."""

    dimensions: list[Weighted]
    metrics: dict[str, str] = {}
    """For each metric's key, its collector, which is AgentClash's name for what is measured."""
    signals: list[Weighted] = []
    strategy: str = "weighted"
    threshold: float | None = None


class Scoring(Scorecard, kw_only=True):
    """All of a pack's scoring, for one case."""

    validators: list[Validator]
    judges: list[PackJudge] = []
    judge_tokens: int | None = None
    evidence: dict[str, str] = {}
    """The text of each reference to the case."""

    def as_checks(self) -> list[Expectation]:
        """Return the validators, the judges and the scorecard as entries of a case's `expect`."""

        def evidence_for(part: Validator | PackJudge) -> dict[str, str]:
            return {name: self.evidence[name] for name in part.sources if name in self.evidence}

        parts: list[tuple[str, Record]] = [
            *(("validator", replace(v, evidence=evidence_for(v))) for v in self.validators),
            *(
                ("judge", replace(j, evidence=evidence_for(j), token_limit=self.judge_tokens))
                for j in self.judges
            ),
            ("scorecard", msgspec.convert(self, Scorecard, from_attributes=True)),
        ]
        return [Expectation(kind=kind, value=_as_json(part)) for kind, part in parts]


def _as_json(record: Record) -> Any:
    """Return a record as plain data, just as it will be once it is stored and read again."""
    return msgspec.json.decode(msgspec.json.encode(record))


def is_from_a_pack(case: Case) -> bool:
    return any(check.kind in KINDS for check in case.expect)


def judge_models(case: Case) -> set[str]:
    """Return the names of the models that a case's pack judges use."""
    return {
        name for check in case.expect if check.kind == "judge" for name in check.value["models"]
    }


def with_judge_model(case: Case, name: str) -> Case:
    """Return the case with one model in place of the models that its judges name."""
    if not judge_models(case):
        return case
    checks = [
        replace(check, value=check.value | {"models": [name]}) if check.kind == "judge" else check
        for check in case.expect
    ]
    return replace(case, expect=checks)


def reads_traffic(case: Case) -> bool:
    """Whether a pack scores a case by its tool calls, its tokens or its cost."""
    for check in (check for check in case.expect if check.kind in KINDS):
        value = check.value
        words = [value.get("type"), value.get("target"), *value.get("context", ())]
        words += [
            *value.get("metrics", {}).values(),
            *(d.get("source") for d in value.get("dimensions", ())),
        ]
        if any(
            part in (word or "")
            for word in words
            for part in ("tool_call", "token", "cost", "behavioral")
        ):
            return True
    return False
