"""Runs, conversations, turns, and what people add to them."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "spec27_runs",
        sa.Column("id", sa.String(36), primary_key=True),
        sa.Column("created_at", sa.Double, nullable=False, index=True),
        sa.Column("workspace", sa.Text, nullable=False),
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
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("case_name", sa.Text, nullable=False),
        sa.Column("category", sa.Text),
        sa.Column("broken", sa.Boolean, nullable=False),
        sa.Column("sampled", sa.Boolean, nullable=False),
        sa.Column("ended", sa.Boolean, nullable=False),
        sa.Column("verdict", sa.String(8), nullable=False),
        sa.Column("record", sa.Text, nullable=False),
        sa.Index("spec27_one_per_position", "run_id", "position", unique=True),
        sa.Index("spec27_sampled", "sampled", "run_id", "position"),
        sa.Index("spec27_counts", "run_id", "agent", "category", "verdict", "broken"),
        sa.Index(
            "spec27_filters", "run_id", "position", "verdict", "agent", "category", "case_name"
        ),
    )
    op.create_table(
        "spec27_turns",
        sa.Column("conversation_id", sa.String(36), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("record", sa.Text, nullable=False),
    )
    op.create_table(
        "spec27_waits",
        sa.Column("conversation_id", sa.String(36), primary_key=True),
        sa.Column("run_id", sa.String(36), nullable=False, index=True),
        sa.Column("turn_index", sa.Integer, nullable=False),
        sa.Column("since", sa.Double, nullable=False),
        sa.Column("record", sa.Text, nullable=False),
        sa.Column("answer", sa.Text),
    )
    op.create_table(
        "spec27_reviews",
        sa.Column("id", sa.String(36), primary_key=True),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("conversation_id", sa.String(36), nullable=False, index=True),
        sa.Column("created_at", sa.Double, nullable=False, index=True),
        sa.Column("record", sa.Text, nullable=False),
    )
    op.create_table(
        "spec27_arena",
        sa.Column("id", sa.String(36), primary_key=True),
        sa.Column("workspace", sa.Text, nullable=False),
        sa.Column("run_id", sa.String(36), nullable=False, index=True),
        sa.Column("created_at", sa.Double, nullable=False, index=True),
        sa.Column("case_name", sa.Text, nullable=False),
        sa.Column("left_id", sa.String(36), nullable=False, index=True),
        sa.Column("right_id", sa.String(36), nullable=False, index=True),
        sa.Column("left_agent", sa.Text, nullable=False),
        sa.Column("right_agent", sa.Text, nullable=False),
        sa.Column("winner_id", sa.String(36)),
        sa.Column("vote", sa.Text),
    )
