"""An agent for `spec27 doctor`. It lists the operations on its own files that fail in a sandbox."""

import json
import multiprocessing
import os
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path


def _change_database(path: str | Path) -> bool:
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute("update orders set refunded = 1").rowcount == 1


def _rename_folder() -> bool:
    return Path("notes").rename("old notes").is_dir()


def _rename_from_temporary_folder() -> bool:
    descriptor, name = tempfile.mkstemp()
    os.close(descriptor)
    return Path(name).replace("state.json").is_file()


def _rename_between_folders() -> bool:
    Path("drafts").mkdir()
    Path("draft").touch()
    return Path("draft").rename("drafts/first").is_file()


def _open_reader_sees_later_write() -> bool:
    with open("large.bin", "rb", buffering=0) as reader:
        with open("large.bin", "r+b") as writer:
            writer.write(b"new")
        return reader.read(3) == b"new"


# Each key is what to report if its operation raises or returns a false value.
_OPERATIONS: dict[str, Callable[[], object]] = {
    "A large database at a relative path cannot be written": lambda: _change_database("a.db"),
    "A large database beside __file__ cannot be written": lambda: _change_database(
        Path(__file__).resolve().with_name("b.db")
    ),
    "A folder that came with the agent cannot be renamed, only moved with shutil.move": (
        _rename_folder
    ),
    "A file cannot be renamed from TMPDIR to the agent's folder, only moved with shutil.move": (
        _rename_from_temporary_folder
    ),
    "A file cannot be renamed into another folder, only moved with shutil.move": (
        _rename_between_folders
    ),
    "node_modules and virtual environments cannot be written": lambda: Path(
        "node_modules/cache"
    ).write_text("x"),
    "A file of 8 MB or more that is open for reading does not show later writes, "
    "unless it is an SQLite database": _open_reader_sees_later_write,
    "multiprocessing needs --allow-write /dev/shm, unless it forks": lambda: (
        multiprocessing.get_context("spawn").Lock()
    ),
}


def process(input: str) -> str:
    differences = []
    for difference, operation in _OPERATIONS.items():
        try:
            works = operation()
        except (OSError, sqlite3.Error):
            works = False
        if not works:
            differences.append(difference)
    return json.dumps(differences)
