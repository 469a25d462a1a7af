"""Count each workspace's tokens by day. The counts outlast runs and servers."""

import time

import sqlalchemy as sa

from spec27_host.store.store import Store, insert_if_new
from spec27_host.store.tables import spending

DAY_SECONDS = 86_400


def today() -> int:
    """Return the number of days since 1970, in UTC."""
    return int(time.time() // DAY_SECONDS)


def add(store: Store, workspace: str, tokens: int) -> int:
    """Add tokens to the workspace's count for today, and return today's total."""
    day = today()
    own = (spending.c.workspace == workspace) & (spending.c.day == day)
    with store.transaction(writes=tokens > 0) as db:
        if tokens:
            insert_if_new(db, spending, {"workspace": workspace, "day": day, "tokens": 0})
            db.execute(spending.update().where(own).values(tokens=spending.c.tokens + tokens))
        return db.scalar(sa.select(spending.c.tokens).where(own)) or 0
