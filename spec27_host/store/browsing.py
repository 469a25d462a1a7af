"""Lists and counts that stay quick however many conversations are stored."""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa
from msgspec.structs import replace

from spec27_host.figures.summary import Summary, SummaryTally
from spec27_host.records.results import Result
from spec27_host.store.records import Run
from spec27_host.store.store import STALE, UNRATED, NotFound, Store, read_result
from spec27_host.store.tables import conversations

_C = conversations.c
_VERDICTS = {STALE: "unscored", UNRATED: "failed"}
_MAX_PARAMETERS = 500


def summary_of(store: Store, run: Run) -> Summary:
    """The stored one, or else only the counts, which the database can make by itself."""
    if run.summary is not None:
        return run.summary
    groups = (_C.agent, _C.category, _C.verdict, _C.broken)
    query = sa.select(*groups, sa.func.count()).where(_C.run_id == run.run_id).group_by(*groups)
    with store.transaction() as db:
        rows = db.execute(query).all()
    tally, not_run = SummaryTally(), run.total - sum(row[-1] for row in rows)
    for agent, category, stored, broken, count in rows:
        verdict = _VERDICTS.get(stored, stored)
        tally.count(verdict, agent, category, rated=stored != UNRATED, broken=broken, times=count)
    tally.count("unscored", None, None, times=not_run)
    # Counting case by case would be too slow, so each case's trials are taken to agree.
    summary = tally.summary(per_case=run.total / (run.cases or run.total))
    return replace(summary, not_run=not_run)


def page(
    store: Store,
    run_id: str,
    filters: Mapping[str, str],
    limit: int,
    *,
    after: int = -1,
    before: int = -1,
) -> list[tuple[int, Result]]:
    """Those just after a position, or just before one. `case` matches any part of a name."""
    # Only the positions at first, so that the search reads an index and no record.
    query = sa.select(_C.position).where(_C.run_id == run_id, _C.position > after)
    for name, value in filters.items():
        if value and name == "case":
            query = query.where(_C.case_name.icontains(value, autoescape=True))
        elif value:
            also = [
                key for key, verdict in _VERDICTS.items() if (name, value) == ("verdict", verdict)
            ]
            query = query.where(_C[name].in_([value, *also]))
    if before < 0:
        query = query.order_by(_C.position)
    else:
        query = query.where(_C.position < before).order_by(_C.position.desc())
    with store.transaction() as db:
        return _read(db, run_id, db.scalars(query.limit(limit)).all())


def at_positions(store: Store, run_id: str, positions: Sequence[int]) -> list[tuple[int, Result]]:
    """Those of these positions that have a conversation."""
    with store.transaction() as db:
        starts = range(0, len(positions), _MAX_PARAMETERS)
        batches = (positions[start : start + _MAX_PARAMETERS] for start in starts)
        return [found for batch in batches for found in _read(db, run_id, batch)]


def position_of(store: Store, run_id: str, conversation_id: str) -> int:
    with store.transaction() as db:
        own = (_C.run_id == run_id) & (_C.id == conversation_id)
        position: int | None = db.scalar(sa.select(_C.position).where(own))
    if position is None:
        raise NotFound(f"The run {run_id} has no conversation {conversation_id}.")
    return position


def _read(db: sa.Connection, run_id: str, positions: Sequence[int]) -> list[tuple[int, Result]]:
    chosen = (_C.run_id == run_id) & _C.position.in_(positions)
    rows = db.execute(conversations.select().where(chosen).order_by(_C.position)).all()
    return [(row.position, read_result(db, row)) for row in rows]
