"""Follow each case of a spec through several runs, although its name may change between them."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from spec27_host.runs.pairing import CaseDigest, names_in
from spec27_host.runs.view import digests_of
from spec27_host.store import browsing
from spec27_host.store.records import Run
from spec27_host.store.store import Store


class Cell(NamedTuple):
    """One case in one run."""

    name: str
    """The case's name in that run."""
    verdicts: Counter[str]


class History:
    """The cases of some runs, which are given oldest first.

    `cases` are those of the newest whole run, and any that a later run has added.
    """

    def __init__(self, store: Store, runs: list[Run]) -> None:
        self._store, self._runs = store, runs
        start = max((at for at, run in enumerate(runs) if run.is_whole), default=0)
        self._current: list[CaseDigest] = []
        for run in runs[start:]:
            known = {digest.case for digest in self._current}
            names = names_in(self._current, own := _digests_of(store, run.run_id))
            self._current += [each for each in own if names.get(each.case, each.case) not in known]
        self.cases = list(dict.fromkeys(digest.case for digest in self._current))

    def cells(self, cases: list[str]) -> list[dict[str, Cell]]:
        """Return, for each run, the cells of those of these cases that it has played."""
        return [self._cells_in(run, set(cases)) for run in self._runs]

    def _cells_in(self, run: Run, cases: set[str]) -> dict[str, Cell]:
        own = _digests_of(self._store, run.run_id)
        names = {} if own == self._current else names_in(self._current, own)
        wanted = {
            each.case: name for each in own if (name := names.get(each.case, each.case)) in cases
        }
        found = browsing.verdicts_by_case(self._store, run.run_id, list(wanted))
        return {wanted[name]: Cell(name, verdicts) for name, verdicts in found.items()}


@lru_cache(maxsize=64)
def _digests_of(store: Store, run_id: str) -> list[CaseDigest]:
    """Return the digests of a run's cases, under their full names. An imported log has none."""
    specs = [plan.spec for plan in store.plans(run_id)]
    digests = [] if specs[0].imported else digests_of(specs)
    return [replace(d, case=f"{d.spec}/{d.case}") if d.spec else d for d in digests]
