"""Connect to a store that is an SQLite file, or is in memory."""

import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.pool import NullPool, QueuePool, StaticPool

from spec27_host.store.deadline import Deadline
from spec27_host.store.place import make_folder

_BUSY_TIMEOUT_SECONDS = 1  # Short, and then repeated, so that a signal can end the wait.


def connect(file: Path | None, deadline: Deadline) -> sa.Engine:
    create_engine = partial(sa.create_engine, "sqlite://")
    if file is None:
        engine = create_engine(creator=_open, poolclass=StaticPool)
    elif is_read_only(file):
        # No connection is kept, since none would notice a change made through another mount.
        engine = create_engine(creator=lambda: _open_to_read(file), poolclass=NullPool)
    else:
        make_folder(file.parent)
        engine = create_engine(
            creator=lambda: _open_to_write(file, deadline), poolclass=QueuePool, max_overflow=-1
        )

    def begin(connection: sa.Connection) -> None:
        # A writer that began as a reader would fail, not wait, if another had written meanwhile.
        statement = (
            "BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN"
        )
        driver = connection.connection.driver_connection
        assert driver is not None
        when_unlocked(lambda: driver.execute(statement), deadline)

    sa.event.listen(engine, "begin", begin)
    return engine


def is_read_only(file: Path) -> bool:
    """Whether the file or its folder cannot be written. SQLite writes beside a file to read it."""
    return file.exists() and not all(os.access(path, os.W_OK) for path in (file, file.parent))


def when_unlocked(attempt: Callable[[], object], deadline: Deadline) -> None:
    """Repeat an attempt while the database is locked, for as long as the deadline allows."""
    began = time.monotonic()
    while True:
        try:
            attempt()
            return
        except sqlite3.OperationalError as error:
            if "locked" not in str(error) or not deadline.allows(began):
                raise
            time.sleep(0.01)


def compact(connection: Any, deadline: Deadline) -> None:
    """Rewrite the file and empty its write-ahead log, so that deleted rows leave no trace."""

    def empty_the_log() -> None:
        if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise sqlite3.OperationalError("a reader keeps its log locked")

    when_unlocked(lambda: connection.execute("VACUUM"), deadline)
    when_unlocked(empty_the_log, deadline)


def _open(uri: str = ":memory:") -> sqlite3.Connection:
    return sqlite3.connect(
        uri, timeout=_BUSY_TIMEOUT_SECONDS, check_same_thread=False, isolation_level=None, uri=True
    )


def _open_to_write(file: Path, deadline: Deadline) -> sqlite3.Connection:
    connection = _open(file.as_uri())
    try:
        when_unlocked(lambda: connection.execute("PRAGMA journal_mode=WAL"), deadline)
        # A commit then survives the death of the process, and need not wait for the disk.
        connection.execute("PRAGMA synchronous=NORMAL")
    except BaseException:
        connection.close()
        raise
    return connection


def _open_to_read(file: Path) -> sqlite3.Connection:
    """Open a database that is in a read-only place, without writing beside it."""
    log, index = (Path(f"{file}{end}") for end in ("-wal", "-shm"))
    if not log.exists():
        return _open(f"{file.as_uri()}?immutable=1")
    if index.exists():
        return _open(f"{file.as_uri()}?mode=ro")
    # The log holds the latest commits, and SQLite can read it only where it can make the index.
    with tempfile.TemporaryDirectory() as folder:
        for each in (file, log):
            shutil.copyfile(each, Path(folder, each.name))
        with closing(_open(Path(folder, file.name).as_uri())) as copy:
            copy.backup(connection := _open())
    connection.execute("PRAGMA query_only=ON")
    return connection
