"""How far the judge agrees with people."""

from collections import defaultdict
from statistics import fmean

import msgspec

from spec27_host.figures.rates import wilson
from spec27_host.records.results import JUDGED_KINDS, Result
from spec27_host.store import reviews
from spec27_host.store.store import Store

_MOST_REVIEWS = 1000
_WORST = 5


class Pair(msgspec.Struct):
    """Both scores are from 1 to 5."""

    run_agent_id: str
    case: str
    people: float
    judge: float
    notes: str


class Agreement(msgspec.Struct):
    sample_size: int
    agreement: float | None = None
    """The share on which both are at 3 or above, or both below."""
    interval: tuple[float, float] | None = None
    mean_difference: float | None = None
    worst: list[Pair] = []

    def describe(self) -> str:
        if self.interval is None:
            return "No review has a judge's score to be compared with yet."
        return (
            f"The judge agrees with people on {self.agreement:.0%} of {self.sample_size} reviewed "
            f"(95% interval {self.interval[0]:.0%} to {self.interval[1]:.0%}). "
            f"On the scale of 1 to 5 they differ by {self.mean_difference:.2f} on average."
        )


def agreement(store: Store, workspace: str) -> Agreement:
    grouped: dict[tuple[str, str], list[reviews.Review]] = defaultdict(list)
    newest = reviews.newest(store, workspace, _MOST_REVIEWS)
    results = reviews.results(store, [review.run_agent_id for review in newest])
    for review in (review for review in newest if review.run_agent_id in results):
        judge, checks = f"judge {review.rubric_key}", results[review.run_agent_id].checks
        # A client's rubrics need not be our judges, and then it speaks of the whole.
        is_known = any(check.name == judge for check in checks)
        grouped[review.run_agent_id, judge if is_known else ""].append(review)
    pairs = []
    for (name, rubric), own in grouped.items():
        if (score := _judges_score(results[name], rubric)) is not None:
            people = fmean(review.score for review in own)
            pairs.append(Pair(name, results[name].case, people, 1 + 4 * score, own[0].notes))
    if not pairs:
        return Agreement(0)
    agreed = sum((pair.people >= 3) == (pair.judge >= 3) for pair in pairs)
    pairs.sort(key=lambda pair: -abs(pair.people - pair.judge))
    difference = fmean(abs(pair.people - pair.judge) for pair in pairs)
    worst = [pair for pair in pairs[:_WORST] if abs(pair.people - pair.judge) > 1]
    return Agreement(len(pairs), agreed / len(pairs), wilson(agreed, len(pairs)), difference, worst)


def _judges_score(result: Result, rubric: str) -> float | None:
    """None unless a model has judged it."""
    judged = [check for check in result.checks if check.kind in JUDGED_KINDS and not check.absent]
    judged = [check for check in judged if rubric in ("", check.name)]
    if not judged:
        return None
    scores = [c.passed if c.score is None else c.score for c in judged]
    return None if None in scores else fmean(float(score or 0) for score in scores)
