"""From a conversation's validators and judges to its dimensions and verdict.

It reads only the result, so that a vote can bring a verdict up to date with no model.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from spec27_host.records.results import Check, Result
from spec27_host.records.transcript import Usage
from spec27_host.specs.card import Scorecard, Weighted

# In order of precedence: a judge or check that failed, data that is lacking, nothing to score.
Absence = Literal["undecided", "unavailable", "not_applicable"]
Value = float | Absence

_DERIVED = ("scorecard", "dimension")
_SLACK = 1e-9  # Thresholds are inclusive, whatever the rounding.
_WHY = {
    "undecided": "A judge or validator that it needs gave no result.",
    "unavailable": "It has no data: no votes yet, or nothing that the agent reported.",
    "not_applicable": "It does not apply to this conversation.",
}


def conclude(card: Scorecard, result: Result) -> None:
    result.checks = [check for check in result.checks if check.kind not in _DERIVED]
    measures = _Measures(card, result)
    values = [measures.dimension(dimension) for dimension in card.dimensions]
    collected = {key: measures.collect(collector) for key, collector in card.metrics.items()}
    result.metrics = {key: None if isinstance(v, str) else v for key, v in collected.items()}
    # What is undecided is given its best. If the conversation fails even so, it has failed.
    score, fault = _overall(card, [1.0 if value == "undecided" else value for value in values])
    fault = fault or next((c.reason for c in result.checks if c.kind == "human"), "")
    is_open = "undecided" in values or score is None or not result.played_out
    if result.is_empty:
        result.verdict = "unscored"
    elif result.broken or (fault and result.played_out):
        result.verdict = "failed"
    else:
        result.verdict = "unscored" if is_open else "passed"
    if "undecided" in values:
        score, _ = _overall(card, ["not_applicable" if v == "undecided" else v for v in values])
    result.score = None if result.verdict == "unscored" else round(score or 0, 6)
    states = [*values, *collected.values(), *measures.validators]
    result.validity = (
        "invalid" if "undecided" in states else "degraded" if "unavailable" in states else "valid"
    )
    passed = None if result.verdict == "unscored" else result.verdict == "passed"
    reason = fault or ("No dimension has a score." if score is None else "")
    whole = Check(
        name="scorecard", kind="scorecard", passed=passed, score=result.score, reason=reason
    )
    dimensions = list(map(_as_check, card.dimensions, values))
    result.checks = [whole] * bool(fault) + result.checks + dimensions + [whole] * (not fault)


def _as_check(dimension: Weighted, value: Value) -> Check:
    name = f"dimension {dimension.key}"
    if isinstance(value, str):
        absent = None if value == "undecided" else value
        return Check(name=name, kind="dimension", passed=None, absent=absent, reason=_WHY[value])
    needs = "" if dimension.threshold is None else f"It needs {dimension.threshold:g}."
    passed = _holds(dimension, value)
    return Check(name=name, kind="dimension", passed=passed, score=round(value, 6), reason=needs)


def _holds(part: Weighted, value: Value) -> bool:
    if isinstance(value, str):
        return value == "not_applicable"
    return value >= (part.threshold or 0) - _SLACK


def _mean(pairs: Sequence[tuple[Weighted, Value]]) -> float | None:
    scored = [(value, part.weight) for part, value in pairs if not isinstance(value, str)]
    if not scored:
        return None
    values, weights = zip(*scored, strict=True)
    return fmean(values, weights if any(weights) else None)


def _overall(card: Scorecard, values: list[Value]) -> tuple[float | None, str]:
    """The score, and why it does not pass."""
    pairs = list(zip(card.dimensions, values, strict=True))
    shut = [part.key for part, value in pairs if part.gate and not _holds(part, value)]
    if card.strategy == "weighted":
        score = 1.0 if set(values) == {"not_applicable"} else _mean(pairs)
    else:
        rest = _mean([(part, value) for part, value in pairs if not part.gate])
        score = 0.0 if shut else 1.0 if rest is None else rest
    if shut:
        return score, f"The gate {', '.join(shut)} did not hold."
    if score is not None and score < (card.threshold or 0) - _SLACK:
        return score, f"It scored {score:.3g}, and needs {card.threshold:g}."
    return score, ""


def _worst_absence(values: Sequence[Value]) -> Absence | None:
    return (
        "undecided" if "undecided" in values else "unavailable" if "unavailable" in values else None
    )


class _Measures:
    def __init__(self, card: Scorecard, result: Result) -> None:
        self._card = card
        self._result = result
        self._checks = {check.name: check for check in result.checks}
        self.validators = [self._of(f"validator {v.key}") for v in card.validators]

    def _of(self, name: str) -> Value:
        check = self._checks[name]
        return check.score if check.score is not None else check.absent or "undecided"

    def _average(self, values: Sequence[Value]) -> Value:
        numbers = [value for value in values if not isinstance(value, str)]
        return _worst_absence(values) or (fmean(numbers) if numbers else "not_applicable")

    def dimension(self, dimension: Weighted) -> Value:
        result = self._result
        match dimension.source:
            case "validators":
                return self._average([self._of(f"validator {key}") for key in dimension.parts])
            case "llm_judge":
                return self._of(f"judge {dimension.parts[0]}")
            case "reliability":
                return float(not (result.broken or self.collect("run_failure_count")))
            case "human_preference":
                return "unavailable" if result.human_preference is None else result.human_preference
            case "behavioral":
                pairs = [(signal, self._signal(signal.key)) for signal in self._card.signals]
                shut = any(s.gate and not _holds(s, value) for s, value in pairs)
                return _worst_absence([v for _, v in pairs]) or (
                    0.0 if shut else _mean(pairs) or 0.0
                )
        fixed = {"latency": "run_total_latency_ms", "cost": "run_model_cost_usd"}
        value = self.collect(fixed.get(dimension.source) or self._card.metrics[dimension.parts[0]])
        if isinstance(value, str) or dimension.span is None:
            return value
        best, worst = dimension.span
        return min(1.0, max(0.0, (worst - value) / (worst - best)))

    def _signal(self, key: str) -> Value:
        turns = self._result.turns
        if not key.startswith("recovery"):
            # These rate a loop of tool calls in ways that a chat agent's reports cannot show.
            return "unavailable" if any(turn.tool_calls for turn in turns) else 1.0
        for value in self.validators if any(turn.mismatch for turn in turns) else ():
            if value != "not_applicable" and value != 1:
                return value if isinstance(value, str) else 0.0
        return 1.0

    def collect(self, collector: str) -> Value:
        result = self._result
        if collector.startswith("behavioral_"):
            return self._signal(collector.removeprefix("behavioral_"))
        used = result.usage.get("agent", Usage())
        tokens = {"input": used.input_tokens, "output": used.output_tokens}
        values: dict[str, Value] = {
            "validator_pass_rate": self._average(self.validators),
            "run_total_latency_ms": 1000 * sum(turn.seconds for turn in result.turns),
            "run_tool_call_count": sum(len(turn.tool_calls) for turn in result.turns),
            "run_model_cost_usd": "unavailable" if used.cost is None else used.cost,
            "run_completed_successfully": float(not result.broken),
            "run_failure_count": result.broken + sum(len(turn.attempts) for turn in result.turns),
        }
        if collector.endswith("_tokens"):
            return tokens.get(collector.split("_")[1], used.tokens) if used.calls else "unavailable"
        return values[collector]
