"""Recognize the recordings, baselines and reports that Spec27 has written, by how they begin.

They hold the criteria of their cases, and may have any name.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable

_SUFFIXES = (".json", ".xml", ".csv", ".html", ".htm", ".md")
_HEAD_BYTES = 1024
# A folder of the agent's own data may hold any number of files.
_MAX_OTHER_FILES = 200
# How each kind begins, and a mark that follows, both without white space.
_SIGNATURES = (
    ('{"spec27_recording":', ""),
    ('{"spec27_baseline":', ""),
    ('{"agents":[', '],"conversations":[{"agent":'),  # A baseline whose keys were sorted.
    ('{"format":', ',"run_id":'),
    ('<?xmlversion="1.0"encoding="utf-8"?><!--Spec27-->', ""),
    ('<?xmlversion="1.0"encoding="utf-8"?><testsuitesname="', 'timestamp="'),  # Unmarked JUnit.
    ('"agent","case","trial","category","verdict",', ""),
    ("<!doctypehtml>", "·Spec27</title>"),
    ("##Spec27:", ""),
)


def outputs_among(paths: Iterable[str], shared: Collection[str] = ()) -> set[str]:
    """Return those of one folder's paths that are such files, apart from any that is `shared`."""
    found, others = set(), 0
    for path in paths:
        if path.endswith(_SUFFIXES) and path not in shared and others < _MAX_OTHER_FILES:
            head = "".join(_head_of(path).decode("utf-8-sig", "replace").split())
            if any(head.startswith(start) and mark in head for start, mark in _SIGNATURES):
                found.add(path)
            else:
                others += 1
    return found


def _head_of(path: str) -> bytes:
    try:
        if not os.path.isfile(path):
            return b""
        with open(path, "rb", buffering=0) as file:
            return file.read(_HEAD_BYTES)
    except (OSError, ValueError):
        return b""
