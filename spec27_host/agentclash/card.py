"""How a pack scores a conversation, and the checks that this becomes. Runs store these records."""

from typing import Any

import msgspec
from msgspec.structs import replace

from spec27_host.records.cases import Case, Expectation, Record

KINDS = ("validator", "judge", "scorecard")
"""The kinds of check that a pack adds under a case's `expect`."""


class Validator(Record):
    key: str
    type: str
    target: str
    expected: str = ""
    config: dict[str, Any] = {}
    evidence: dict[str, str] = {}
    """The text of each of its references to the case."""

    @property
    def sources(self) -> list[str]:
        return ["tool_calls" if self.type == "tool_call_assertion" else self.target, self.expected]


class PackJudge(Record):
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
        return [*self.context, *filter(None, [self.reference])]


class Weighted(Record):
    """A dimension, or one of the behavioural signals."""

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
    """The collector of each."""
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
    """As it will be once it has been stored and read again."""
    return msgspec.json.decode(msgspec.json.encode(record))


def is_from_a_pack(case: Case) -> bool:
    return any(check.kind in KINDS for check in case.expect)


def judge_models(case: Case) -> set[str]:
    return {
        name for check in case.expect if check.kind == "judge" for name in check.value["models"]
    }


def with_judge_model(case: Case, name: str) -> Case:
    """The case with one model in place of those that its judges name."""
    if not judge_models(case):
        return case
    checks = [
        replace(check, value=check.value | {"models": [name]}) if check.kind == "judge" else check
        for check in case.expect
    ]
    return replace(case, expect=checks)
