"""The difference between two pass rates, paired by case, and its 95% interval.

The cases are treated as fixed, so the only noise is in their trials. Asking whether the interval
contains zero is the Cochran-Mantel-Haenszel test, which is McNemar's when each case has one trial.
"""

from collections.abc import Sequence
from statistics import fmean

from spec27_host.figures.rates import Z

Tally = tuple[float, int]
"""The numbers of one case's trials that passed, and that were scored."""
_CANDIDATE_TRIAL_COUNTS = (*range(2, 11), 15, 20, 30, 50, 100)


def paired_difference(cases: Sequence[tuple[Tally, Tally]]) -> tuple[float, float, float]:
    """Return B's pass rate minus A's, averaged over cases, and the two ends of its interval.

    Each item of `cases` holds one case's tally in A and its tally in B.
    """
    changes, variance, inverse_trials = [], 0.0, 0.0
    for (passed_a, scored_a), (passed_b, scored_b) in cases:
        a, b = passed_a / scored_a, passed_b / scored_b
        # Both sides count as having the smaller number of trials, so that a single lucky trial on
        # one side is not taken as proof.
        trials, pooled = min(scored_a, scored_b), (a + b) / 2
        changes.append(b - a)
        variance += 4 * pooled * (1 - pooled) / (2 * trials - 1)
        inverse_trials += 1 / trials
    difference = fmean(changes)
    effective_pairs = len(cases) ** 2 / inverse_trials
    discordant_share = variance / inverse_trials

    def interval_end(outside: float) -> float:
        """Find the end of the interval that lies towards `outside`, by bisection."""
        inside = difference
        for _ in range(40):
            guess = (inside + outside) / 2
            # As in Wilson's interval, the variance is computed at the guess, so it is never zero.
            pair_variance = max(discordant_share, abs(guess)) - guess**2
            if (difference - guess) ** 2 <= Z**2 * pair_variance / effective_pairs:
                inside = guess
            else:
                outside = guess
        return round(inside, 6)

    return round(difference, 6), interval_end(-1), interval_end(1)


def trials_to_tell(cases: Sequence[tuple[Tally, Tally]]) -> int | None:
    """Return how many trials of each case would make these pass rates a clear regression.

    The number is the smallest that would do, and applies to both sides. It is None if 100 trials
    would not be enough.
    """
    for trials in _CANDIDATE_TRIAL_COUNTS:
        scaled = [
            ((a / scored_a * trials, trials), (b / scored_b * trials, trials))
            for (a, scored_a), (b, scored_b) in cases
        ]
        _, _, upper_end = paired_difference(scaled)
        if upper_end < 0:
            return trials
    return None
