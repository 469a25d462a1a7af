"""The tokens that each workspace has used in a day, and the columns by which pages filter."""

import sqlalchemy as sa
from alembic import op

from spec27_host.store.listing import columns_of
from spec27_host.store.upgrading import decode_result

revision = "0003"
down_revision = "0002"

_TABLE = "spec27_conversations"
_COLUMNS = {
    "ending": sa.String(16),
    "search": sa.Text(),
    "cause": sa.Text(),
    "cause_kind": sa.Text(),
}
_AT_ONCE = 500


def upgrade() -> None:
    op.create_table(
        "spec27_spending",
        sa.Column("workspace", sa.Text, primary_key=True),
        sa.Column("day", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("tokens", sa.BigInteger, nullable=False),
    )
    for name, kind in _COLUMNS.items():
        op.add_column(_TABLE, sa.Column(name, kind))
    op.drop_index("spec27_filters", _TABLE)
    _fill_the_columns()
    listed = ["run_id", "position", "verdict", "agent", "category", "ending", "search"]
    op.create_index("spec27_listing", _TABLE, listed)
    op.create_index("spec27_cases", _TABLE, ["run_id", "case_name", "verdict"])
    op.create_index(
        "spec27_causes",
        _TABLE,
        ["run_id", "cause", "cause_kind", "verdict", "case_name", "position"],
        sqlite_where=sa.text("cause IS NOT NULL"),
        postgresql_where=sa.text("cause IS NOT NULL"),
    )


def _fill_the_columns() -> None:
    table = sa.table(_TABLE, *map(sa.column, ["id", "record", *_COLUMNS]))
    query = sa.select(table.c.id, table.c.record).order_by(table.c.id).limit(_AT_ONCE)
    update = table.update().where(table.c.id == sa.bindparam("own_id"))
    db, last = op.get_bind(), ""
    while rows := db.execute(query.where(table.c.id > last)).all():
        db.execute(update, [{"own_id": id, **columns_of(decode_result(text))} for id, text in rows])
        last = rows[-1].id
