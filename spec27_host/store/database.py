"""Open a store's database, and bring its schema up to date."""

import re
import sqlite3
import time
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.pool import StaticPool

from spec27_host.records.errors import ConfigError
from spec27_host.store import tables
from spec27_host.store.place import Place

_BUSY_SECONDS = 60
_MIGRATION_LOCK = 0x53_32_37
# Later formats only add tables to these, so a store that cannot be changed can still be read.
_READABLE_AS_THEY_ARE = ("0001",)
_IS_READ_ONLY = re.compile("read-?only|permission denied")

_version = sa.Table(
    tables.VERSION_TABLE, sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True)
)


def connect(place: Place) -> sa.Engine:
    if place.url is not None:
        address = re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", place.url)
        return sa.create_engine(address, pool_pre_ping=True, max_overflow=40)
    url = sa.URL.create("sqlite", database=str(place.file or ":memory:"))
    options: dict[str, Any] = {"max_overflow": -1}
    if (file := place.file) is None:
        options = {"poolclass": StaticPool}
    elif not file.parent.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        if file.parent.name == ".spec27":
            (file.parent / ".gitignore").write_text("*\n")
    arguments = {"timeout": _BUSY_SECONDS, "check_same_thread": False, "isolation_level": None}
    engine = sa.create_engine(url, connect_args=arguments, **options)
    sa.event.listen(engine, "connect", _tune_sqlite)
    sa.event.listen(engine, "begin", _begin_sqlite)
    return engine


def _tune_sqlite(connection: sqlite3.Connection, _: object) -> None:
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            break
        except sqlite3.OperationalError as error:
            # This one statement does not wait its turn when two runs create a store at once.
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    # A commit then survives the death of the process, and need not wait for the disk.
    connection.execute("PRAGMA synchronous=NORMAL")


def _begin_sqlite(connection: sa.Connection) -> None:
    # A writer that began as a reader would fail, not wait, if another had written meanwhile.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")


def prepare(engine: sa.Engine) -> None:
    with engine.connect() as connection:
        if (found := _current(connection)) == tables.VERSION:
            return
    try:
        _create_or_migrate(engine)
    except sa.exc.DBAPIError as error:
        if not (found in _READABLE_AS_THEY_ARE and _IS_READ_ONLY.search(str(error.orig))):
            raise


def _create_or_migrate(engine: sa.Engine) -> None:
    with engine.execution_options(writes=True).begin() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        current = _current(connection)
        if current is None:
            # A new store skips Alembic, whose import takes as long as a small run.
            tables.metadata.create_all(connection)
            _version.create(connection, checkfirst=True)
            connection.execute(_version.insert(), {"version_num": tables.VERSION})
        elif current > tables.VERSION:
            raise ConfigError(
                f"This store has format {current}, from a newer Spec27, and this one reads up to "
                f"{tables.VERSION}. Upgrade Spec27, or choose another --store."
            )
        elif current < tables.VERSION:
            migrate(connection)


def _current(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(_version.name):
        return None
    version: str | None = connection.scalar(sa.select(_version.c.version_num))
    return version


def migrate(connection: sa.Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    folder = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", folder.replace("%", "%%"))
    command.upgrade(config, "head")
