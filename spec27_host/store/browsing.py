"""Lists and counts that stay quick however many conversations are stored."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from spec27_host.records.figures.causes import Cause, CauseTally
from spec27_host.records.figures.summary import Summary, SummaryTally
from spec27_host.records.results import Result
from spec27_host.store import upgrading
from spec27_host.store.listing import searchable
from spec27_host.store.records import Run
from spec27_host.store.store import (
    NAME_OF_A_RUN,
    REPLACED,
    RESULTS,
    STALE,
    UNRATED,
    NotFound,
    Store,
    read_result,
)
from spec27_host.store.tables import conversations, runs

UNFINISHED = "unfinished"
"""In a filter, the ending of a conversation that has none."""

_C = conversations.c
_UNRATED = (UNRATED, STALE[UNRATED])
_VERDICTS = {stale: verdict for verdict, stale in STALE.items()} | dict.fromkeys(_UNRATED, "failed")
"""The verdict that each other value of the column `verdict` stands for."""
_FAILED = ["failed", *(stored for stored, verdict in _VERDICTS.items() if verdict == "failed")]
# Any other failure has a cause.
_IS_KNOWN = _C.verdict.in_(_FAILED) & _C.cause.is_(None) & _C.ending.is_not(None)
_MAX_PARAMETERS = 500
_MAX_CAUSES = 2000


class Filters(NamedTuple):
    """Conditions on a run's conversations. An empty field matches every conversation."""

    verdict: str = ""
    agent: str = ""
    category: str = ""
    ending: str = ""
    case: str = ""
    """Matches any part of a case's name, including its variant. In quotes, the whole name."""
    cause: str = ""
    other_causes: Sequence[str] = ()
    """The causes to leave out: they are of the kind that `cause` names, but are listed apart."""

    @property
    def whole_case(self) -> str | None:
        is_quoted = len(self.case) > 2 and self.case[0] == self.case[-1] == '"'
        return self.case[1:-1] if is_quoted else None


def summary_of(store: Store, run: Run) -> Summary:
    """Return the run's stored summary, or else one with only the counts that SQL can make."""
    if run.summary is not None:
        return run.summary
    groups = (_C.agent, _C.category, _C.verdict, _C.broken)
    query = sa.select(*groups, sa.func.count()).where(*_in_run(run.run_id)).group_by(*groups)
    rows = store.rows(query)
    planned = upgrading.planned_of(run, lambda: store.plans(run.run_id))
    tally, not_run = SummaryTally(), Counter({(a, c): count for a, c, count in planned})
    for agent, category, stored, broken, count in rows:
        verdict, is_rated = _VERDICTS.get(stored, stored), stored not in _UNRATED
        tally.count(verdict, agent, category, rated=is_rated, broken=broken, times=count)
        not_run[agent, category] -= count
    remaining = all_not_run = run.total - sum(row[-1] for row in rows)
    for (agent, category), count in not_run.items():
        if count <= 0:
            continue
        # A rescoring under way has moved some cases to another category, and not yet their results.
        times = min(count, remaining)
        tally.count("unscored", agent, category, times=times)
        remaining -= times
    # Counting case by case would be too slow, so each case's trials are taken to agree.
    summary = tally.summary(per_case=run.total / (run.cases or run.total))
    return replace(summary, not_run=all_not_run)


def causes_of(store: Store, run: Run) -> list[Cause]:
    """Return why the run's conversations did not pass, grouped by cause.

    The causes are counted here if the summary has none, as in a run that is under way or old.
    """
    if run.summary is not None and run.summary.causes:
        return run.summary.causes
    groups, count = (_C.cause, _C.cause_kind, _C.verdict), sa.func.count()
    names = (sa.func.min(_C.case_name), sa.func.count(sa.distinct(_C.case_name)))
    query = sa.select(*groups, count, *names).where(_C.run_id == run.run_id, _C.cause.is_not(None))
    tally = CauseTally()
    largest = query.group_by(*groups).order_by(count.desc()).limit(_MAX_CAUSES)
    for title, kind, stored, *rest in store.rows(largest):
        verdict: Any = _VERDICTS.get(stored, stored)
        tally.add_counted(verdict, title, kind, *rest)
    return tally.causes()


def _in_run(run_id: str) -> list[sa.ColumnElement[bool]]:
    return [_C.run_id == run_id, _C.verdict != REPLACED]


def _matching(run_id: str, filters: Filters) -> list[sa.ColumnElement[bool]]:
    conditions = _in_run(run_id)
    if filters.verdict:
        also = [stored for stored, verdict in _VERDICTS.items() if verdict == filters.verdict]
        conditions.append(_C.verdict.in_([filters.verdict, *also]))
    if filters.agent:
        conditions.append(_C.agent == filters.agent)
    if filters.category:
        conditions.append(_C.category == filters.category)
    if filters.ending:
        conditions.append(_C.ending == (None if filters.ending == UNFINISHED else filters.ending))
    if filters.whole_case:
        conditions.append(_C.case_name == filters.whole_case)
    elif text := searchable(filters.case):
        conditions.append(_C.search.contains(text, autoescape=True))
    if filters.cause:
        of_its_kind = (_C.cause_kind == filters.cause) & _C.cause.not_in(filters.other_causes)
        with_a_cause = sa.select(_C.position).where(
            _C.run_id == run_id, _C.cause.is_not(None), (_C.cause == filters.cause) | of_its_kind
        )
        conditions.append(_C.position.in_(with_a_cause))
    return conditions


def page(
    store: Store, run_id: str, filters: Filters, limit: int, *, after: int = -1
) -> list[tuple[int, Result]]:
    """Return the matching conversations just after a position, in order."""
    return at_positions(store, run_id, positions(store, run_id, filters, limit, after=after))


def positions(
    store: Store, run_id: str, filters: Filters, limit: int, *, after: int = -1, before: int = -1
) -> list[int]:
    """Return the matching positions, nearest first. This reads an index, and no record."""
    query = sa.select(_C.position).where(*_matching(run_id, filters), _C.position > after)
    if before < 0:
        query = query.order_by(_C.position)
    else:
        query = query.where(_C.position < before).order_by(_C.position.desc())
    return store.column(query.limit(limit))


def count(store: Store, run_id: str, filters: Filters) -> int:
    with store.transaction() as db:
        return db.scalar(sa.select(sa.func.count()).where(*_matching(run_id, filters))) or 0


def count_known_failures(store: Store, run_id: str) -> int:
    return int(store.column(sa.select(sa.func.count()).where(_C.run_id == run_id, _IS_KNOWN))[0])


def gaps(store: Store, run_id: str, stored: int) -> tuple[list[int], int]:
    """Return the empty positions before the last stored conversation, and the position after it.

    `stored` is the number of conversations that the run has stored.
    """
    newest_first = sa.select(_C.position).where(_C.run_id == run_id).order_by(_C.position.desc())
    empty: list[int] = []
    with store.transaction() as db:
        last = db.scalar(newest_first.limit(1))
        end = above = 0 if last is None else max(0, last + 1)
        # Conversations begin in order, so the gaps are nearly always at the end.
        while above > 0 and len(empty) < end - stored:
            start = max(0, above - _MAX_PARAMETERS)
            taken = set(db.scalars(newest_first.where(_C.position >= start, _C.position < above)))
            empty += [position for position in range(start, above) if position not in taken]
            above = start
    return sorted(empty), end


def verdicts_in(store: Store, run_id: str, ranges: Sequence[range]) -> dict[int, str]:
    """Return the verdicts by position, or in their place `known_failure` or `unfinished`."""
    found: dict[int, str] = {}
    query = sa.select(_C.position, _C.verdict, _C.ending, _IS_KNOWN).where(
        _C.run_id == run_id,
        _C.position >= sa.bindparam("start"),
        _C.position < sa.bindparam("stop"),
    )
    with store.transaction() as db:
        for each in ranges:
            span = {"start": each.start, "stop": each.stop}
            for at, stored, ending, is_known in db.execute(query, span):
                verdict = "known_failure" if is_known else _VERDICTS.get(stored, stored)
                found[at] = verdict if ending else UNFINISHED
    return found


def verdicts_by_case(store: Store, run_id: str, cases: Sequence[str]) -> dict[str, Counter[str]]:
    groups = (_C.case_name, _C.verdict)
    query = sa.select(*groups, sa.func.count()).where(*_in_run(run_id), _C.case_name.in_(cases))
    found: dict[str, Counter[str]] = {}
    for case, verdict, times in store.rows(query.group_by(*groups)):
        found.setdefault(case, Counter())[_VERDICTS.get(verdict, verdict)] += times
    return found


def at_positions(store: Store, run_id: str, positions: Sequence[int]) -> list[tuple[int, Result]]:
    """Return the conversations at these positions. An empty position is left out."""
    query = RESULTS.where(_C.run_id == run_id).order_by(_C.position)
    found: list[tuple[int, Result]] = []
    with store.transaction() as db:
        for start in range(0, len(positions), _MAX_PARAMETERS):
            batch = query.where(_C.position.in_(positions[start : start + _MAX_PARAMETERS]))
            found += [(row.position, read_result(db, row)) for row in db.execute(batch).all()]
    return found


def position_of(store: Store, run_id: str, conversation_id: str) -> int:
    with store.transaction() as db:
        own = (_C.run_id == run_id) & (_C.id == conversation_id)
        position: int | None = db.scalar(sa.select(_C.position).where(own))
    if position is None:
        raise NotFound(f"The run {run_id} has no conversation {conversation_id}.")
    return position


def run_names(store: Store, workspace: str) -> list[str]:
    """Return the names of all the workspace's runs, the most recently used first."""
    named = sa.select(NAME_OF_A_RUN.label("name"), runs.c.created_at)
    own = named.where(runs.c.workspace == workspace).subquery().c
    newest_first = sa.func.max(own.created_at).desc()
    return store.column(sa.select(own.name).group_by(own.name).order_by(newest_first))


def chats(store: Store, workspace: str, prefix: str, limit: int) -> Sequence[Any]:
    """Return the newest conversations of the runs whose names start with `prefix`, in brief."""
    is_named = NAME_OF_A_RUN.startswith(prefix, autoescape=True)
    own = sa.select(runs.c.id, runs.c.created_at).where(runs.c.workspace == workspace, is_named)
    newest = own.order_by(runs.c.created_at.desc()).limit(limit).subquery()
    query = sa.select(_C.id, _C.agent, _C.case_name, newest.c.created_at)
    query = query.join(newest, (_C.run_id == newest.c.id) & (_C.position == 0))
    return store.rows(query.order_by(newest.c.created_at.desc()))
