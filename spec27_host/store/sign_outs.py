"""The browser sessions that have ended, for every server that shares the store."""

import time

import sqlalchemy as sa

from spec27_host.records.errors import HostError
from spec27_host.store.store import Store, Unavailable, insert_if_new
from spec27_host.store.tables import sign_outs


def add(store: Store, session: str, expires_at: float) -> None:
    with store.transaction(writes=True) as db:
        db.execute(sign_outs.delete().where(sign_outs.c.expires_at < time.time()))
        insert_if_new(db, sign_outs, {"session": session, "expires_at": expires_at})


def has(store: Store, session: str) -> bool:
    try:
        query = sa.select(sign_outs.c.session).where(sign_outs.c.session == session)
        return bool(store.rows(query))
    except Unavailable:
        raise
    except HostError:
        with store.transaction() as db:  # A read-only store of an older format has no such table.
            if sa.inspect(db).has_table(sign_outs.name):
                raise
        return False
