"""Read and write runs. Every method blocks, and may be called from any thread."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import cache
from importlib import import_module
from typing import Any, Self

import msgspec
import sqlalchemy as sa

from spec27_host.records.errors import ConfigError, HostError
from spec27_host.records.figures.summary import Summary
from spec27_host.records.results import Result
from spec27_host.records.transcript import Turn
from spec27_host.store import database, listing, owners, shared_values, sqlite, states, upgrading
from spec27_host.store.deadline import Deadline
from spec27_host.store.place import Place
from spec27_host.store.records import Plan, Run
from spec27_host.store.tables import conversations, runs, turns, waits

_PAGE_ROWS = 100
_ERRORS = (sa.exc.SQLAlchemyError, sqlite3.Error)
_NEWEST = ("last", "previous")
# Besides the verdicts, the column `verdict` holds these.
UNRATED = "unrated"  # A failure that may be left out of rates: see `Result.is_rated`.
STALE = {"passed": "was_pass", "failed": "was_fail", UNRATED: "was_unra", "unscored": "stale"}
"""What each value becomes when a rescoring begins, until the conversation has a new result."""
REPLACED = "replaced"  # `resume` has played the case again. The row is kept for its reviews.
_NO_RUN = "There is no run {} in this store. `spec27 runs` lists its runs."
_NO_CONVERSATION = "There is no conversation {} in this store. `spec27 show RUN` has their ids."
_NO_STORE = (
    "Nothing has been stored here yet. Each folder has its own store, in .spec27, so go to the "
    "folder in which the run was made, or name its store with --store."
)
_C = conversations.c
# Only columns that every format has, so that a store which cannot be migrated can be read.
RESULTS = sa.select(_C.id, _C.run_id, _C.position, _C.ended, _C.verdict, _C.record)
_RUNS = sa.select(runs.c.record, runs.c.owner, runs.c.seen_at)
_NEWEST_RUNS = _RUNS.order_by(runs.c.created_at.desc())
_OWNER = sa.select(runs.c.owner).where(runs.c.id == sa.bindparam("run")).with_for_update()

_ID_AT_POSITION = sa.select(_C.id).where(
    _C.run_id == sa.bindparam("run"), _C.position == sa.bindparam("at")
)
_DROP_TURNS = turns.delete().where(turns.c.conversation_id == _ID_AT_POSITION.scalar_subquery())


def encode(record: object) -> str:
    return msgspec.json.encode(record).decode()


class NotFound(ConfigError):
    """The store has no run, conversation or other record of that name."""


class RunIsBusy(ConfigError):
    """The run is under way, and so cannot be changed."""


class Unavailable(HostError):
    """The store is unreachable or locked. This may be temporary."""


class TakenOver(HostError):
    """Another process has resumed or deleted the run that this process was writing."""


class Store:
    """The database of runs and their conversations.

    Without `create`, a store that does not exist reads as an empty one.
    """

    def __init__(
        self, place: Place, *, create: bool = True, deadline: Deadline | None = None
    ) -> None:
        self.deadline = deadline or Deadline()
        self.place, self.name, self.files = place, place.name, place.files
        self._is_absent = bool(place.file and not create and not os.path.exists(place.file))
        if self._is_absent:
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
            if isinstance(error, ImportError):
                remedy = "Run: pip install 'psycopg[binary]'"
            else:
                remedy = "Choose another with --store"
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
        with self._translating_errors("write to" if writes else "read"), engine.begin() as db:
            yield db

    def rows(self, query: Any) -> Sequence[Any]:
        """Read all of a query's rows, in a transaction of their own."""
        with self.transaction() as db:
            return db.execute(query).all()

    def column(self, query: Any) -> list[Any]:
        """Read the values of a query that selects one column."""
        return [value for (value,) in self.rows(query)]

    @contextmanager
    def _translating_errors(self, verb: str) -> Iterator[None]:
        """Make a call under the deadline, and raise a database's error as a HostError."""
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
        with (
            self._translating_errors("compact"),
            closing(self._engine.raw_connection()) as connection,
        ):
            sqlite.compact(connection.driver_connection, self.deadline)

    def create(self, run: Run, plans: Sequence[Plan]) -> None:
        """Store a new run, with one plan for each of its specs."""
        row = {"id": run.run_id, "created_at": run.created_at.timestamp()} | _plan_column(plans)
        with self.transaction(writes=True) as db:
            db.execute(runs.insert(), row | {"workspace": run.workspace} | _status_columns(run))

    def claim(self, run_id: str) -> Run:
        """Make this process the run's owner, and return the run as it was before.

        Raises RunIsBusy if the run is under way.
        """
        with self.transaction(writes=True) as db:
            run = locked_run(db, run_id)
            if run.status == "running":
                raise RunIsBusy(f"The run {run_id} is still under way. Wait for it, or stop it.")
            claimed = msgspec.structs.replace(run, status="running", summary=None)
            db.execute(runs.update().where(runs.c.id == run_id), _status_columns(claimed))
            db.execute(waits.delete().where(waits.c.run_id == run_id))  # A killed owner left these.
        return run

    def update(self, run: Run, plans: Sequence[Plan] = (), totals: bytes = b"") -> None:
        """Save a run's record, and any new plans or totals. Raises TakenOver unless it is ours."""
        row = _status_columns(run) | (_plan_column(plans) if plans else {})
        with self.transaction(writes=True) as db:
            if run.status != "running" and _is_stored_as(db, run.run_id, row["record"]):
                return  # An earlier attempt was committed, and its answer was lost.
            _require_ownership(db, run.run_id)
            if totals:
                states.store_totals(db, run.run_id, totals)
            db.execute(runs.update().where(runs.c.id == run.run_id), row)

    def begin_rescoring(self, run: Run, plans: Sequence[Plan]) -> None:
        """Store the new plans, and mark every verdict that the old plans gave as stale."""
        ended = (conversations.c.run_id == run.run_id) & conversations.c.ended
        with self.transaction(writes=True) as db:
            stale = sa.case(STALE, value=_C.verdict, else_=_C.verdict)
            db.execute(conversations.update().where(ended).values(verdict=stale))
            row = _status_columns(run) | _plan_column(plans)
            db.execute(runs.update().where(runs.c.id == run.run_id), row)

    def refresh_summary(self, run_id: str, summarize: Callable[[Run], Summary]) -> None:
        """Compute a run's summary again. A run under way is skipped, as it will make its own."""
        with self.transaction(writes=True) as db:
            run = locked_run(db, run_id)
            if run.status != "running":
                run.summary, run.has_totals = None, False
                run.summary = summarize(run)
                db.execute(runs.update().where(runs.c.id == run_id), _status_columns(run))

    def save(
        self, run_id: str, results: dict[int, Result], new_turns: list[tuple[str, int, Turn]]
    ) -> None:
        """Save results and then turns, in one transaction. This is safe to repeat.

        Each result replaces any conversation at its position. Each of `new_turns` is (the
        conversation's id, the turn's number in the table, the turn).

        Raises TakenOver unless this process owns the run.
        """
        places = [{"run": run_id, "at": position} for position in results]
        turn_rows = [
            {"conversation_id": c, "number": n, "record": encode(t)} for c, n, t in new_turns
        ]
        with self.transaction(writes=True) as db:
            _require_ownership(db, run_id)
            rows = [row_of(db, run_id, r) | {"position": at} for at, r in results.items()]
            if rows:
                db.execute(_DROP_TURNS, places)
                db.execute(_insert_or_update_conversation(db.dialect.name), rows)
            insert_if_new(db, turns, *turn_rows)

    def runs(
        self, limit: int | None = None, workspace: str | None = None, offset: int = 0
    ) -> list[Run]:
        query = _NEWEST_RUNS.where(_in_workspace(workspace))
        return list(map(_decode_run, self.rows(query.limit(limit).offset(offset))))

    def runs_to_resume(self) -> list[Run]:
        """Return the runs that a server was playing when it stopped, oldest first."""
        query = _RUNS.where(_as_json(runs.c.record)["may_be_resumed_unasked"].as_boolean())
        found = map(_decode_run, self.rows(query.order_by(runs.c.created_at)))
        return [run for run in found if run.status != "running"]

    def runs_named(
        self, name: str, workspace: str, limit: int, offset: int = 0, before: Run | None = None
    ) -> list[Run]:
        """Return the runs that have this name, newest first."""
        wanted = _as_json(encode({"name": name}))["name"].as_string()
        query = _NEWEST_RUNS.where(_in_workspace(workspace), wanted == NAME_OF_A_RUN)
        if before is not None:
            query = query.where(runs.c.created_at < before.created_at.timestamp())
        return list(map(_decode_run, self.rows(query.limit(limit).offset(offset))))

    def find_replaced(self, conversation_id: str, workspace: str) -> tuple[str, int] | None:
        """Return the run id and the position of a conversation that `resume` has replaced."""
        if not _is_an_id(conversation_id):  # Other text could be read as part of the JSON path.
            return None
        position = _as_json(runs.c.record)["replaced", conversation_id].as_integer()
        query = sa.select(runs.c.id, position).where(_in_workspace(workspace), position >= 0)
        return next(map(tuple, self.rows(query.limit(1))), None)

    def pending_message(self, result: Result) -> Turn | None:
        """Return the message of a person or a model that the agent is still answering, if any."""
        own = (turns.c.conversation_id == result.id) & (turns.c.number == -1 - len(result.turns))
        records = self.column(sa.select(turns.c.record).where(own))
        return upgrading.decode_turn(records[0]) if records else None

    def run(self, name: str, workspace: str | None = None) -> Run:
        """Find a run by its id, by the start of its id, or as `last` or `previous`.

        Those two names never reach beyond the workspace that the user has chosen.
        """
        own = workspace or self.place.workspace
        if name in _NEWEST and (newest := self.runs(1, own, _NEWEST.index(name))):
            return newest[0]
        query = _RUNS.where(_in_workspace(workspace))
        with self.transaction() as db:
            return _decode_run(row_by_id(db, query, runs.c.id, name, self._not_found(_NO_RUN)))

    def totals(self, run_id: str) -> bytes:
        with self.transaction() as db:
            return states.load_totals(db, run_id)

    def plans(self, run_id: str) -> list[Plan]:
        with self.transaction() as db:
            query = sa.select(runs.c.plan, runs.c.created_at)
            return upgrading.decode_plans(*row_by_id(db, query, runs.c.id, run_id, _NO_RUN))

    def plan(self, run_id: str, spec: str | None = None) -> Plan:
        """Return the plan of one of a run's specs. `spec` is the value of `Result.spec`."""
        return next(plan for plan in self.plans(run_id) if spec in (None, plan.spec.name))

    def conversation(self, name: str, workspace: str | None = None) -> tuple[str, Result]:
        """Find a conversation by its id or the start of its id. Returns its run's id too."""
        query = RESULTS.join_from(conversations, runs).where(_in_workspace(workspace))
        with self.transaction() as db:
            row = row_by_id(db, query, conversations.c.id, name, self._not_found(_NO_CONVERSATION))
            return row.run_id, read_result(db, row)

    def _not_found(self, message: str) -> str:
        """Return the message for a record that is missing, with advice if the whole store is."""
        return f"{message.partition('.')[0]}. {_NO_STORE}" if self._is_absent else message

    def results(self, run_id: str) -> Iterator[tuple[int, Result]]:
        """Yield a run's conversations in order, with their positions, reading a page at a time."""
        position = conversations.c.position
        query = RESULTS.where(conversations.c.run_id == run_id, position > sa.bindparam("after"))
        query = query.order_by(position).limit(_PAGE_ROWS)
        after = -1
        while True:
            with self.transaction() as db:
                rows = db.execute(query, {"after": after}).all()
                page = [(row.position, read_result(db, row)) for row in rows]
            yield from page
            if len(page) < _PAGE_ROWS:
                return
            after = page[-1][0]


def row_by_id(db: sa.Connection, query: Any, column: Any, name: str, missing: str) -> Any:
    """Return the one row whose id is `name`, or starts with it.

    Raises NotFound with the message `missing` if there is none, and ConfigError if there are
    several.
    """
    start = name.strip().lower()
    match = column == start if len(start) == 36 else column.startswith(start)
    rows = db.execute(query.where(match).limit(2)).all() if _is_an_id(start) else []
    if len(rows) > 1:
        raise ConfigError(f"More than one id starts with {name}. Give more of the id.")
    if not rows:
        raise NotFound(missing.format(name))
    return rows[0]


def _is_an_id(text: str) -> bool:
    """Whether text could be an id, or the start of one."""
    return bool(text) and not text.strip("0123456789abcdef-")


def _as_json(text: object) -> sa.ColumnElement[Any]:
    """Return encoded JSON as a value whose fields a query can read."""
    # PostgreSQL reads no field of a document that has a NUL anywhere, as an agent's error may.
    readable = sa.func.replace(text, r"\u0000", r"\ufffd")
    # SQLite reads JSON from text, and would turn a cast to JSON into a number.
    return sa.type_coerce(sa.cast(readable, sa.Text().with_variant(sa.JSON, "postgresql")), sa.JSON)


NAME_OF_A_RUN = _as_json(runs.c.record)["name"].as_string()


def locked_run(db: sa.Connection, run_id: str) -> Run:
    """Read a run, and lock its row until the transaction ends."""
    return _decode_run(row_by_id(db, _RUNS.with_for_update(), runs.c.id, run_id, _NO_RUN))


def _require_ownership(db: sa.Connection, run_id: str) -> None:
    """Raise TakenOver unless this process owns the run.

    During a long outage, another process may have seen the run as interrupted, and resumed it.
    """
    if db.scalar(_OWNER, {"run": run_id}) != owners.this_process():
        raise TakenOver(f"Another process has resumed or deleted the run {run_id}.")


def _is_stored_as(db: sa.Connection, run_id: str, record: str) -> bool:
    return bool(db.scalar(sa.select(runs.c.record).where(runs.c.id == run_id)) == record)


def insert_if_new(db: sa.Connection, table: sa.Table, *rows: dict[str, Any]) -> None:
    """Insert the rows whose keys the table does not have yet."""
    if rows:
        db.execute(_insert(db.dialect.name, table).on_conflict_do_nothing(), rows)


@cache
def _insert(dialect: str, table: sa.Table) -> Any:
    """Return an insert in the database's own dialect, which can say what to do on a conflict."""
    return import_module(f"sqlalchemy.dialects.{dialect}").insert(table)


@cache
def _insert_or_update_conversation(dialect: str) -> Any:
    """Return an insert that instead updates the row at the same position, if the run has one."""
    insert = _insert(dialect, conversations)
    place = ("run_id", "position")
    new_values = {name: value for name, value in insert.excluded.items() if name not in place}
    return insert.on_conflict_do_update(index_elements=place, set_=new_values)


def _in_workspace(workspace: str | None) -> sa.ColumnElement[bool]:
    return sa.true() if workspace is None else runs.c.workspace == workspace


def row_of(db: sa.Connection, run_id: str, result: Result) -> dict[str, Any]:
    """Return the row for a result. This also stores the large parts of the result's state."""
    is_unrated = result.verdict == "failed" and not result.is_rated(run_has_unscored=True)
    verdict = UNRATED if is_unrated else result.verdict
    return {
        "id": result.id,
        "run_id": run_id,
        "agent": result.agent,
        "case_name": result.full_name,
        "category": result.category,
        "broken": result.broken,
        "sampled": result.sampled,
        "ended": result.ending is not None,
        "verdict": STALE[verdict] if result.is_stale else verdict,
        "record": encode(states.store_large_parts(db, run_id, result)),
        **listing.columns_of(result),
    }


def _plan_column(plans: Sequence[Plan]) -> dict[str, Any]:
    return {"plan": shared_values.encode_plans(plans)}


def _status_columns(run: Run) -> dict[str, Any]:
    owner = owners.this_process() if run.status == "running" else None
    return {"record": encode(run), "owner": owner, "seen_at": time.time()}


def _decode_run(row: Any) -> Run:
    """Decode a run's row. A running run whose owner has died reads as interrupted."""
    run = msgspec.json.decode(row.record, type=Run)
    if run.status == "running" and not owners.is_alive(row.owner, row.seen_at):
        run.status = "interrupted"
    return run


def read_result(db: sa.Connection, row: Any) -> Result:
    """Decode a conversation's row, with its state and, if it is under way, its turns so far."""
    _, run_id, _, has_ended, verdict, record = row[:6]  # Reading them by name is slow.
    result = states.load_large_parts(db, run_id, upgrading.decode_result(record))
    result.is_stale = verdict in STALE.values()
    if not has_ended:
        query = sa.select(turns.c.record).where(
            turns.c.conversation_id == row.id, turns.c.number >= 0
        )
        records = db.scalars(query.order_by(turns.c.number))
        result.turns = list(map(upgrading.decode_turn, records))
    return result


def _cause(error: Exception) -> str:
    """Describe an error, without the statement and parameters that SQLAlchemy's message has."""
    return " ".join(str(getattr(error, "orig", None) or error).split()).rstrip(".")
