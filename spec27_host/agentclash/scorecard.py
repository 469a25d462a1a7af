"""Combine the results of a pack's validators and judges into dimensions and an overall score.

These checks read only the result, so a vote can update a verdict without asking a model.
"""

import msgspec
from msgspec.structs import replace

from spec27_host.agentclash.card import Scorecard, Weighted
from spec27_host.agentclash.measures import Measures, Value, holds, meets, weighted_mean
from spec27_host.agentclash.references import PackCheck
from spec27_host.engine.checks.check import Evidence, Needs
from spec27_host.records.cases import Case
from spec27_host.records.results import CheckResult, Lack, Result

_ABSENCE_REASONS = {
    "undecided": "A judge, a validator or a report of tool calls that it needs is missing.",
    "unavailable": "It has no data: no votes yet, or nothing that the agent reported.",
    "not_applicable": "It does not apply to this conversation.",
}


class DimensionCheck(PackCheck):
    """An advisory check that reports the score of one dimension."""

    needs: Needs = "checks"

    def __init__(self, card: Scorecard, dimension: Weighted) -> None:
        super().__init__("dimension", dimension.key)
        self._card, self._dimension = card, dimension

    async def run(self, evidence: Evidence) -> CheckResult:
        value = _measures(self._card, evidence).dimension(self._dimension)
        if isinstance(value, str):
            absent = None if value == "undecided" else value
            reads_tools = self._dimension.source in ("behavioral", "metric")
            is_unseen = reads_tools and not absent and evidence.transcript.tool_evidence != "whole"
            lacks: Lack | None = "tool_reports" if is_unseen else None
            return replace(
                self.undecided, absent=absent, reason=_ABSENCE_REASONS[value], lacks=lacks
            )
        threshold = self._dimension.threshold
        reason = "" if threshold is None else f"It needs {threshold:g}."
        passed = holds(self._dimension, value)
        return replace(self.undecided, passed=passed, score=round(value, 6), reason=reason)


class ScorecardCheck:
    """The check that decides a pack's case."""

    id = kind = "scorecard"
    needs: Needs = "checks"

    def __init__(self, card: Scorecard) -> None:
        self._card = card

    async def run(self, evidence: Evidence) -> CheckResult:
        card, transcript = self._card, evidence.transcript
        measures = _measures(card, evidence)
        values = [measures.dimension(dimension) for dimension in card.dimensions]
        # Give undecided dimensions full marks. If the conversation fails even so, it has failed.
        score, failure = _overall(
            card, [1.0 if value == "undecided" else value for value in values]
        )
        is_undecided = "undecided" in values
        passed: bool | None
        if transcript.broken or (failure and evidence.can_be_judged):
            passed = False
        elif is_undecided or score is None or not evidence.can_be_judged:
            passed = None
        else:
            passed = True
        lacks = None
        if is_undecided:
            lacks = next((check.lacks for check in evidence.results if check.lacks), None)
            # The score that is reported leaves the undecided dimensions out.
            score, _ = _overall(card, ["not_applicable" if v == "undecided" else v for v in values])
        return CheckResult(
            id=self.id,
            name="scorecard",
            kind=self.kind,
            passed=passed,
            score=None if passed is None else round(score or 0, 6),
            reason=failure or ("No dimension has a score." if score is None else ""),
            lacks=lacks,
        )


def add_figures(case: Case, result: Result) -> Result:
    """Add a pack's `metrics`, and the `validity` of its scoring."""
    card = msgspec.convert(next(c.value for c in case.expect if c.kind == "scorecard"), Scorecard)
    measures = Measures(card, result, result.checks)
    collected = {key: measures.collect(collector) for key, collector in card.metrics.items()}
    states = [*map(measures.dimension, card.dimensions), *collected.values(), *measures.validators]
    validity = "valid"
    if "undecided" in states:
        validity = "invalid"
    elif "unavailable" in states:
        validity = "degraded"
    metrics = {key: None if isinstance(value, str) else value for key, value in collected.items()}
    return replace(result, metrics=metrics, validity=validity)


def _measures(card: Scorecard, evidence: Evidence) -> Measures:
    assert isinstance(evidence.transcript, Result)
    return Measures(card, evidence.transcript, evidence.results)


def _overall(card: Scorecard, values: list[Value]) -> tuple[float | None, str]:
    """Return the overall score, and why it does not pass. The reason is empty if it passes."""
    pairs = list(zip(card.dimensions, values, strict=True))
    failed_gates = [part.key for part, value in pairs if part.gate and not holds(part, value)]
    if card.strategy == "weighted":
        score = 1.0 if set(values) == {"not_applicable"} else weighted_mean(pairs)
    elif failed_gates:
        score = 0.0
    else:
        rest = weighted_mean([(part, value) for part, value in pairs if not part.gate])
        score = 1.0 if rest is None else rest
    if failed_gates:
        return score, f"The gate {', '.join(failed_gates)} did not hold."
    if score is not None and not meets(card.threshold, score):
        return score, f"It scored {score:.3g}, and needs {card.threshold:g}."
    return score, ""
