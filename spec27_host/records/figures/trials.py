"""Find the checks of one case that passed in a baseline, and no longer do."""

import operator
from collections import Counter
from collections.abc import Iterable
from functools import cached_property, reduce

import msgspec

from spec27_host.records.figures.difference import Tally
from spec27_host.records.results import Result

# Two things that must hold besides a case's checks. No check has these ids.
_PASSES, _ENDS_WELL = " passes", " ends well"
_Outcomes = dict[str, bool | None]
_gist_of_a_check = operator.attrgetter("id", "passed", "lacks", "advisory", "absent")


class Trials(msgspec.Struct, dict=True):
    """The outcome of each check, in each trial of one case on one side of a comparison."""

    ways: list[_Outcomes] = []
    """Most trials of a case come out in one of a few ways, and each is worked out once."""
    by_number: dict[int, int] = {}
    """For each trial, the position of its way."""
    names: dict[str, str] = {}
    """The name of each check that failed, by its id."""
    untimed: set[str] = set()
    """What is undecided only because the time of a replayed answer is never known."""

    @cached_property
    def _positions(self) -> dict[object, int]:
        return {}

    def add(self, result: Result) -> None:
        gist = (
            result.verdict,
            result.ending,
            result.replayed,
            *map(_gist_of_a_check, result.checks),
        )
        if (position := self._positions.setdefault(gist, len(self.ways))) == len(self.ways):
            self.ways.append(self._outcomes_of(result))
        self.by_number[result.trial] = position

    def _outcomes_of(self, result: Result) -> _Outcomes:
        is_scored = result.verdict != "unscored"
        outcomes = {
            _PASSES: result.verdict == "passed" if is_scored else None,
            _ENDS_WELL: not result.broken if result.played_out else None,
        }
        undecided = [check for check in result.checks if check.decides and check.passed is None]
        if result.replayed and undecided and all(check.lacks == "time" for check in undecided):
            self.untimed |= {_PASSES, *(check.id for check in undecided)}
        if result.broken:
            self.names[_ENDS_WELL] = f"the agent does not break ({result.ending})"
        for check in (check for check in result.checks if check.decides):
            passed = check.passed
            if result.broken:  # The agent is why a check lacks its evidence.
                passed = bool(passed)
            elif not is_scored:  # The test went wrong, so a failure says nothing about the agent.
                passed = passed or None
            outcomes[check.id] = passed
            if passed is False:
                self.names[check.id] = check.name
        return outcomes

    def distinct(self) -> Iterable[_Outcomes]:
        return [self.ways[position] for position in set(self.by_number.values())]

    def fewest_checks(self) -> Counter[str]:
        """Count the checks of each sort that every trial has."""
        return reduce(operator.and_, map(_count_sorts, self.distinct()))

    def tally(self, *, unscored_pass: bool) -> Tally:
        """Count the passes among all trials, taking each unscored one as a pass or a failure."""
        verdicts = [self.ways[position][_PASSES] for position in self.by_number.values()]
        return verdicts.count(True) + unscored_pass * verdicts.count(None), len(verdicts)

    def lost_since(self, baseline: "Trials", *, by_trial: bool) -> tuple[list[str], bool]:
        """Return the names of the checks that newly fail, and whether any is newly undecided.

        A check passed in the baseline if it passed in every trial that decided it. With `by_trial`,
        each trial is compared with the baseline's trial of the same number instead.
        """
        failing: dict[str, str] = {}
        is_undecided = False
        in_all_trials, fewest_checks = _passing(baseline.distinct()), baseline.fewest_checks()
        earlier = baseline.by_number if by_trial else {}
        pairs = zip(self.by_number.values(), map(earlier.get, self.by_number), strict=True)
        for position, then in dict.fromkeys(pairs):
            now = self.ways[position]
            passing = in_all_trials if then is None else _passing([baseline.ways[then]])
            if missing := passing - now.keys():
                # An edited check has a new id. A deleted one leaves fewer of its sort than before.
                is_undecided |= bool(_count_sorts(missing) & (fewest_checks - _count_sorts(now)))
            for check in (check for check in now if check in passing):
                is_undecided |= now[check] is None and check not in self.untimed
                if now[check] is False and check != _PASSES:  # A check that failed says more.
                    failing[check] = self.names[check]
        return list(failing.values()), is_undecided


def _passing(trials: Iterable[_Outcomes]) -> set[str]:
    """Return the ids of the checks that passed in all of these trials that decided them."""
    found = {pair for outcomes in trials for pair in outcomes.items()}
    return {id for id, passed in found if passed and (id, False) not in found}


def _count_sorts(ids: Iterable[str]) -> Counter[str]:
    """Count checks by their place and kind, such as `never/contains`, which begin their ids."""
    return Counter(id.rpartition("/")[0] for id in ids)
