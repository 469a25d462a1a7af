"""Lists and counts that stay quick however many conversations are stored."""

from collections.abc import Mapping

import sqlalchemy as sa

from spec27_host.records.results import Result
from spec27_host.scoring.summary import Summary
from spec27_host.store.records import Run
from spec27_host.store.store import STALE, Store, read_result
from spec27_host.store.tables import conversations

_C = conversations.c


def summary_of(store: Store, run: Run) -> Summary:
    """The stored one, or else only the counts, which the database can make by itself."""
    if run.summary is not None:
        return run.summary
    groups = (_C.agent, _C.category, _C.verdict, _C.broken)
    query = sa.select(*groups, sa.func.count()).where(_C.run_id == run.run_id).group_by(*groups)
    with store.transaction() as db:
        rows = db.execute(query).all()
    summary = Summary()
    for agent, category, verdict, broken, count in rows:
        for rate in summary.rates_of(agent, category):
            rate.count(verdict if verdict in ("passed", "failed") else "unscored", broken, count)
    summary.not_run = run.total - summary.total
    summary.count("unscored", False, summary.not_run)
    summary.settle_all()
    return summary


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
            query = query.where(_C[name].in_([value, STALE] if value == "unscored" else [value]))
    if before < 0:
        query = query.order_by(_C.position)
    else:
        query = query.where(_C.position < before).order_by(_C.position.desc())
    with store.transaction() as db:
        chosen = (_C.run_id == run_id) & _C.position.in_(db.scalars(query.limit(limit)).all())
        rows = db.execute(conversations.select().where(chosen).order_by(_C.position)).all()
        return [(row.position, read_result(db, row)) for row in rows]
