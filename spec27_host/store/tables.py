"""The schema. A change here needs a migration, and VERSION must name the newest."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    event,
    text,
)

VERSION = "0004"
VERSION_TABLE = "spec27_version"

metadata = MetaData()

# Records are JSON in text columns. The other columns are copies, to search and count by.
runs = Table(
    "spec27_runs",
    metadata,
    Column("id", String(36), primary_key=True),
    Column("created_at", Double, nullable=False, index=True),
    Column("workspace", Text, nullable=False),
    Column("owner", Text),
    Column("seen_at", Double, nullable=False),
    Column("record", Text, nullable=False),
    Column("plan", Text, nullable=False),
)

conversations = Table(
    "spec27_conversations",
    metadata,
    Column("id", String(36), primary_key=True),
    Column("run_id", ForeignKey(runs.c.id), nullable=False),
    Column("position", Integer, nullable=False),
    Column("agent", Text, nullable=False),
    Column("case_name", Text, nullable=False),
    Column("category", Text),
    Column("broken", Boolean, nullable=False),
    Column("sampled", Boolean, nullable=False),
    Column("ended", Boolean, nullable=False),
    Column("verdict", String(8), nullable=False),
    Column("record", Text, nullable=False),
    Column("ending", String(16)),
    Column("search", Text),
    Column("cause", Text),
    Column("cause_kind", Text),
    # However often a run is resumed, each conversation that it planned is recorded once.
    Index("spec27_one_per_position", "run_id", "position", unique=True),
    Index("spec27_sampled", "sampled", "run_id", "position"),
    Index("spec27_counts", "run_id", "agent", "category", "verdict", "broken"),
    Index(
        "spec27_listing", "run_id", "position", "verdict", "agent", "category", "ending", "search"
    ),
    Index("spec27_cases", "run_id", "case_name", "verdict"),
)

_causes = Index(
    "spec27_causes",
    *conversations.c["run_id", "cause", "cause_kind", "verdict", "case_name", "position"],
)


@event.listens_for(conversations, "before_create")
def _index_only_rows_with_a_cause(_table: Table, connection: Connection, **_: object) -> None:
    """Make `_causes` a partial index. Declaring `postgresql_where` would import the dialect."""
    _causes.dialect_options[connection.dialect.name]["where"] = text("cause IS NOT NULL")


# The turns of conversations under way. At the end they move into the conversation's record.
# While turn N awaits its reply, the number -1 - N has the message of a person or a model.
turns = Table(
    "spec27_turns",
    metadata,
    Column("conversation_id", String(36), primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("record", Text, nullable=False),
)

# The large parts of conversations' states, compressed. A record refers to one by its SHA-256.
# A large run also keeps its totals by case here.
states = Table(
    "spec27_states",
    metadata,
    Column("run_id", String(36), primary_key=True),
    Column("digest", String(64), primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

# Turns that wait for a person. A row is deleted when its conversation takes the answer.
waits = Table(
    "spec27_waits",
    metadata,
    Column("conversation_id", String(36), primary_key=True),
    Column("run_id", String(36), nullable=False, index=True),
    Column("turn_index", Integer, nullable=False),
    Column("since", Double, nullable=False),
    Column("record", Text, nullable=False),
    Column("answer", Text),
)

# The tokens that a server's workspace has used. `day` counts from 1970, in UTC.
spending = Table(
    "spec27_spending",
    metadata,
    Column("workspace", Text, primary_key=True),
    Column("day", Integer, primary_key=True, autoincrement=False),
    Column("tokens", BigInteger, nullable=False),
)

# The browser sessions that have been signed out, until their cookies would expire anyway.
sign_outs = Table(
    "spec27_sign_outs",
    metadata,
    Column("session", String(64), primary_key=True),
    Column("expires_at", Double, nullable=False),
)

reviews = Table(
    "spec27_reviews",
    metadata,
    Column("id", String(36), primary_key=True),
    Column("workspace", Text, nullable=False),
    Column("conversation_id", String(36), nullable=False, index=True),
    Column("created_at", Double, nullable=False, index=True),
    Column("record", Text, nullable=False),
)

arena = Table(
    "spec27_arena",
    metadata,
    Column("id", String(36), primary_key=True),
    Column("workspace", Text, nullable=False),
    Column("run_id", String(36), nullable=False, index=True),
    Column("created_at", Double, nullable=False, index=True),
    Column("case_name", Text, nullable=False),
    Column("left_id", String(36), nullable=False, index=True),
    Column("right_id", String(36), nullable=False, index=True),
    Column("left_agent", Text, nullable=False),
    Column("right_agent", Text, nullable=False),
    Column("winner_id", String(36)),
    Column("vote", Text),
)
