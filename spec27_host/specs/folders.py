"""Find the specs in a folder."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from spec27_host.records.errors import ConfigError
from spec27_host.textfile import as_text

SPEC_SUFFIXES = (".yaml", ".yml", ".json")
MAX_MEGABYTES = 8

_SPEC_KEYS = ("cases", "dataset", "input_sets")
# The keys are searched for as text, so that a spec whose YAML is broken is found and reported.
_SPEC_KEY = re.compile(rf"""(?:^|[{{,]\s*)["']?({"|".join(_SPEC_KEYS)})["']?\s*:""", re.M)


def is_private(name: str) -> bool:
    """Return whether a file or folder with this name is hidden, or holds installed packages."""
    return name.startswith(".") or name in ("node_modules", "site-packages")


def possible_specs(top: str | os.PathLike[str], *, follow_links: bool = False) -> list[str]:
    """Return every YAML and JSON file under a folder, at any depth, in order of name."""
    found: list[str] = []
    visited: set[str] = set()
    for folder, folders, names in os.walk(top, followlinks=follow_links):
        if (real := os.path.realpath(folder)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not is_private(name))
        found += [
            f"{folder}/{name}" for name in sorted(names) if name.lower().endswith(SPEC_SUFFIXES)
        ]
    return found


def specs_in(top: str) -> list[str]:
    """Return the specs under a folder. Raises ConfigError if there is none.

    A file is a spec if it is named like one, or if it has cases or a dataset at its top.
    """
    files = [
        file
        for file in possible_specs(top, follow_links=True)
        if not is_private(os.path.basename(file))
    ]
    if found := [file for file in files if is_named_as_a_spec(file) or _has_cases(Path(file))]:
        return list(map(os.path.normpath, found))
    raise ConfigError(
        f"There is no spec in the folder {top}. Write one, such as first.spec27.yaml, or run: "
        "spec27 init"
    )


def is_named_as_a_spec(path: str) -> bool:
    return ".spec27." in os.path.basename(path).lower()


def has_a_spec_key(text: str) -> bool:
    # A project may have thousands of other files, and plain text is much quicker to search for.
    return any(key in text for key in _SPEC_KEYS) and bool(_SPEC_KEY.search(text))


def _has_cases(path: Path) -> bool:
    """Return whether a file may have one of the keys that give a spec its cases.

    A spec that is too large, or in another encoding, must be found too, and then be refused.
    """
    if not path.is_file():
        return False
    try:
        with as_text(open(path, "rb"), "replace") as file:
            text = file.read().lstrip("\ufeff")
    except OSError:
        return True
    if not has_a_spec_key(text):
        return False
    with suppress(ValueError, RecursionError):
        data = json.loads(text)
        if not isinstance(data, dict):
            return False
        # The output of `compare --json` and `validate --json` has a key `cases` too.
        is_our_output = "format" in data or "valid" in data
        return not is_our_output and any(key in data for key in _SPEC_KEYS)
    return True
