"""Compare paths, notice their changes, and know those that hold answers by name."""

from __future__ import annotations

import os

SPEC_SUFFIXES = (".spec27.yaml", ".spec27.yml")
STORE = ".spec27"
# In a scratch folder, the private copy of the agent's folder is FLAT, or at its own path in TREE.
FLAT, TREE = "files", "tree"


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def outside_path(path: str, scratch: str, folder: str) -> str | None:
    """The real path that a path in a scratch folder stands for. `folder` is the agent's."""
    if is_within(path, f"{scratch}/{TREE}"):
        return path.removeprefix(f"{scratch}/{TREE}") or "/"
    if is_within(path, f"{scratch}/{FLAT}"):
        return folder + path.removeprefix(f"{scratch}/{FLAT}")
    return None


def trust_files(root: str, name: str) -> tuple[str, str]:
    """All the certificates that an observed agent trusts, and those of them that are not usual."""
    return f"{root}/{name}-all.pem", f"{root}/{name}-extra.pem"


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
