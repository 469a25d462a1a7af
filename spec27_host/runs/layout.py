"""Where a run's cases are among its positions, for pages that must not read every conversation."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from heapq import merge
from itertools import chain, islice
from typing import NamedTuple

from spec27_host.records.cases import ORIGINAL
from spec27_host.records.results import Result
from spec27_host.runs.planning import Job, by_key, not_run
from spec27_host.store import browsing
from spec27_host.store.browsing import Filters
from spec27_host.store.listing import searchable
from spec27_host.store.records import Run
from spec27_host.store.store import Store

NOT_RUN = "not_run"
"""In a filter and in a grid, the ending of a conversation that never began."""


class Row(NamedTuple):
    """One variant of one case. `first` is the job of its first trial with its first agent."""

    label: str
    search: str
    first: Job
    agents: list[str]
    trials: int
    stride: int
    """The distance between the positions of two successive trials."""

    def positions(self, agent: str) -> range:
        start = self.first.position + self.agents.index(agent)
        return range(start, start + self.trials * self.stride, self.stride)


class Layout:
    """Maps a run's positions to its cases, in the order of `planning.jobs`."""

    def __init__(self, store: Store, run_id: str) -> None:
        specs = [plan.spec for plan in store.plans(run_id)]
        self.is_imported = specs[0].imported is not None
        self.has_known_failures = any(case.known_failure for spec in specs for case in spec.cases)
        self.rows: list[Row] = []
        self._starts: list[int] = []
        self._first_rows: list[int] = []
        position = 0
        for key, spec in by_key(specs).items():
            agents = spec.agent_names
            for case, trials in spec.planned():
                self._starts.append(position)
                self._first_rows.append(len(self.rows))
                stride = len(case.variants) * len(agents)
                name = case.name if key is None else f"{key}/{case.name}"
                for number, variant in enumerate(case.variants):
                    label = name if variant in (None, ORIGINAL) else f"{name} [{variant}]"
                    first = Job(position + number * len(agents), case, 0, agents[0], variant, key)
                    self.rows.append(Row(label, searchable(label), first, agents, trials, stride))
                position += trials * stride

    def job_at(self, position: int) -> Job:
        case = bisect_right(self._starts, position) - 1
        first = self.rows[self._first_rows[case]]
        trial, within = divmod(position - self._starts[case], first.stride)
        variant, agent = divmod(within, len(first.agents))
        row = self.rows[self._first_rows[case] + variant]
        return row.first._replace(position=position, trial=trial, agent=row.agents[agent])

    def matching(self, filters: Filters) -> list[Row]:
        rows = self.rows
        if whole := filters.whole_case:
            rows = [r for r in rows if r.label.removesuffix(f" [{r.first.variant}]") == whole]
        elif text := searchable(filters.case):
            rows = [row for row in rows if text in row.search]
        if filters.category:
            rows = [row for row in rows if row.first.case.category == filters.category]
        return rows


def layout_of(store: Store, run: Run) -> Layout:
    return _cached(store, run.run_id, tuple(run.planned))


@lru_cache(maxsize=8)
def _cached(store: Store, run_id: str, _planned: object) -> Layout:
    """Cache a layout. `_planned` is in the key because a rescoring can change categories."""
    return Layout(store, run_id)


class Listing:
    """A run's conversations that match some filters, including those that never began."""

    def __init__(self, store: Store, run: Run, filters: Filters, not_begun: int) -> None:
        self._store, self._run, self._filters = store, run, filters
        self._not_begun: list[range] = []
        may_match = filters.verdict in ("", "unscored") and filters.ending in ("", NOT_RUN)
        if not_begun and may_match and not filters.cause:
            self._not_begun = self._not_begun_ranges(
                *browsing.gaps(store, run.run_id, run.total - not_begun)
            )

    def _not_begun_ranges(self, gaps: list[int], end: int) -> list[range]:
        """Return the matching positions that have no stored conversation.

        `gaps` and `end` are what `browsing.gaps` returns.
        """
        filters = self._filters
        if not (filters.agent or filters.category or filters.case.strip()):
            return [*(range(gap, gap + 1) for gap in gaps), range(end, self._run.total)]
        found = []
        for row in layout_of(self._store, self._run).matching(filters):
            for agent in (a for a in row.agents if filters.agent in ("", a)):
                own = row.positions(agent)
                near = gaps[bisect_right(gaps, own.start - 1) : bisect_right(gaps, own.stop)]
                found += [range(gap, gap + 1) for gap in near if gap in own]
                found.append(own[bisect_right(own, end - 1) :])
        return [each for each in found if each]

    def count(self) -> int:
        stored = browsing.count(self._store, self._run.run_id, self._filters)
        return stored + sum(map(len, self._not_begun))

    def positions(self, limit: int, *, after: int = -1, before: int = -1) -> list[int]:
        """Return the matching positions after or before a position, nearest first."""
        store, run_id = self._store, self._run.run_id
        stored = browsing.positions(store, run_id, self._filters, limit, after=after, before=before)
        near: Iterator[range]
        if before < 0:
            near = (each[bisect_right(each, after) :][:limit] for each in self._not_begun)
        else:
            near = (
                each[: bisect_right(each, before - 1)][::-1][:limit] for each in self._not_begun
            )
        empty = sorted(chain.from_iterable(near), reverse=before >= 0)
        return list(islice(merge(stored, empty, reverse=before >= 0), limit))

    def results(self, positions: list[int]) -> list[tuple[int, Result]]:
        run_id, ordered = self._run.run_id, sorted(positions)
        found = dict(browsing.at_positions(self._store, run_id, ordered))
        for position in (each for each in ordered if each not in found):
            found[position] = not_run(layout_of(self._store, self._run).job_at(position), run_id)
        return [(position, found[position]) for position in ordered]
