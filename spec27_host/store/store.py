"""Read and write runs. Every method blocks, and may be called from any thread."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from importlib import import_module
from typing import Any, Self

import msgspec
import sqlalchemy as sa

from spec27_host.figures.summary import Summary
from spec27_host.records.errors import ConfigError, HostError
from spec27_host.records.results import CheckResult, Result
from spec27_host.records.transcript import Turn
from spec27_host.store import database, listing, owners, shared_values, sqlite, states, upgrading
from spec27_host.store.deadline import Deadline
from spec27_host.store.place import Place
from spec27_host.store.records import Plan, Run
from spec27_host.store.tables import conversations, runs, turns, waits

_PAGE = 100
_ERRORS = (sa.exc.SQLAlchemyError, sqlite3.Error)
_NEWEST = ("last", "previous")
# Besides the verdicts, the column `verdict` holds these.
STALE = "stale"
UNRATED = "unrated"
_NO_RUN = "There is no run {} in this store. `spec27 runs` lists its runs."
_NO_CONVERSATION = "There is no conversation {} in this store. `spec27 show RUN` has their ids."
_C = conversations.c
# Only columns that every format has, so that a store which cannot be migrated can be read.
RESULTS = sa.select(_C.id, _C.run_id, _C.position, _C.ended, _C.verdict, _C.record)
_RUNS = sa.select(runs.c.record, runs.c.owner, runs.c.seen_at)
_OWNER = sa.select(runs.c.owner).where(runs.c.id == sa.bindparam("run")).with_for_update()

_REPLACE = conversations.delete().where(
    conversations.c.run_id == sa.bindparam("run"), conversations.c.position == sa.bindparam("at")
)
_DROP_TURNS = turns.delete().where(
    turns.c.conversation_id.in_(
        sa.select(conversations.c.id).where(_REPLACE.whereclause)  # type: ignore[arg-type]
    )
)


def encode(record: object) -> str:
    return msgspec.json.encode(record).decode()


class NotFound(ConfigError):
    pass


class RunIsBusy(ConfigError):
    pass


class Unavailable(HostError):
    """The store is out of reach or locked, which may pass."""


class TakenOver(HostError):
    """A run is no longer this process's to write."""


class Store:
    """Without `create`, a store that does not exist reads as an empty one."""

    def __init__(
        self, place: Place, *, create: bool = True, deadline: Deadline | None = None
    ) -> None:
        self.deadline = deadline or Deadline()
        self.place, self.name, self.files = place, place.name, place.files
        if place.file and not create and not os.path.exists(place.file):
            place = Place(":memory:")
        self._one_at_a_time = nullcontext() if place.url or place.file else threading.RLock()
        try:
            self._engine = database.connect(place, self.deadline)
            try:
                with self.deadline.call():
                    database.prepare(self._engine)
            except BaseException:
                self._engine.dispose()
                raise
        except (*_ERRORS, OSError, ImportError, ValueError) as error:
            lacks_driver = isinstance(error, ImportError)
            remedy = (
                "Run: pip install 'psycopg[binary]'"
                if lacks_driver
                else "Choose another with --store"
            )
            raise ConfigError(
                f"Cannot open the store {self.name}: {_cause(error)}. {remedy}."
            ) from None
        self._writer = self._engine.execution_options(writes=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.dispose()
        self.deadline.close()

    @contextmanager
    def transaction(self, *, writes: bool = False) -> Iterator[sa.Connection]:
        engine = self._writer if writes else self._engine
        with self._using("write to" if writes else "read"), engine.begin() as db:
            yield db

    @contextmanager
    def _using(self, verb: str) -> Iterator[None]:
        try:
            with self._one_at_a_time, self.deadline.call():
                yield
        except _ERRORS as error:
            kind = Unavailable if database.is_an_outage(error) else HostError
            cause = _cause(error)
            if kind is Unavailable and self.deadline.has_passed and self.place.url:
                cause = "it did not answer in time"
            raise kind(f"Cannot {verb} the store {self.name}: {cause}.") from None

    def compact(self) -> None:
        """Rewrite an SQLite file, which otherwise keeps the text of deleted rows."""
        if self.place.file is None or not self.place.file.exists():
            return
        with self._using("compact"), closing(self._engine.raw_connection()) as connection:
            sqlite.compact(connection.driver_connection, self.deadline)

    def create(self, run: Run, plans: Sequence[Plan]) -> None:
        """A run has one plan for each of its specs."""
        row = {"id": run.run_id, "created_at": run.created_at.timestamp()} | _plan_column(plans)
        with self.transaction(writes=True) as db:
            db.execute(runs.insert(), row | {"workspace": run.workspace} | _state(run))

    def claim(self, run_id: str) -> Run:
        """Mark a run as this process's, unless another is playing it."""
        with self.transaction(writes=True) as db:
            run = locked_run(db, run_id)
            if run.status == "running":
                raise RunIsBusy(f"The run {run_id} is still under way. Wait for it, or stop it.")
            claimed = msgspec.structs.replace(run, status="running", summary=None)
            db.execute(runs.update().where(runs.c.id == run_id), _state(claimed))
            db.execute(waits.delete().where(waits.c.run_id == run_id))  # Left by a killed player.
        return run

    def update(self, run: Run, plans: Sequence[Plan] = ()) -> None:
        """For the process that has created or claimed it."""
        row = _state(run) | (_plan_column(plans) if plans else {})
        with self.transaction(writes=True) as db:
            if run.status != "running" and _is_stored_as(db, run.run_id, row["record"]):
                return  # An earlier attempt was committed, and its answer was lost.
            _require_ownership(db, run.run_id)
            db.execute(runs.update().where(runs.c.id == run.run_id), row)

    def begin_rescoring(self, run: Run, plans: Sequence[Plan]) -> None:
        """From this commit on, no verdict that the old spec gave is taken for the new one's."""
        ended = (conversations.c.run_id == run.run_id) & conversations.c.ended
        with self.transaction(writes=True) as db:
            db.execute(conversations.update().where(ended), {"verdict": STALE})
            row = _state(run) | _plan_column(plans)
            db.execute(runs.update().where(runs.c.id == run.run_id), row)

    def refresh_summary(self, run_id: str, summarize: Callable[[Run], Summary]) -> None:
        """A run that is under way will make its own."""
        with self.transaction(writes=True) as db:
            run = locked_run(db, run_id)
            if run.status != "running":
                run.summary = None
                run.summary = summarize(run)
                db.execute(runs.update().where(runs.c.id == run_id), _state(run))

    def save(
        self, run_id: str, results: dict[int, Result], said: list[tuple[str, int, Turn]]
    ) -> None:
        """In one transaction: each result, in place of any at its position, then the turns.

        Each turn comes after its conversation's id and its number in the table.

        It is safe to repeat. Raises TakenOver unless this process has the run.
        """
        places = [{"run": run_id, "at": position} for position in results]
        turn_rows = [{"conversation_id": c, "number": n, "record": encode(t)} for c, n, t in said]
        with self.transaction(writes=True) as db:
            _require_ownership(db, run_id)
            rows = [row_of(db, run_id, r) | {"position": at} for at, r in results.items()]
            if rows:
                db.execute(_DROP_TURNS, places)
                db.execute(_REPLACE, places)
                db.execute(conversations.insert(), rows)
            if turn_rows:
                db.execute(insert_into(db, turns).on_conflict_do_nothing(), turn_rows)

    def runs(
        self, limit: int | None = None, workspace: str | None = None, offset: int = 0
    ) -> list[Run]:
        query = _RUNS.where(_within(workspace)).order_by(runs.c.created_at.desc())
        with self.transaction() as db:
            return list(map(_run, db.execute(query.limit(limit).offset(offset))))

    def runs_to_resume(self) -> list[Run]:
        """Those that a server was playing when it stopped, oldest first."""
        query = _RUNS.where(
            runs.c.record.contains('"may_be_resumed_unasked":true', autoescape=True)
        )
        with self.transaction() as db:
            found = list(map(_run, db.execute(query.order_by(runs.c.created_at))))
        return [run for run in found if run.may_be_resumed_unasked and run.status != "running"]

    def runs_named(self, name: str, workspace: str, limit: int) -> list[Run]:
        """Newest first."""
        is_named = runs.c.record.contains(f'"name":{encode(name)},"workspace":', autoescape=True)
        query = _RUNS.where(_within(workspace), is_named).order_by(runs.c.created_at.desc())
        with self.transaction() as db:
            return [run for run in map(_run, db.execute(query.limit(limit))) if run.name == name]

    def place_of_a_replaced(self, conversation_id: str, workspace: str) -> tuple[str, int] | None:
        """The run and the position of a conversation that `resume` has begun again."""
        names_it = runs.c.record.contains(f"{encode(conversation_id)}:", autoescape=True)
        with self.transaction() as db:
            for run in map(_run, db.execute(_RUNS.where(_within(workspace), names_it).limit(10))):
                if conversation_id in run.replaced:
                    return run.run_id, run.replaced[conversation_id]
        return None

    def pending_message(self, result: Result) -> Turn | None:
        """What a person or a model has said in a conversation under way, and has no reply to."""
        own = (turns.c.conversation_id == result.id) & (turns.c.number == -1 - len(result.turns))
        with self.transaction() as db:
            record = db.scalar(sa.select(turns.c.record).where(own))
        return None if record is None else upgrading.decode_turn(record)

    def run(self, name: str, workspace: str | None = None) -> Run:
        """By its id, by the start of that, or as `last` or `previous`."""
        if name in _NEWEST and (newest := self.runs(1, workspace, _NEWEST.index(name))):
            return newest[0]
        with self.transaction() as db:
            return _run(only(db, _RUNS.where(_within(workspace)), runs.c.id, name, _NO_RUN))

    def plans(self, run_id: str) -> list[Plan]:
        with self.transaction() as db:
            text = only(db, sa.select(runs.c.plan), runs.c.id, run_id, _NO_RUN).plan
        return upgrading.decode_plans(text)

    def plan(self, run_id: str, spec: str | None = None) -> Plan:
        """That of the spec which a result names as its `spec`."""
        return next(plan for plan in self.plans(run_id) if spec in (None, plan.spec.name))

    def conversation(self, name: str, workspace: str | None = None) -> tuple[str, Result]:
        """With the id of its run."""
        query = RESULTS.join_from(conversations, runs).where(_within(workspace))
        with self.transaction() as db:
            row = only(db, query, conversations.c.id, name, _NO_CONVERSATION)
            return row.run_id, read_result(db, row)

    def results(self, run_id: str) -> Iterator[tuple[int, Result]]:
        """In order, with their positions, a page at a time."""
        position = conversations.c.position
        query = RESULTS.where(conversations.c.run_id == run_id).order_by(position)
        after = -1
        while True:
            with self.transaction() as db:
                rows = db.execute(query.where(position > after).limit(_PAGE)).all()
                page = [(row.position, read_result(db, row)) for row in rows]
            yield from page
            if len(page) < _PAGE:
                return
            after = page[-1][0]


def only(db: sa.Connection, query: Any, column: Any, name: str, missing: str) -> Any:
    """The row whose id is `name`, or starts with it."""
    start = name.strip().lower()
    is_id = start and not start.strip("0123456789abcdef-")
    match = column == start if len(start) == 36 else column.startswith(start)
    rows = db.execute(query.where(match).limit(2)).all() if is_id else []
    if len(rows) > 1:
        raise ConfigError(f"More than one id starts with {name}. Give more of it.")
    if not rows:
        raise NotFound(missing.format(name))
    return rows[0]


def locked_run(db: sa.Connection, run_id: str) -> Run:
    return _run(only(db, _RUNS.with_for_update(), runs.c.id, run_id, _NO_RUN))


def _require_ownership(db: sa.Connection, run_id: str) -> None:
    """During a long outage, another process may have taken the run for an interrupted one."""
    if db.scalar(_OWNER, {"run": run_id}) != owners.this_process():
        raise TakenOver(f"Another process has resumed or deleted the run {run_id}.")


def _is_stored_as(db: sa.Connection, run_id: str, record: str) -> bool:
    return bool(db.scalar(sa.select(runs.c.record).where(runs.c.id == run_id)) == record)


def insert_into(db: sa.Connection, table: sa.Table) -> Any:
    """An insert that has `on_conflict_do_nothing`."""
    return import_module(f"sqlalchemy.dialects.{db.dialect.name}").insert(table)


def _within(workspace: str | None) -> sa.ColumnElement[bool]:
    return sa.true() if workspace is None else runs.c.workspace == workspace


def row_of(db: sa.Connection, run_id: str, result: Result) -> dict[str, Any]:
    """This also stores what is large in its state."""
    is_unrated = result.verdict == "failed" and not result.is_rated(run_has_unscored=True)
    return {
        "id": result.id,
        "run_id": run_id,
        "agent": result.agent,
        "case_name": result.full_name,
        "category": result.category,
        "broken": result.broken,
        "sampled": result.sampled,
        "ended": result.ending is not None,
        "verdict": UNRATED if is_unrated else result.verdict,
        "record": encode(states.put_aside(db, run_id, result)),
        **listing.columns_of(result),
    }


def _plan_column(plans: Sequence[Plan]) -> dict[str, Any]:
    packed = list(map(shared_values.packed, plans))
    return {"plan": encode(packed[0] if len(packed) == 1 else packed)}


def _state(run: Run) -> dict[str, Any]:
    owner = owners.this_process() if run.status == "running" else None
    return {"record": encode(run), "owner": owner, "seen_at": time.time()}


def _run(row: Any) -> Run:
    run = msgspec.json.decode(row.record, type=Run)
    if run.status == "running" and not owners.is_alive(row.owner, row.seen_at):
        run.status = "interrupted"
    return run


def read_result(db: sa.Connection, row: Any) -> Result:
    result = states.bring_back(db, row.run_id, upgrading.decode_result(row.record))
    if row.verdict == STALE:
        result.earlier_verdicts.append(result.verdict)
        result.verdict, result.score = "failed" if result.broken else "unscored", None
        reason = "The rescoring stopped before it came to this. The results below are the old ones."
        name = "rescoring"
        result.checks.insert(
            0, CheckResult(id=name, name=name, kind=name, passed=None, reason=reason)
        )
    if not row.ended:
        query = sa.select(turns.c.record).where(
            turns.c.conversation_id == row.id, turns.c.number >= 0
        )
        records = db.scalars(query.order_by(turns.c.number))
        result.turns = list(map(upgrading.decode_turn, records))
    return result


def _cause(error: Exception) -> str:
    """Without the statement and its parameters, which SQLAlchemy's message has."""
    return " ".join(str(getattr(error, "orig", None) or error).split()).rstrip(".")
