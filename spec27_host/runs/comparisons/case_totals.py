"""Add up a run's results by case, which is all that a comparison needs of them."""

from array import array
from typing import NamedTuple

from spec27_host.records.figures.comparison import Outcome
from spec27_host.records.figures.rises import Spending
from spec27_host.records.figures.summary import timed_seconds
from spec27_host.records.figures.trials import Trials
from spec27_host.records.results import Result, total_usage
from spec27_host.records.transcript import Usage
from spec27_host.runs.comparisons.played_run import PlayedRun


class Played(NamedTuple):
    """One variant of a case, as one agent played it."""

    spec: str | None
    case: str
    variant: str | None
    agent: str


class CaseTotals:
    def __init__(self) -> None:
        self.outcome = Outcome()
        self.trials = Trials()
        self.spending: Spending | None = None
        self.seconds = array("d")
        self.usage: dict[str, Usage] = {}
        self.loads = True

    def add(self, result: Result, run_has_unscored: bool, with_spending: bool) -> None:
        self.outcome.count(result, run_has_unscored)
        self.trials.add(result)
        self.loads &= result.ending != "load_error"
        self.seconds.fromlist(timed_seconds(result))
        if result.usage:
            self.usage = total_usage(self.usage, result.usage)
        if with_spending and result.played_out:
            self.spending = self.spending or Spending()
            self.spending.add(result)


def totals_of(run: PlayedRun, *, with_spending: bool) -> dict[Played, CaseTotals]:
    found: dict[tuple[str | None, str, str | None, str], CaseTotals] = {}
    for result in run.results():
        if (key := (result.spec, result.case, result.variant, result.agent)) not in found:
            found[key] = CaseTotals()
        found[key].add(result, run.has_unscored, with_spending)
    return {Played(*key): totals for key, totals in found.items()}
