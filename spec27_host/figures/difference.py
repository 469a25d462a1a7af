"""The difference between two pass rates, paired by case, and its 95% interval.

The cases are fixed, and the noise is in their trials. At zero the interval is the Cochran, Mantel
and Haenszel test, which is McNemar's when each case has one trial.
"""

from collections.abc import Sequence
from statistics import fmean

from spec27_host.figures.rates import Z

Tally = tuple[float, int]
"""Trials passed, and trials scored."""
_TRIALS_TRIED = (*range(2, 11), 15, 20, 30, 50, 100)


def paired_difference(cases: Sequence[tuple[Tally, Tally]]) -> tuple[float, float, float]:
    """The second's rate less the first's, averaged over cases, then the interval's two ends."""
    changes, variance, inverse = [], 0.0, 0.0
    for (passed_a, scored_a), (passed_b, scored_b) in cases:
        a, b = passed_a / scored_a, passed_b / scored_b
        # Counting both at the smaller number keeps one side's lucky trial from passing for proof.
        trials, pooled = min(scored_a, scored_b), (a + b) / 2
        changes.append(b - a)
        variance += 4 * pooled * (1 - pooled) / (2 * trials - 1)
        inverse += 1 / trials
    difference, pairs, discord = fmean(changes), len(cases) ** 2 / inverse, variance / inverse

    def end(far: float) -> float:
        near = difference
        for _ in range(40):
            guess = (near + far) / 2
            # As in Wilson's interval, the variance is the guess's own, so it never shrinks to none.
            if (difference - guess) ** 2 <= Z**2 * (max(discord, abs(guess)) - guess**2) / pairs:
                near = guess
            else:
                far = guess
        return round(near, 6)

    return round(difference, 6), end(-1), end(1)


def trials_to_tell(cases: Sequence[tuple[Tally, Tally]]) -> int | None:
    """The fewest trials of each case, on both sides, with which these rates would be a clear drop.

    None if 100 would not do.
    """
    for trials in _TRIALS_TRIED:
        scaled = [
            ((a / scored_a * trials, trials), (b / scored_b * trials, trials))
            for (a, scored_a), (b, scored_b) in cases
        ]
        if paired_difference(scaled)[2] < 0:
            return trials
    return None
