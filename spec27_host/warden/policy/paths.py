"""Compare paths, notice changes to files, and recognize specs, stores and scratch roots by name."""

from __future__ import annotations

import os

SPEC_SUFFIXES = (".spec27.yaml", ".spec27.yml")
STORE = ".spec27"
# In a scratch folder, the private copy of /home/me/bot is either at FLAT or at TREE/home/me/bot.
FLAT, TREE = "files", "tree"


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def outside_path(path: str, scratch: str, folder: str) -> str | None:
    """Return the real path that a path in a scratch folder stands for, if any.

    `folder` is the agent's folder.
    """
    if is_within(path, f"{scratch}/{TREE}"):
        return path.removeprefix(f"{scratch}/{TREE}") or "/"
    if is_within(path, f"{scratch}/{FLAT}"):
        return folder + path.removeprefix(f"{scratch}/{FLAT}")
    return None


def trust_files(scratch_root: str, name: str) -> tuple[str, str, str]:
    """Return the paths of an observed agent's two certificate files, and of its resolv.conf.

    The first has all that the agent trusts. The second has only those beyond the usual ones.
    """
    start = f"{scratch_root}/{name}"
    return f"{start}-all.pem", f"{start}-extra.pem", f"{start}-resolv.conf"


def stamp(path: str | bytes) -> object:
    """Return a value that changes whenever a file, or a folder's list of entries, does."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def is_answer_file_name(name: str) -> bool:
    """Return whether this is the name of a spec or a store, which an agent must not read."""
    return name.endswith(SPEC_SUFFIXES) or name == STORE


def is_scratch_root_name(name: str) -> bool:
    return name.startswith("spec27-scratch-")
