"""Whether an agent's tokens, cost or latency rose by more than a stated share."""

import re
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from spec27_host.records.errors import ConfigError
from spec27_host.records.results import Result

MEASURES = ("tokens", "cost", "latency")
_LIMIT = re.compile(r"\s*(\w+)\s*=\s*\+?(\d{1,9}(?:\.\d+)?)\s*%\s*")
_NO_FIGURE = {
    "tokens": "has no count of the agent's tokens. Run it with --observe.",
    "cost": "has no cost for the agent. Run it with --observe, or have the agent report its cost.",
    "latency": "has no times of its own, since it was replayed or imported. Run it live.",
}


class Rise(msgspec.Struct, kw_only=True):
    """One limit, and what was measured. `a` and `b` are means for one conversation."""

    measure: str
    limit: float
    """As a share: 0.2 is 20%."""
    a: float | None = None
    b: float | None = None
    rise: float | None = None
    """None if `a` is zero."""
    passed: bool | None = None
    """None if the figures are missing or are not whole."""
    reason: str = ""


class Spending:
    """What one side's scored conversations of one case used."""

    def __init__(self) -> None:
        self._count = 0
        self._totals: dict[str, float] = {}
        self.calls_no_model = False
        self.lacking: set[str] = set()
        """The measures of which some part went uncounted."""

    def add(self, result: Result) -> None:
        self._count += 1
        turns = [turn for turn in result.turns if turn.reply is not None]
        if result.replayed or not all(turn.is_timed for turn in turns):
            self.lacking.add("latency")
        else:
            self._add("latency", sum(turn.seconds for turn in result.turns))
        if usage := result.usage.get("agent"):
            self._add("tokens", usage.tokens)
            if usage.cost is not None:
                self._add("cost", usage.cost)
        elif result.view == "whole":  # It was seen to call no model.
            self.calls_no_model = True
        if any(turn.usage and turn.usage.cost is None for turn in turns):
            self.lacking.add("cost")
        if result.view == "partial":
            self.lacking |= {"tokens", "cost"}

    def mean(self, measure: str) -> float | None:
        """None if no conversation gave a figure."""
        return self._totals[measure] / self._count if measure in self._totals else None

    def _add(self, measure: str, amount: float) -> None:
        self._totals[measure] = self._totals.get(measure, 0) + amount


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
    """`cases` has the two sides of each case that both scored."""
    return [_rise(Rise(measure=name, limit=limit), cases) for name, limit in limits.items()]


def _rise(found: Rise, cases: Sequence[tuple[Spending, Spending]]) -> Rise:
    measure = found.measure
    for index, side in enumerate("AB"):
        if all(case[index].mean(measure) is None for case in cases):
            found.reason = f"{side} {_NO_FIGURE[measure]}" if cases else "No case was compared."
            return found
    means = [(a.mean(measure) or 0, b.mean(measure) or 0) for a, b in cases]
    before, after = (sum(side) / len(means) for side in zip(*means, strict=True))
    found.a, found.b = round(before, 10), round(after, 10)
    found.rise = round(after / before - 1, 6) if before else None
    found.passed = after == 0 if found.rise is None else found.rise <= round(found.limit, 6)
    # A figure that lacks a part is too low. In B that could hide a rise, and in A invent one.
    if found.passed:
        side, is_lacking = (
            "B",
            any(measure in b.lacking or _stopped(measure, a, b) for a, b in cases),
        )
    else:
        side, is_lacking = "A", any(measure in a.lacking for a, _ in cases)
    if is_lacking:
        found.passed, found.reason = None, f"For some conversations, {side} {_NO_FIGURE[measure]}"
    return found


def _stopped(measure: str, a: Spending, b: Spending) -> bool:
    """Whether B no longer reports a figure that A did."""
    return bool(a.mean(measure)) and b.mean(measure) is None and not b.calls_no_model
