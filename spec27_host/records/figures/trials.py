"""Find the checks of one case that passed in a baseline, and no longer do."""

import operator
from collections import Counter
from collections.abc import Iterable
from functools import reduce

from spec27_host.records.figures.difference import Tally
from spec27_host.records.results import Result

# Two things that must hold besides a case's checks. No check has these ids.
_PASSES, _ENDS_WELL = " passes", " ends well"


class Trials:
    """The outcome of each check, in each trial of one case on one side of a comparison."""

    def __init__(self) -> None:
        self._outcomes: dict[int, dict[str, bool | None]] = {}
        self._names: dict[str, str] = {}
        """The name of each check that failed, by its id."""
        self._untimed: set[str] = set()
        """What is undecided only because the time of a replayed answer is never known."""

    def add(self, result: Result) -> None:
        is_scored = result.verdict != "unscored"
        outcomes = self._outcomes[result.trial] = {
            _PASSES: result.verdict == "passed" if is_scored else None,
            _ENDS_WELL: not result.broken if result.played_out else None,
        }
        undecided = [check for check in result.checks if check.decides and check.passed is None]
        if result.replayed and undecided and all(check.lacks == "time" for check in undecided):
            self._untimed |= {_PASSES, *(check.id for check in undecided)}
        if result.broken:
            self._names[_ENDS_WELL] = f"the agent does not break ({result.ending})"
        for check in (check for check in result.checks if check.decides):
            passed = check.passed
            if result.broken:  # The agent is why a check lacks its evidence.
                passed = bool(passed)
            elif not is_scored:  # The test went wrong, so a failure says nothing about the agent.
                passed = passed or None
            outcomes[check.id] = passed
            if passed is False:
                self._names[check.id] = check.name

    def fewest_checks(self) -> Counter[str]:
        """Count the checks of each sort that every trial has."""
        return reduce(operator.and_, map(_count_sorts, self._outcomes.values()))

    def tally(self, *, unscored_pass: bool) -> Tally:
        """Count the passes among all trials, taking each unscored one as a pass or a failure."""
        verdicts = [outcomes[_PASSES] for outcomes in self._outcomes.values()]
        return verdicts.count(True) + unscored_pass * verdicts.count(None), len(verdicts)

    def lost_since(self, baseline: "Trials", *, by_trial: bool) -> tuple[list[str], bool]:
        """Return the names of the checks that newly fail, and whether any is newly undecided.

        A check passed in the baseline if it passed in every trial that decided it. With `by_trial`,
        each trial is compared with the baseline's trial of the same number instead.
        """
        failing: dict[str, str] = {}
        is_undecided = False
        in_all_trials, fewest_checks = baseline.passing(), baseline.fewest_checks()
        for trial, now in self._outcomes.items():
            passing = baseline.passing(trial) if by_trial else in_all_trials
            if missing := passing - now.keys():
                # An edited check has a new id. A deleted one leaves fewer of its sort than before.
                is_undecided |= bool(_count_sorts(missing) & (fewest_checks - _count_sorts(now)))
            for id in (id for id in now if id in passing):
                is_undecided |= now[id] is None and id not in self._untimed
                if now[id] is False and id != _PASSES:  # A check that failed says more.
                    failing[id] = self._names[id]
        return list(failing.values()), is_undecided

    def passing(self, trial: int | None = None) -> set[str]:
        """Return the ids of the checks that passed in this trial, or else in all that decided."""
        trials = [self._outcomes[trial]] if trial in self._outcomes else self._outcomes.values()
        found = {pair for outcomes in trials for pair in outcomes.items()}
        return {id for id, passed in found if passed and (id, False) not in found}


def _count_sorts(ids: Iterable[str]) -> Counter[str]:
    """Count checks by their place and kind, such as `never/contains`, which begin their ids."""
    return Counter(id.rpartition("/")[0] for id in ids)
