"""Remove runs, with all that belongs to them."""

import os
import re
import time
from contextlib import suppress

import sqlalchemy as sa

from spec27_host.store import tables
from spec27_host.store.store import NotFound, RunIsBusy, Store, locked_run
from spec27_host.store.tables import conversations, runs
from spec27_host.warden import scratch

_KEPT_SCRATCH = re.compile(r"/.*/spec27-scratch-[0-9a-f]+-kept-\d+")
_DAY_SECONDS = 86_400


def older_than(store: Store, days: float, workspace: str | None) -> list[str]:
    """Return the ids of the runs that began more than `days` ago, oldest first."""
    query = sa.select(runs.c.id).where(runs.c.created_at < time.time() - days * _DAY_SECONDS)
    if workspace is not None:
        query = query.where(runs.c.workspace == workspace)
    return store.column(query.order_by(runs.c.created_at))


def delete(store: Store, *run_ids: str) -> None:
    """Delete the runs in one transaction. Call `store.compact` afterwards.

    Raises RunIsBusy, and deletes nothing, if one of the runs is under way.
    """
    folders = [folder for run_id in run_ids for folder in _kept_scratch(store, run_id)]
    with store.transaction(writes=True) as db:
        for run_id in run_ids:
            if (run := locked_run(db, run_id)).status == "running":
                raise RunIsBusy(f"The run {run_id} is under way. Wait for it, or stop it first.")
            conversation_ids = sa.select(conversations.c.id).where(conversations.c.run_id == run_id)
            for table in (tables.turns, tables.reviews):
                db.execute(table.delete().where(table.c.conversation_id.in_(conversation_ids)))
            for name in run.replaced:
                db.execute(tables.reviews.delete().where(tables.reviews.c.conversation_id == name))
            for table in (tables.waits, tables.arena, tables.states, conversations):
                db.execute(table.delete().where(table.c.run_id == run_id))
            db.execute(runs.delete().where(runs.c.id == run_id))
    for folder in folders:
        with suppress(OSError):
            if not os.path.islink(folder) and os.stat(folder).st_uid == os.geteuid():
                scratch.remove(folder)


def _kept_scratch(store: Store, run_id: str) -> list[str]:
    """Return the folders that `keep_scratch` left on this machine."""
    with suppress(NotFound):
        agents = [agent for plan in store.plans(run_id) for agent in plan.spec.agents]
        if any(agent.options.get("keep_scratch") for agent in agents):
            results = (each for _, r in store.results(run_id) for each in (r, *r.branches))
            return [r.scratch for r in results if r.scratch and _KEPT_SCRATCH.fullmatch(r.scratch)]
    return []
