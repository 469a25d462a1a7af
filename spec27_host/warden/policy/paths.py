"""Compare paths, notice their changes, and know those that hold answers by name."""

from __future__ import annotations

import os

SPEC_SUFFIXES = (".spec27.yaml", ".spec27.yml")
STORE = ".spec27"


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def stamp(path: str | bytes) -> object:
    """Changes whenever the file, or a folder's list of entries, does."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def is_answer_name(name: str) -> bool:
    return name.endswith(SPEC_SUFFIXES) or name == STORE


def scratch_name(name: str) -> bool:
    return name.startswith("spec27-scratch-")
