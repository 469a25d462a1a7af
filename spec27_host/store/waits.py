"""Turns that wait for a person. The database decides who was first: an answer, or the timeout."""

from collections.abc import Callable

import msgspec
import sqlalchemy as sa
from msgspec.structs import asdict

from spec27_host.records.errors import ConfigError
from spec27_host.records.results import Wait
from spec27_host.store import owners
from spec27_host.store.store import NotFound, Store, encode, insert_if_new
from spec27_host.store.tables import runs, waits

NOT_WAITING = "This conversation is not waiting for a person."
_ANSWERED = "Someone else answered turn {} first."
_OPEN = waits.c.answer.is_(None)


class NotWaiting(ConfigError):
    """A message was submitted for a turn that is not waiting for a person."""


class _WaitWithKey(Wait):
    key: bytes = b""
    """The public key for encrypting the answer."""


def begin(store: Store, run_id: str, conversation_id: str, wait: Wait, key: bytes) -> None:
    """Record that a conversation waits for a person. This is safe to repeat."""
    record = encode(_WaitWithKey(**asdict(wait), key=key))
    row = {
        "conversation_id": conversation_id,
        "run_id": run_id,
        "record": record,
        "turn_index": wait.turn_index,
        "since": wait.since,
    }
    with store.transaction(writes=True) as db:
        insert_if_new(db, waits, row)


def answered(store: Store, run_id: str) -> set[str]:
    """Return the ids of the run's conversations that have an answer to collect."""
    query = sa.select(waits.c.conversation_id).where(waits.c.run_id == run_id, ~_OPEN)
    return set(store.column(query))


def end(store: Store, conversation_id: str, unseal: Callable[[bytes], str]) -> str | None:
    """End a conversation's wait, and return the answer if one has come."""
    with store.transaction(writes=True) as db:
        own = waits.c.conversation_id == conversation_id
        answer = db.scalar(waits.delete().where(own).returning(waits.c.answer))
    return answer and unseal(*msgspec.json.decode(answer, type=tuple[bytes]))


def waiting(store: Store, *ids: str, workspace: str | None = None) -> dict[str, Wait]:
    """Return the unanswered waits by conversation id, oldest first.

    `ids` limits them to those of some runs or conversations.
    """
    query = sa.select(waits.c.conversation_id, waits.c.record, runs.c.owner, runs.c.seen_at)
    query = query.join_from(waits, runs, waits.c.run_id == runs.c.id).where(_OPEN)
    if ids:
        query = query.where(waits.c.run_id.in_(ids) | waits.c.conversation_id.in_(ids))
    if workspace:
        query = query.where(runs.c.workspace == workspace)
    return {
        row.conversation_id: msgspec.json.decode(row.record, type=Wait)
        for row in store.rows(query.order_by(waits.c.since))
        if owners.is_alive(row.owner, row.seen_at)
    }


def submit(store: Store, conversation_id: str, message: str, turn_index: int | None = None) -> None:
    """Store a person's message for a waiting conversation.

    Raises NotWaiting if it is not waiting.
    """
    from spec27_host.store.sealing import seal

    if not (message := message.strip()):
        raise ConfigError("The message is blank. Write what the user says.")
    if (wait := waiting(store, conversation_id).get(conversation_id)) is None:
        raise NotWaiting(why_not_waiting(store, conversation_id, turn_index))
    if turn_index is not None and turn_index != wait.turn_index:
        now = f"The conversation is waiting for turn {wait.turn_index}, not for turn {turn_index}."
        is_past = turn_index < wait.turn_index
        raise NotWaiting(f"{_ANSWERED.format(turn_index)} {now}" if is_past else now)
    own = (waits.c.conversation_id == conversation_id) & (waits.c.turn_index == wait.turn_index)
    text = message.encode(errors="replace").decode()
    with store.transaction(writes=True) as db:
        if record := db.scalar(sa.select(waits.c.record).where(own)):
            answer = encode([seal(text, msgspec.json.decode(record, type=_WaitWithKey).key)])
            if db.execute(waits.update().where(own, _OPEN), {"answer": answer}).rowcount > 0:
                return
    raise NotWaiting(why_not_waiting(store, conversation_id, wait.turn_index))


def latest_in(store: Store, run_id: str) -> str:
    """Return the id of the run's conversation that last waited for a person, or else nothing."""
    if to_collect := answered(store, run_id):
        return min(to_collect)
    results = [result for _, result in store.results(run_id)]
    times = [(wait.since, each.id) for each in results for wait in each.waits]
    times += [(t.at or 0, each.id) for each in results for t in each.turns if t.actor == "human"]
    under_way = (each.id for each in results if each.ending is None)
    return max(times)[1] if times else next(under_way, "")


def why_not_waiting(store: Store, conversation_id: str, index: int | None) -> str:
    """Explain to a person why a conversation did not accept their message."""
    try:
        run_id, result = store.conversation(conversation_id)
    except NotFound:
        return NOT_WAITING
    for wait in result.waits if index is not None else result.waits[-1:]:
        if wait.outcome == "timed_out" and index in (None, wait.turn_index):
            return f"Time ran out for turn {wait.turn_index}, after {wait.timeout:g} s."
    taken = [
        turn.index
        for turn in (*result.turns, store.pending_message(result))
        if turn and turn.actor == "human"
    ]
    if conversation_id in answered(store, run_id):
        taken.append(len(result.turns))
    if taken and index in (None, *taken):
        return f"{_ANSWERED.format(taken[-1] if index is None else index)} {NOT_WAITING}"
    if result.ending in (None, "cancelled") and store.run(run_id).status != "running":
        return f"The run has stopped. {NOT_WAITING}"
    return NOT_WAITING
