"""The browser sessions that have been signed out."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "spec27_sign_outs",
        sa.Column("session", sa.String(64), primary_key=True),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
