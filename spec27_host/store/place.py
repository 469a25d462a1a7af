"""Where a store is. This is known before the database's libraries are imported."""

import os
import re
from pathlib import Path

_FOLDER, _FILE = ".spec27", "runs.db"


class Place:
    """The location of a store: a database's URL, an SQLite file, or a folder for such a file.

    If both `url` and `file` are None, the store is in memory.
    """

    def __init__(
        self, store: str | os.PathLike[str] | None = None, workspace: str | None = None
    ) -> None:
        self.workspace = workspace or os.environ.get("SPEC27_WORKSPACE") or None
        """The workspace that the user has chosen, if any."""
        name = os.fspath(store or os.environ.get("SPEC27_STORE") or f"{_FOLDER}/")
        name = re.sub(r"^sqlite(\+\w+)?://(/|$)([^?]*).*", r"\3", name)
        self.url = name if "://" in name else None
        self.file: Path | None = None
        if not self.url and name not in ("", ":memory:"):
            path = os.path.expanduser(name)
            is_folder = path.endswith("/") or os.path.isdir(path)
            self.file = Path(os.path.realpath(os.path.join(path, _FILE) if is_folder else path))
        suffixes = ("", "-wal", "-shm", "-journal")
        self.files = [f"{self.file}{suffix}" for suffix in suffixes] if self.file else []
        """The SQLite file, and the files that SQLite may keep beside it."""
        self.is_chosen = bool(store)
        """Whether the caller named the store, as with `--store`."""
        self.name = str(
            self.file or re.sub(r"(://[^:/]*:).*@|(password=)[^&]*", _hide_password, name)
        )

    @property
    def short_name(self) -> str:
        """The store's name, as a relative path if it is a file under the current folder."""
        if self.file is not None and self.file.is_relative_to(here := Path.cwd()):
            return str(self.file.relative_to(here))
        return self.name


def _hide_password(match: re.Match[str]) -> str:
    return f"{match[1]}***@" if match[1] else f"{match[2]}***"


def make_folder(folder: Path) -> None:
    """Make the folder of a store's file. Git is told to ignore the usual one."""
    if not folder.exists():
        folder.mkdir(parents=True, exist_ok=True)
        if folder.name == ".spec27":
            (folder / ".gitignore").write_text("*\n")
