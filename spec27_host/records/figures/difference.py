"""The difference between two pass rates, paired by case, and its 95% interval.

The cases are treated as fixed, so the only noise is in their trials. Asking whether the interval
contains zero is the Cochran-Mantel-Haenszel test, which is McNemar's when each case has one trial.
"""

from collections.abc import Sequence

from spec27_host.records.figures.rates import Z

Tally = tuple[float, int]
"""The numbers of one case's trials that passed, and that were scored."""
_CANDIDATE_TRIAL_COUNTS = (*range(2, 11), 15, 20, 30, 50, 100)


def paired_difference(cases: Sequence[tuple[Tally, Tally]]) -> tuple[float, float, float]:
    """Return B's pass rate minus A's, and the two ends of its interval.

    Each item of `cases` holds one case's tally in A and its tally in B. A case weighs as much as
    its number of trials, so with the same trials on both sides this is the plain difference.
    """
    change, variance, pairs = 0.0, 0.0, 0
    for tally_a, tally_b in cases:
        a, b = tally_a[0] / tally_a[1], tally_b[0] / tally_b[1]
        # Both sides count as having the smaller number of trials, so that a single lucky trial on
        # one side is not taken as proof. The variance is the mean over every choice of that many
        # trials, with which one more failure in B can never make a drop less significant.
        trials = min(tally_a[1], tally_b[1])
        choices = _variance_of_a_choice(tally_a, trials) + _variance_of_a_choice(tally_b, trials)
        variance += trials**2 * ((a + b) * (2 - a - b) - choices) / (2 * trials - 1)
        change += trials * (b - a)
        pairs += trials
    difference, discordant_share = change / pairs, variance / pairs

    def interval_end(outside: float) -> float:
        """Find the end of the interval that lies towards `outside`, by bisection."""
        inside = difference
        for _ in range(40):
            guess = (inside + outside) / 2
            # As in Wilson's interval, the variance is computed at the guess, so it is never zero.
            pair_variance = max(discordant_share, abs(guess)) - guess**2
            if (difference - guess) ** 2 <= Z**2 * pair_variance / pairs:
                inside = guess
            else:
                outside = guess
        return round(inside, 6)

    return round(difference, 6), interval_end(-1), interval_end(1)


def _variance_of_a_choice(tally: Tally, chosen: int) -> float:
    """Return the variance of the pass rate among `chosen` trials, drawn from those of a tally."""
    passed, scored = tally
    rate = passed / scored
    return rate * (1 - rate) / chosen * (scored - chosen) / max(1, scored - 1)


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
