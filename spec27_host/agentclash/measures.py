"""The values that a pack's dimensions and metrics have in one conversation."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from spec27_host.agentclash.card import Scorecard, Weighted
from spec27_host.records.results import CheckResult, Result
from spec27_host.records.transcript import Usage

# Why there is no number, from the most serious: a judge or validator gave no result, the data is
# missing, or there is nothing to score.
Absence = Literal["undecided", "unavailable", "not_applicable"]
Value = float | Absence

_ROUNDING = 1e-9


def meets(threshold: float | None, value: float) -> bool:
    """Whether a value reaches a threshold, allowing for floating-point rounding."""
    return value >= (threshold or 0) - _ROUNDING


def holds(part: Weighted, value: Value) -> bool:
    """Whether a part reaches its threshold. A part that is not applicable also holds."""
    if isinstance(value, str):
        return value == "not_applicable"
    return meets(part.threshold, value)


def weighted_mean(pairs: Sequence[tuple[Weighted, Value]]) -> float | None:
    """Return the weighted mean of the values that are numbers, or None if there are none."""
    scored = [(value, part.weight) for part, value in pairs if not isinstance(value, str)]
    if not scored:
        return None
    values, weights = zip(*scored, strict=True)
    return fmean(values, weights if any(weights) else None)


def _worst_absence(values: Sequence[Value]) -> Absence | None:
    """Return the most serious absence among the values. `not_applicable` does not count."""
    if "undecided" in values:
        return "undecided"
    return "unavailable" if "unavailable" in values else None


class Measures:
    """Computes a scorecard's dimensions and metrics from one conversation and its checks."""

    def __init__(self, card: Scorecard, result: Result, checks: list[CheckResult]) -> None:
        self._card = card
        self._result = result
        self._checks = {check.id: check for check in checks}
        self.validators = [
            self._value_of_check(check.id) for check in checks if check.kind == "validator"
        ]

    def _value_of_check(self, id: str) -> Value:
        check = self._checks[id]
        return check.score if check.score is not None else check.absent or "undecided"

    def _average(self, values: Sequence[Value]) -> Value:
        numbers = [value for value in values if not isinstance(value, str)]
        return _worst_absence(values) or (fmean(numbers) if numbers else "not_applicable")

    def dimension(self, dimension: Weighted) -> Value:
        """Return a dimension's score, or why it has none."""
        result = self._result
        match dimension.source:
            case "validators":
                return self._average(
                    [self._value_of_check(f"validator/{key}") for key in dimension.parts]
                )
            case "llm_judge":
                return self._value_of_check(f"judge/{dimension.parts[0]}")
            case "reliability":
                return float(not (result.broken or self.collect("run_failure_count")))
            case "human_preference":
                return "unavailable" if result.human_preference is None else result.human_preference
            case "behavioral":
                return self._behavioral()
        fixed = {"latency": "run_total_latency_ms", "cost": "run_model_cost_usd"}
        collector = fixed.get(dimension.source) or self._card.metrics[dimension.parts[0]]
        value = self.collect(collector)
        if collector == "run_tool_call_count" and value == "unavailable" and dimension.gate:
            return "undecided"  # The gate can neither hold nor fail without reports.
        if isinstance(value, str) or dimension.span is None:
            return value
        best, worst = dimension.span
        return min(1.0, max(0.0, (worst - value) / (worst - best)))

    def _behavioral(self) -> Value:
        """Return the weighted mean of the signals, or 0 if one that is a gate does not hold."""
        pairs = [(s, self._signal(s.key, is_scored=True)) for s in self._card.signals]
        if absence := _worst_absence([value for _, value in pairs]):
            return absence
        if any(signal.gate and not holds(signal, value) for signal, value in pairs):
            return 0.0
        return weighted_mean(pairs) or 0.0

    def _signal(self, key: str, is_scored: bool = False) -> Value:
        """Return the value of a behavioural signal.

        Recovery is 1 if no turn mismatched, or if every validator has full marks even so.
        """
        turns = self._result.turns
        if not key.startswith("recovery"):
            # The other signals rate how tools are used, which reports of the calls do not show.
            has_no_calls = not any(turn.tool_calls for turn in turns)
            if has_no_calls and self._result.tool_evidence == "whole":
                return 1.0
            return "undecided" if is_scored else "unavailable"
        if not any(turn.mismatch for turn in turns):
            return 1.0
        for value in self.validators:
            if value != "not_applicable" and value != 1:
                return value if isinstance(value, str) else 0.0
        return 1.0

    def collect(self, collector: str) -> Value:
        """Return the value of the metric that AgentClash calls `collector`."""
        result = self._result
        if collector.startswith("behavioral_"):
            return self._signal(collector.removeprefix("behavioral_"))
        calls = sum(len(turn.tool_calls) for turn in result.turns)
        used = result.usage.get("agent", Usage())
        tokens = {"input": used.input_tokens, "output": used.output_tokens}
        values: dict[str, Value] = {
            "validator_pass_rate": self._average(self.validators),
            "run_total_latency_ms": 1000 * sum(turn.seconds for turn in result.turns),
            "run_tool_call_count": "unavailable" if result.tool_evidence != "whole" else calls,
            "run_model_cost_usd": "unavailable" if used.cost is None else used.cost,
            "run_completed_successfully": float(not result.broken),
            "run_failure_count": int(result.broken)
            + sum(len(turn.attempts) for turn in result.turns),
        }
        if collector.endswith("_tokens"):
            return tokens.get(collector.split("_")[1], used.tokens) if used.calls else "unavailable"
        return values[collector]
