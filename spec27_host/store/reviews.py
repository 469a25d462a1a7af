"""People's scores for conversations."""

import uuid
from datetime import UTC, datetime

import msgspec
import sqlalchemy as sa

from spec27_host.records.errors import ConfigError
from spec27_host.records.results import Result
from spec27_host.store.store import NotFound, Store, encode, read_result
from spec27_host.store.tables import conversations, reviews, runs


class Review(msgspec.Struct, kw_only=True):
    id: str = msgspec.field(default_factory=lambda: str(uuid.uuid4()))
    run_agent_id: str
    turn_index: int = 0
    score: float
    rubric_key: str = ""
    notes: str = ""
    reviewer_user_id: str
    created_at: datetime = msgspec.field(default_factory=lambda: datetime.now(UTC))


def add(store: Store, workspace: str, review: Review) -> None:
    _, result = store.conversation(review.run_agent_id, workspace)
    if not 1 <= review.score <= 5:
        raise ConfigError(f"A score is from 1 to 5, not {review.score:g}.")
    if not 0 <= review.turn_index < max(1, len(result.turns)):
        raise NotFound(f"There is no turn {review.turn_index}: it has {len(result.turns)}, from 0.")
    review.run_agent_id = result.id
    row = {"id": review.id, "workspace": workspace, "conversation_id": result.id}
    with store.transaction(writes=True) as db:
        db.execute(
            reviews.insert(),
            row | {"created_at": review.created_at.timestamp(), "record": encode(review)},
        )


def newest(store: Store, workspace: str, limit: int) -> list[Review]:
    query = sa.select(reviews.c.record).where(reviews.c.workspace == workspace)
    with store.transaction() as db:
        records = db.scalars(query.order_by(reviews.c.created_at.desc()).limit(limit))
        return [msgspec.json.decode(record, type=Review) for record in records]


def results(store: Store, ids: list[str]) -> dict[str, Result]:
    with store.transaction() as db:
        rows = db.execute(conversations.select().where(conversations.c.id.in_(ids))).all()
        return {row.id: read_result(db, row) for row in rows}


def queue(store: Store, workspace: str, limit: int) -> list[Result]:
    """The sampled conversations that nobody has reviewed, those of the newest runs first."""
    own = conversations.c
    open_ = (own.sampled == sa.true()) & ~sa.exists().where(reviews.c.conversation_id == own.id)
    # Run by run, so that the database never sorts the whole queue.
    has_some = sa.exists().where(own.run_id == runs.c.id, open_)
    newest_runs = sa.select(runs.c.id).where(runs.c.workspace == workspace, has_some)
    found: list[Result] = []
    with store.transaction() as db:
        for run_id in db.scalars(newest_runs.order_by(runs.c.created_at.desc()).limit(limit)).all():
            query = conversations.select().where(own.run_id == run_id, open_).order_by(own.position)
            found += [read_result(db, row) for row in db.execute(query.limit(limit - len(found)))]
    return found
