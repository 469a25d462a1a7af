"""Check `--max-rise`: whether an agent's tokens, cost or latency rose by more than a limit."""

import re
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from spec27_host.records.errors import ConfigError
from spec27_host.records.results import Result

MEASURES = ("tokens", "cost", "latency")
_LIMIT = re.compile(r"\s*(\w+)\s*=\s*\+?(\d{1,9}(?:\.\d+)?)\s*%\s*")
_WHY_MISSING = {
    "tokens": "has no count of the agent's tokens. Run it with --observe.",
    "cost": "has no cost for the agent. Run it with --observe, or have the agent report its cost.",
    "latency": "has no times of its own. Compare live runs, as stored or as --json wrote them.",
}


class Rise(msgspec.Struct, kw_only=True):
    """One limit on a rise, and what was measured. `a` and `b` are means per conversation."""

    measure: str
    limit: float
    """As a share: 0.2 is 20%."""
    a: float | None = None
    b: float | None = None
    rise: float | None = None
    """The change from `a` to `b`, as a share of `a`. None if `a` is zero."""
    passed: bool | None = None
    """None if the figures are missing or incomplete."""
    reason: str = ""


class Spending(msgspec.Struct):
    """Adds up the tokens, cost and latency of one case's finished conversations, on a side."""

    count: int = 0
    totals: dict[str, float] = {}
    calls_no_model: bool = False
    incomplete: set[str] = set()
    """The measures whose totals are incomplete."""

    def _spend(self, measure: str, amount: float) -> None:
        self.totals[measure] = self.totals.get(measure, 0.0) + amount

    def add(self, result: Result) -> None:
        self.count += 1
        turns = [turn for turn in result.turns if turn.reply is not None]
        if result.replayed or not all(turn.is_timed for turn in turns):
            self.incomplete.add("latency")
        else:
            self._spend("latency", sum(turn.seconds for turn in result.turns))
        if usage := result.usage.get("agent"):
            self._spend("tokens", usage.tokens)
            if usage.cost is not None:
                self._spend("cost", usage.cost)
        elif result.view == "whole":  # The gateway saw all traffic, and no model call.
            self.calls_no_model = True
        if any(turn.usage and not turn.usage.has_whole_cost for turn in turns):
            self.incomplete.add("cost")
        if result.view == "partial":
            self.incomplete |= {"tokens", "cost"}

    def mean(self, measure: str) -> float | None:
        """Return the mean per conversation, or None if no conversation reported this measure."""
        return self.totals[measure] / self.count if measure in self.totals else None


def parse_limits(written: Iterable[str]) -> dict[str, float]:
    """Read the values of --max-rise, as in `tokens=20%` or `tokens=20%,cost=10%`."""
    limits = {}
    for part in (part for text in written for part in text.split(",")):
        found = _LIMIT.fullmatch(part)
        if not found or found[1].lower() not in MEASURES:
            raise ConfigError(
                f"--max-rise {part} is not a limit. Give tokens, cost or latency and a "
                "percentage, as in tokens=20%."
            )
        limits[found[1].lower()] = float(found[2]) / 100
    return limits


def rises(limits: Mapping[str, float], cases: Sequence[tuple[Spending, Spending]]) -> list[Rise]:
    """Check each limit. `cases` holds A's and B's totals for each case that both sides played."""
    return [_rise(Rise(measure=name, limit=limit), cases) for name, limit in limits.items()]


def _rise(rise: Rise, cases: Sequence[tuple[Spending, Spending]]) -> Rise:
    """Fill in the figures and the outcome of a `rise` that has only its measure and limit."""
    measure = rise.measure
    for index, side in enumerate("AB"):
        if all(case[index].mean(measure) is None for case in cases):
            rise.reason = f"{side} {_WHY_MISSING[measure]}" if cases else "No case was compared."
            return rise
    means = [(a.mean(measure) or 0, b.mean(measure) or 0) for a, b in cases]
    before, after = (sum(side) / len(means) for side in zip(*means, strict=True))
    rise.a, rise.b = round(before, 10), round(after, 10)
    if before:
        rise.rise = round(after / before - 1, 6)
        rise.passed = rise.rise <= round(rise.limit, 6)
    else:
        rise.passed = after == 0
    # An incomplete total is too low. In B that could hide a rise, and in A it could invent one.
    if rise.passed:
        side = "B"
        is_in_doubt = any(
            measure in b.incomplete or _stopped_reporting(measure, a, b) for a, b in cases
        )
    else:
        side = "A"
        is_in_doubt = any(measure in a.incomplete for a, _ in cases)
    if is_in_doubt:
        rise.passed, rise.reason = None, f"For some conversations, {side} {_WHY_MISSING[measure]}"
    return rise


def _stopped_reporting(measure: str, a: Spending, b: Spending) -> bool:
    """Return whether A reports this measure and B does not, although B may have called a model."""
    return bool(a.mean(measure)) and b.mean(measure) is None and not b.calls_no_model
