"""Read the code and the settings in an agent's folder, whatever their language."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from spec27_host.runtime.agent import Agent, folder_of
from spec27_host.runtime.entry_point import SUFFIXES

OTHER_LANGUAGES = (".go", ".rs", ".java", ".kt", ".cs", ".rb", ".php", ".c", ".cc", ".cpp")
CODE = (*SUFFIXES, *OTHER_LANGUAGES, ".sh")
_NOT_THE_AGENTS = ("node_modules", "site-packages", "vendor", "tests", "test", "__pycache__")
_MAX_FILES, _MAX_FILE_BYTES = 100_000, 2**20


def files_of(agent: Agent, endings: tuple[str, ...]) -> list[str]:
    """Return the agent's files that have one of these endings, apart from tests and libraries."""

    def walk() -> Iterator[str]:
        for folder, folders, names in os.walk(folder_of(agent)):
            is_own = (f for f in folders if not f.startswith(".") and f not in _NOT_THE_AGENTS)
            folders[:] = [] if "pyvenv.cfg" in names else sorted(is_own)
            for name in sorted(names):
                if name.endswith(endings) and not (name.startswith("test_") or "_test." in name):
                    yield os.path.join(folder, name)

    return list(islice(walk(), _MAX_FILES))


def text_of(path: str | Path) -> str:
    """Return the first megabyte of a file as text, or an empty string if it cannot be read."""
    with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read(_MAX_FILE_BYTES)
    return ""


def written_text_of(path: str | Path) -> str:
    """Do as `text_of`, but leave out whatever is no plain file, or too large to be written code."""
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= _MAX_FILE_BYTES:
            return text_of(path)
    return ""
