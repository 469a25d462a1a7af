"""Open a store's database, and bring its schema up to date."""

import re
import sqlite3
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from spec27_host.records.errors import ConfigError
from spec27_host.store import sqlite, tables
from spec27_host.store.deadline import Deadline
from spec27_host.store.place import Place

# These end the wait for a server that is unreachable. A URL's own parameters override them.
_CONNECTION_LIMITS = {"connect_timeout": 5, "tcp_user_timeout": 30_000, "keepalives_idle": 10}
# PostgreSQL's codes for a lost connection, a deadlock, too many connections and a shutdown.
_TRANSIENT_SQL_STATES = ("08", "40", "53300", "57")
_MIGRATION_LOCK = 0x53_32_37
# Later formats only add to these, so a store that cannot be changed can still be read.
_READABLE_WITHOUT_MIGRATION = ("0001", "0002", "0003")
_IS_READ_ONLY = re.compile("read-?only|permission denied")

_version = sa.Table(
    tables.VERSION_TABLE, sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True)
)


def connect(place: Place, deadline: Deadline) -> sa.Engine:
    """Create the engine for a store. `deadline` can cut its connections to PostgreSQL."""
    if place.url is None:
        return sqlite.connect(place.file, deadline)
    address = re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", place.url)
    engine = sa.create_engine(address, pool_pre_ping=True, max_overflow=40)
    if engine.dialect.name != "postgresql":
        return engine

    def before_connecting(_dialect: Any, _record: Any, _arguments: Any, options: Any) -> None:
        if deadline.has_passed:
            raise engine.dialect.loaded_dbapi.OperationalError("it did not answer in time")
        options.update(_CONNECTION_LIMITS | options)

    def track_socket(connection: Any, _record: Any) -> None:
        deadline.sockets[connection] = connection.fileno()

    def untrack_socket(connection: Any, _record: Any) -> None:
        deadline.sockets.pop(connection, None)

    sa.event.listen(engine, "do_connect", before_connecting)
    sa.event.listen(engine, "connect", track_socket, insert=True)
    sa.event.listen(engine, "close", untrack_socket)
    return engine


def is_an_outage(error: Exception) -> bool:
    """Whether an error is temporary, so that the same call may work later without a fix."""
    cause = getattr(error, "orig", error)
    if isinstance(cause, sqlite3.Error):
        return "locked" in str(cause)
    state = getattr(cause, "sqlstate", None) or ""
    is_connection_error = isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError)
    is_lost = is_connection_error and (not state or state.startswith(_TRANSIENT_SQL_STATES))
    return is_lost or isinstance(error, sa.exc.TimeoutError)


def prepare(engine: sa.Engine) -> None:
    """Create or migrate the schema. A read-only store of an older format is left as it is."""
    with engine.connect() as connection:
        if (found := _stored_version(connection)) == tables.VERSION:
            return
    try:
        _create_or_migrate(engine)
    except (sa.exc.DBAPIError, sqlite3.Error) as error:
        if not (found in _READABLE_WITHOUT_MIGRATION and _IS_READ_ONLY.search(str(error))):
            raise


def _create_or_migrate(engine: sa.Engine) -> None:
    with engine.execution_options(writes=True).begin() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        current = _stored_version(connection)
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


def _stored_version(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(_version.name):
        return None
    version: str | None = connection.scalar(sa.select(_version.c.version_num))
    return version


def migrate(connection: sa.Connection, to: str = "head") -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    folder = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", folder.replace("%", "%%"))
    command.upgrade(config, to)
