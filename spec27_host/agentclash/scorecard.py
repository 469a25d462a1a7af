"""From the results of a pack's validators and judges to its dimensions and its overall score.

These read only the result, so that a vote can bring a verdict up to date with no model.
"""

import msgspec
from msgspec.structs import replace

from spec27_host.agentclash.card import Scorecard, Weighted
from spec27_host.agentclash.measures import Measures, Value, holds, meets, weighted_mean
from spec27_host.agentclash.references import PackCheck
from spec27_host.checks.check import Evidence, Needs
from spec27_host.records.cases import Case
from spec27_host.records.results import CheckResult, Lack, Result

_WHY = {
    "undecided": "A judge, a validator or a report of tool calls that it needs is missing.",
    "unavailable": "It has no data: no votes yet, or nothing that the agent reported.",
    "not_applicable": "It does not apply to this conversation.",
}


class DimensionCheck(PackCheck):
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
            return replace(self.undecided, absent=absent, reason=_WHY[value], lacks=lacks)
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
        # What is undecided is given its best. If the conversation fails even so, it has failed.
        score, fault = _overall(card, [1.0 if value == "undecided" else value for value in values])
        is_open = "undecided" in values
        passed: bool | None
        if transcript.broken or (fault and evidence.can_be_judged):
            passed = False
        else:
            passed = None if is_open or score is None or not evidence.can_be_judged else True
        if is_open:
            score, _ = _overall(card, ["not_applicable" if v == "undecided" else v for v in values])
        return CheckResult(
            id=self.id,
            name="scorecard",
            kind=self.kind,
            passed=passed,
            score=None if passed is None else round(score or 0, 6),
            reason=fault or ("No dimension has a score." if score is None else ""),
            lacks=next(filter(None, (c.lacks for c in evidence.results)), None)
            if is_open
            else None,
        )


def add_figures(case: Case, result: Result) -> Result:
    """Add a pack's `metrics`, and the `validity` of its scoring."""
    card = msgspec.convert(next(c.value for c in case.expect if c.kind == "scorecard"), Scorecard)
    measures = Measures(card, result, result.checks)
    collected = {key: measures.collect(collector) for key, collector in card.metrics.items()}
    states = [*map(measures.dimension, card.dimensions), *collected.values(), *measures.validators]
    validity = (
        "invalid" if "undecided" in states else "degraded" if "unavailable" in states else "valid"
    )
    metrics = {key: None if isinstance(value, str) else value for key, value in collected.items()}
    return replace(result, metrics=metrics, validity=validity)


def _measures(card: Scorecard, evidence: Evidence) -> Measures:
    assert isinstance(evidence.transcript, Result)
    return Measures(card, evidence.transcript, evidence.results)


def _overall(card: Scorecard, values: list[Value]) -> tuple[float | None, str]:
    """The score, and why it does not pass."""
    pairs = list(zip(card.dimensions, values, strict=True))
    shut = [part.key for part, value in pairs if part.gate and not holds(part, value)]
    if card.strategy == "weighted":
        score = 1.0 if set(values) == {"not_applicable"} else weighted_mean(pairs)
    else:
        rest = weighted_mean([(part, value) for part, value in pairs if not part.gate])
        score = 0.0 if shut else 1.0 if rest is None else rest
    if shut:
        return score, f"The gate {', '.join(shut)} did not hold."
    if score is not None and not meets(card.threshold, score):
        return score, f"It scored {score:.3g}, and needs {card.threshold:g}."
    return score, ""
