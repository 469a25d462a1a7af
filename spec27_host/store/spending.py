"""The tokens that each workspace has used in a day, which outlast its runs and its servers."""

import time

import sqlalchemy as sa

from spec27_host.store.store import Store, insert_into
from spec27_host.store.tables import spending

DAY_SECONDS = 86_400


def today() -> int:
    """Days since 1970, in UTC."""
    return int(time.time() // DAY_SECONDS)


def add(store: Store, workspace: str, tokens: int) -> int:
    """Returns the day's total."""
    day = today()
    own = (spending.c.workspace == workspace) & (spending.c.day == day)
    with store.transaction(writes=tokens > 0) as db:
        if tokens:
            row = {"workspace": workspace, "day": day, "tokens": 0}
            db.execute(insert_into(db, spending).on_conflict_do_nothing(), row)
            db.execute(spending.update().where(own).values(tokens=spending.c.tokens + tokens))
        return db.scalar(sa.select(spending.c.tokens).where(own)) or 0
