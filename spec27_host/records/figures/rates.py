"""A pass rate, with its denominator and an interval that allows for trials of the same case."""

import math
from collections import Counter

import msgspec

Z = 1.959964  # The normal quantile for a 95% interval.


class Rate(msgspec.Struct, kw_only=True):
    """The verdict counts and the pass rate of a group of conversations."""

    total: int = 0
    passed: int = 0
    failed: int = 0
    unscored: int = 0
    broken: int = 0
    unrated: int = 0
    """Failures that are left out of the rate, since a pass could not have been decided."""
    scored: int = 0
    """The rate's denominator: the conversations that passed or failed, minus the unrated."""
    pass_rate: float | None = None
    interval: tuple[float, float] | None = None
    """Wilson's 95% interval, clustered by case."""


class RateTally:
    """Counts conversations towards one Rate."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._scored_by_case: Counter[str] = Counter()
        self._passed_by_case: Counter[str] = Counter()
        self._unnamed_cases: Counter[tuple[int, int]] = Counter()
        """How many cases without a name have each (passed, scored) pair."""

    def add(
        self,
        verdict: str,
        case: str | None,
        *,
        rated: bool = True,
        broken: bool = False,
        times: int = 1,
    ) -> None:
        """Count `times` conversations with this verdict.

        `case` is None for the only conversation of its case, because that case's name need not be
        kept.
        """
        self._counts["total"] += times
        self._counts[verdict] += times
        if broken:
            self._counts["broken"] += times
        if verdict == "failed" and not rated:
            self._counts["unrated"] += times
        elif verdict != "unscored" and case is None:
            self._unnamed_cases[int(verdict == "passed"), 1] += times
        elif verdict != "unscored" and case is not None:
            self._scored_by_case[case] += times
            self._passed_by_case[case] += times if verdict == "passed" else 0

    def rate(self, design_effect: float | None = None) -> Rate:
        """Return the rate so far. Give `design_effect` if the counts were not added by case."""
        rate = msgspec.convert(dict(self._counts), Rate)
        if scored := self._scored_by_case.total() + self._unnamed_cases.total():
            named = ((self._passed_by_case[case], n) for case, n in self._scored_by_case.items())
            cases = self._unnamed_cases + Counter(named)
            observations = max(1, scored / (design_effect or _design_effect(cases)))
            rate.scored, rate.pass_rate = scored, rate.passed / scored
            rate.interval = wilson(rate.pass_rate * observations, observations)
        return rate


def _design_effect(cases: Counter[tuple[int, int]]) -> float:
    """Estimate how many conversations are worth one independent observation.

    `cases` maps each (passed, scored) pair to the number of cases that have it. If the trials of
    a case always agree, they are together worth one observation. If they vary as much as the cases
    do, each trial is worth one. A few cases say little about which is true, so the estimate
    includes one further case whose trials all agree.
    """
    total = sum(scored * n for (_, scored), n in cases.items())
    rate = sum(passed * n for (passed, _), n in cases.items()) / total
    if_trials_agree = sum(scored**2 * n for (_, scored), n in cases.items()) / total
    if rate in (0, 1):
        return if_trials_agree
    spread = sum((passed - rate * scored) ** 2 * n for (passed, scored), n in cases.items())
    measured = min(if_trials_agree, max(1, spread / (total * rate * (1 - rate))))
    return ((cases.total() - 1) * measured + if_trials_agree) / cases.total()


def wilson(passed: float, n: float) -> tuple[float, float]:
    """Return Wilson's 95% interval for `passed` successes in `n` observations."""
    centre = (passed + Z**2 / 2) / (n + Z**2)
    half = Z * math.sqrt(max(0, passed * (n - passed)) / n + Z**2 / 4) / (n + Z**2)
    return round(max(0.0, centre - half), 6), round(min(1.0, centre + half), 6)
