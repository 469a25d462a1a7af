"""Where a store is. This is known before the database's libraries are imported."""

import os
import re
from pathlib import Path

_FOLDER, _FILE = ".spec27", "runs.db"


class Place:
    """From a database's URL, an SQLite file or a folder for one. With neither, it is in memory."""

    def __init__(self, store: str | os.PathLike[str] | None = None) -> None:
        name = os.fspath(store or os.environ.get("SPEC27_STORE") or f"{_FOLDER}/")
        name = re.sub(r"^sqlite(\+\w+)?://(/|$)([^?]*).*", r"\3", name)
        self.url = name if "://" in name else None
        self.file: Path | None = None
        if not self.url and name not in ("", ":memory:"):
            path = os.path.expanduser(name)
            is_folder = path.endswith("/") or os.path.isdir(path)
            self.file = Path(os.path.realpath(os.path.join(path, _FILE) if is_folder else path))
        self.files = [f"{self.file}{end}" for end in ("", "-wal", "-shm", "-journal") if self.file]
        self.is_chosen = bool(store)
        self.name = str(self.file or re.sub(r"(://[^:/]*:).*@|(password=)[^&]*", _starred, name))

    @property
    def short_name(self) -> str:
        """Its name, with a relative path for a file under the current folder."""
        if self.file is not None and self.file.is_relative_to(here := Path.cwd()):
            return str(self.file.relative_to(here))
        return self.name


def _starred(match: re.Match[str]) -> str:
    return f"{match[1]}***@" if match[1] else f"{match[2]}***"
