"""People's scores for conversations."""

import hashlib
import uuid
from collections.abc import Iterable
from contextlib import closing
from datetime import UTC, datetime
from itertools import count, islice

import msgspec
import sqlalchemy as sa

from spec27_host.records.errors import ConfigError
from spec27_host.records.results import Result
from spec27_host.store.store import (
    REPLACED,
    RESULTS,
    NotFound,
    Store,
    encode,
    insert_if_new,
    read_result,
)
from spec27_host.store.tables import conversations, reviews, runs


class Review(msgspec.Struct, kw_only=True):
    """A person's score for a conversation, from 1 to 5."""

    id: str = msgspec.field(default_factory=lambda: str(uuid.uuid4()))
    run_agent_id: str
    """The id of the conversation. AgentClash calls a conversation a run agent."""
    turn_index: int = 0
    score: float
    rubric_key: str = ""
    notes: str = ""
    reviewer_user_id: str
    created_at: datetime = msgspec.field(default_factory=lambda: datetime.now(UTC))

    @property
    def version(self) -> str:
        """A value that changes whenever the review is corrected."""
        return hashlib.sha256(encode([float(self.score), self.notes]).encode()).hexdigest()[:16]


class AlreadyCorrected(ConfigError):
    """A correction was made to a review that somebody had changed meanwhile."""


_decode = msgspec.json.Decoder(Review).decode


def add(store: Store, workspace: str, review: Review, seen: str = "") -> None:
    """Store a review.

    If an earlier review of the conversation has the same id, correct that one. `seen` is its
    `version` as the person saw it.
    """
    _, result = store.conversation(review.run_agent_id, workspace)
    if not 1 <= review.score <= 5:
        raise ConfigError(f"A score is from 1 to 5, not {review.score:g}.")
    if not 0 <= review.turn_index < max(1, len(result.turns)):
        raise NotFound(
            f"There is no turn {review.turn_index}. Turns are numbered from 0, and this "
            f"conversation has {len(result.turns)}."
        )
    review.run_agent_id = result.id
    row = {"id": review.id, "workspace": workspace, "conversation_id": result.id}
    content = {"created_at": review.created_at.timestamp(), "record": encode(review)}
    own = (reviews.c.id == review.id) & (reviews.c.conversation_id == result.id)
    with store.transaction(writes=True) as db:
        insert_if_new(db, reviews, row | content)
        if (record := db.scalar(sa.select(reviews.c.record).where(own).with_for_update())) is None:
            raise ConfigError(
                "That id belongs to a review of another conversation. Reload the page."
            )
        earlier = _decode(record)
        corrected = msgspec.structs.replace(earlier, score=review.score, notes=review.notes)
        if corrected != earlier and seen != earlier.version:
            raise AlreadyCorrected(
                f"This review was changed meanwhile, and now gives {earlier.score:g} of 5. Go back "
                "and read it, before you correct it again."
            )
        if corrected != earlier:
            db.execute(reviews.update().where(own), {"record": encode(corrected)})


def reviewed_in(store: Store, run_id: str) -> set[str]:
    """Return the ids of the run's conversations that have a review."""
    own = conversations.c
    query = sa.select(own.id).join(reviews, reviews.c.conversation_id == own.id)
    return set(store.column(query.where(own.run_id == run_id)))


def set_aside(store: Store, run_id: str, ids: Iterable[str]) -> None:
    """Take reviewed conversations out of their run, so that their cases can be played again.

    Each keeps its id and its reviews. It gets a negative position, at which no run looks.
    """
    own = conversations.c
    with store.transaction(writes=True) as db:
        lowest = db.scalar(sa.select(sa.func.min(own.position)).where(own.run_id == run_id))
        for position, id in zip(count(min(0, lowest or 0) - 1, -1), ids):
            change = {"position": position, "verdict": REPLACED, "sampled": False, "cause": None}
            db.execute(conversations.update().where(own.id == id), change)


def of_conversation(store: Store, conversation_id: str) -> list[Review]:
    query = sa.select(reviews.c.record).where(reviews.c.conversation_id == conversation_id)
    return list(map(_decode, store.column(query.order_by(reviews.c.created_at))))


def newest(store: Store, workspace: str, limit: int) -> list[Review]:
    query = sa.select(reviews.c.record).where(reviews.c.workspace == workspace)
    return list(
        map(_decode, store.column(query.order_by(reviews.c.created_at.desc()).limit(limit)))
    )


def results(store: Store, ids: list[str]) -> dict[str, Result]:
    """Return the conversations that have these ids, by id."""
    with store.transaction() as db:
        rows = db.execute(RESULTS.where(conversations.c.id.in_(ids))).all()
        return {row.id: read_result(db, row) for row in rows}


def queue(store: Store, workspace: str, limit: int) -> list[Result]:
    """Return the sampled conversations that nobody has reviewed, from the newest runs first."""
    own = conversations.c
    is_queued = (own.sampled == sa.true()) & ~sa.exists().where(reviews.c.conversation_id == own.id)
    # Run by run, so that the database never sorts the whole queue.
    has_queued = sa.exists().where(own.run_id == runs.c.id, is_queued)
    newest_runs = sa.select(runs.c.id).where(runs.c.workspace == workspace, has_queued)
    found: list[Result] = []
    with store.transaction() as db:
        for run_id in db.scalars(newest_runs.order_by(runs.c.created_at.desc()).limit(limit)).all():
            query = RESULTS.where(own.run_id == run_id, is_queued).order_by(own.position)
            with closing(db.execute(query.execution_options(yield_per=limit))) as rows:
                sampled = (r for row in rows if (r := read_result(db, row)).sampled)
                found += islice(sampled, limit - len(found))
    return found
