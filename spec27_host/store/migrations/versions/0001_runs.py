"""Runs, conversations and turns."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "spec27_runs",
        sa.Column("id", sa.String(36), primary_key=True),
        sa.Column("created_at", sa.Double, nullable=False, index=True),
        sa.Column("owner", sa.Text),
        sa.Column("seen_at", sa.Double, nullable=False),
        sa.Column("record", sa.Text, nullable=False),
        sa.Column("plan", sa.Text, nullable=False),
    )
    op.create_table(
        "spec27_conversations",
        sa.Column("id", sa.String(36), primary_key=True),
        sa.Column("run_id", sa.String(36), sa.ForeignKey("spec27_runs.id"), nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("ended", sa.Boolean, nullable=False),
        sa.Column("verdict", sa.String(8), nullable=False),
        sa.Column("record", sa.Text, nullable=False),
        sa.Index("spec27_one_per_position", "run_id", "position", unique=True),
    )
    op.create_table(
        "spec27_turns",
        sa.Column("conversation_id", sa.String(36), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("record", sa.Text, nullable=False),
    )
