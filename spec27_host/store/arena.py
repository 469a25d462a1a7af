"""Pairs of conversations for people to choose between, and their votes."""

import random
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Container
from itertools import combinations
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from spec27_host.records.errors import ConfigError
from spec27_host.records.results import Result
from spec27_host.store import owners
from spec27_host.store.store import (
    REPLACED,
    RESULTS,
    NotFound,
    RunIsBusy,
    Store,
    encode,
    insert_if_new,
    locked_run,
    read_result,
    row_by_id,
    row_of,
)
from spec27_host.store.tables import arena, conversations, runs

TIE = "tie"
"""The value that is stored in place of a winner's id when a vote is a tie."""

_A = arena.c
_NO_TASK = "There is no arena task {} in this workspace."
_IS_CURRENT = conversations.c.verdict != REPLACED


class Task(msgspec.Struct):
    """Two conversations to choose between. A task names no agent, so that the vote is blind."""

    id: str
    case_key: str
    left_run_agent_id: str
    right_run_agent_id: str
    status: str


class AlreadyVoted(ConfigError):
    """A vote was cast on a task that already has one."""

    is_same_vote = False
    """Whether the task is already as the caller wants it."""


class NotInPair(ConfigError):
    """A vote named a winner that is not one of the task's two conversations."""


def pair_up(store: Store, workspace: str, run_id: str, results: list[Result]) -> None:
    """Create a task for every two agents on each trial of each case. Existing tasks are kept."""
    groups: dict[tuple[str, int], list[Result]] = defaultdict(list)
    for result in results:
        groups[result.label, result.trial].append(result)
    rows = []
    for pair in (pair for group in groups.values() for pair in combinations(group, 2)):
        left, right = random.SystemRandom().sample(pair, 2)
        rows.append(
            {
                "id": str(uuid.uuid5(uuid.UUID(pair[0].id), pair[1].id)),
                "workspace": workspace,
                "run_id": run_id,
                "created_at": time.time(),
                "case_name": left.full_name,
                "left_id": left.id,
                "right_id": right.id,
                "left_agent": left.agent,
                "right_agent": right.agent,
            }
        )
    with store.transaction(writes=True) as db:
        insert_if_new(db, arena, *rows)


def pending(store: Store, workspace: str, limit: int = 20) -> list[Task]:
    """Return the tasks that await a vote, oldest first.

    The tasks of a run that is being resumed or rescored are left out, since they take no vote
    meanwhile. A task is retired for good once one of its conversations has been played again.
    """
    owned = sa.select(runs.c.id, runs.c.owner, runs.c.seen_at).where(runs.c.owner.is_not(None))
    query = arena.select().where(_A.workspace == workspace, _A.winner_id.is_(None))
    for side in (_A.left_id, _A.right_id):
        query = query.where(sa.exists().where(conversations.c.id == side, _IS_CURRENT))
    with store.transaction() as db:
        busy = [run.id for run in db.execute(owned) if owners.is_alive(run.owner, run.seen_at)]
        query = query.where(_A.run_id.not_in(busy)).order_by(_A.created_at)
        return list(map(_task_of, db.execute(query.limit(limit))))


def with_its_vote(store: Store, workspace: str, task: str) -> tuple[Task, str | None]:
    """Return a task, and its vote if it has one: `left`, `right` or `tie`."""
    with store.transaction() as db:
        row = row_by_id(db, arena.select().where(_A.workspace == workspace), _A.id, task, _NO_TASK)
    return _task_of(row), {row.left_id: "left", row.right_id: "right", TIE: TIE}.get(row.winner_id)


def _task_of(row: Any) -> Task:
    status = "pending" if row.winner_id is None else "completed"
    return Task(row.id, row.case_name, row.left_id, row.right_id, status)


def count_pending_with(store: Store, run_id: str, ids: Container[str]) -> int:
    """Count a run's tasks that await a vote, and have one of these conversations."""
    query = sa.select(_A.left_id, _A.right_id).where(_A.run_id == run_id, _A.winner_id.is_(None))
    return sum(left in ids or right in ids for left, right in store.rows(query))


def vote(
    store: Store,
    workspace: str,
    task: str,
    winner: str,
    details: object,
    rescore: Callable[[str, Result], Result],
    *,
    is_undone: bool = False,
) -> str:
    """Record a vote, or take it back if it `is_undone`, and return the id of its run.

    `winner` is a conversation's id, `left`, `right` or `tie`. Both conversations are updated in the
    same commit as the vote.
    """
    with store.transaction(writes=True) as db:
        own = arena.select().where(_A.workspace == workspace).with_for_update()
        row = row_by_id(db, own, _A.id, task, _NO_TASK)
        sides = {"left": row.left_id, "right": row.right_id}
        winner = sides.get(winner, winner)
        if winner not in (*sides.values(), TIE):
            raise NotInPair("The winner must be one of the task's two conversations, or tie.")
        if row.winner_id != (winner if is_undone else None):
            error = AlreadyVoted(
                "This task has another vote now."
                if is_undone
                else "This task has its vote already."
            )
            error.is_same_vote = row.winner_id == (None if is_undone else winner)
            raise error
        if locked_run(db, row.run_id).status == "running":  # The run would overwrite the vote.
            raise RunIsBusy(
                "This task's run is being resumed or rescored. Vote when that has ended."
            )
        pair = RESULTS.where(conversations.c.id.in_(sides.values()), _IS_CURRENT)
        both = db.execute(pair.order_by(conversations.c.id).with_for_update()).all()
        if len(both) < len(sides):
            raise NotFound(
                "This pair has been retired, because its run was resumed and played one of the "
                "two conversations again. Vote on the next pair."
            )
        cast = {"winner_id": winner, "vote": encode(details)}
        db.execute(
            arena.update().where(_A.id == row.id), dict.fromkeys(cast) if is_undone else cast
        )
        for stored in both:
            result = read_result(db, stored)
            involves_it = (_A.left_id == result.id) | (_A.right_id == result.id)
            winners = list(filter(None, db.scalars(sa.select(_A.winner_id).where(involves_it))))
            won = winners.count(result.id) + winners.count(TIE) / 2
            result = replace(result, human_preference=won / len(winners) if winners else None)
            if not result.is_stale:  # Otherwise its checks come from an earlier spec.
                result = rescore(row.run_id, result)
            change = row_of(db, row.run_id, result)
            db.execute(conversations.update().where(conversations.c.id == result.id), change)
    return str(row.run_id)


def outcomes(
    store: Store, workspace: str, run_id: str | None = None
) -> tuple[Counter[tuple[str, str]], Counter[tuple[str, str]]]:
    """Count how often each agent beat each other agent, and how often each pair tied."""
    outcome = sa.case((_A.winner_id == _A.left_id, "left"), (_A.winner_id == TIE, TIE)).label("won")
    groups = (_A.left_agent, _A.right_agent, outcome)
    query = sa.select(*groups, sa.func.count())
    query = query.where(_A.workspace == workspace, _A.winner_id.is_not(None))
    if run_id:
        query = query.where(_A.run_id == run_id)
    wins: Counter[tuple[str, str]] = Counter()
    ties: Counter[tuple[str, str]] = Counter()
    for left, right, won, count in store.rows(query.group_by(*groups)):
        if won == TIE:
            ties[left, right] += count
        elif won == "left":
            wins[left, right] += count
        else:
            wins[right, left] += count
    return wins, ties
