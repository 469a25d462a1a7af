"""How far the judge agrees with people."""

from collections import defaultdict
from statistics import fmean

import msgspec

from spec27_host.records.figures.rates import wilson
from spec27_host.records.results import JUDGED_KINDS, Result
from spec27_host.store import reviews
from spec27_host.store.store import Store

_MAX_REVIEWS = 1000
_MAX_WORST_PAIRS = 5


class Pair(msgspec.Struct):
    """The scores that people and the judge gave one conversation, both from 1 to 5."""

    run_agent_id: str
    case: str
    people: float
    judge: float
    notes: str


class Agreement(msgspec.Struct):
    """How well the judge's scores agree with people's reviews."""

    sample_size: int
    agreement: float | None = None
    """The share of pairs in which both scores are 3 or above, or both are below 3."""
    interval: tuple[float, float] | None = None
    mean_difference: float | None = None
    worst: list[Pair] = []
    """The pairs that differ most, among those that differ by more than 1."""

    def describe(self) -> str:
        if self.interval is None:
            return "No reviewed conversation has a judge's score to compare with yet."
        return (
            f"The judge agrees with people on {self.agreement:.0%} of {self.sample_size} reviewed "
            f"(95% interval {self.interval[0]:.0%} to {self.interval[1]:.0%}). "
            f"On the scale of 1 to 5 they differ by {self.mean_difference:.2f} on average."
        )


def agreement(store: Store, workspace: str) -> Agreement:
    """Compare a workspace's newest reviews with the judge's scores."""
    grouped: dict[tuple[str, str], list[reviews.Review]] = defaultdict(list)
    newest = reviews.newest(store, workspace, _MAX_REVIEWS)
    results = reviews.results(store, [review.run_agent_id for review in newest])
    for review in (review for review in newest if review.run_agent_id in results):
        judge, checks = f"judge {review.rubric_key}", results[review.run_agent_id].checks
        # A review whose rubric names none of the judges applies to the whole conversation.
        is_known = any(check.name == judge for check in checks)
        grouped[review.run_agent_id, judge if is_known else ""].append(review)
    pairs = []
    for (name, rubric), its_reviews in grouped.items():
        if (score := _judges_score(results[name], rubric)) is not None:
            people = fmean(review.score for review in its_reviews)
            pairs.append(
                Pair(name, results[name].case, people, 1 + 4 * score, its_reviews[0].notes)
            )
    if not pairs:
        return Agreement(0)
    agreed = sum((pair.people >= 3) == (pair.judge >= 3) for pair in pairs)
    pairs.sort(key=lambda pair: -abs(pair.people - pair.judge))
    difference = fmean(abs(pair.people - pair.judge) for pair in pairs)
    worst = [pair for pair in pairs[:_MAX_WORST_PAIRS] if abs(pair.people - pair.judge) > 1]
    return Agreement(len(pairs), agreed / len(pairs), wilson(agreed, len(pairs)), difference, worst)


def _judges_score(result: Result, rubric: str) -> float | None:
    """Return the judge's mean score from 0 to 1, or None if no model has judged the result."""
    judged = [check for check in result.checks if check.kind in JUDGED_KINDS and not check.absent]
    judged = [check for check in judged if rubric in ("", check.name)]
    if not judged:
        return None
    scores = [c.passed if c.score is None else c.score for c in judged]
    return None if None in scores else fmean(float(score or 0) for score in scores)
