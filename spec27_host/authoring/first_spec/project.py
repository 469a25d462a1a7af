"""Find a project's agent, its top folder and its virtual environment."""

import os
import re
import shlex
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from spec27_host.authoring.first_spec.sources import functions_in, text_of
from spec27_host.records.errors import ConfigError
from spec27_host.runtime.entry_point import SUFFIXES
from spec27_host.runtime.interpreter import PROJECT_MARKERS, project_folders

_MAX_FILES_SEARCHED = 2000
_MAX_CANDIDATES_LISTED = 8
_PROCESS_TAKING_INPUT = re.compile(r"\b(def|function\*?) process\(\s*input\b")
_NOT_SEARCHED = {"node_modules", "site-packages", "__pycache__", "build", "dist", "tests", "test"}


def find_agent(folder: Path) -> str:
    """Return the name of the agent under a folder. Raises ConfigError unless there is just one."""
    files = list(islice(_source_files(folder), _MAX_FILES_SEARCHED + 1))
    if len(files) > _MAX_FILES_SEARCHED:
        raise ConfigError(
            f"There are over {_MAX_FILES_SEARCHED:,} source files here, too many to search. "
            "Name the agent: spec27 init FILE:FUNCTION"
        )
    found = [(file.relative_to(folder), name) for file in files for name in functions_in(file)]
    # Many helper functions are called `process`, but few of them have a parameter named `input`.
    likeliest = [
        (file, name) for file, name in found if _PROCESS_TAKING_INPUT.search(text_of(folder / file))
    ]
    names = [
        str(file) if name == "process" else f"{file}:{name}" for file, name in likeliest or found
    ]
    if len(names) == 1:
        return names[0]
    if names:
        listed = names[:_MAX_CANDIDATES_LISTED]
        commands = "".join(f"\n  spec27 init {shlex.quote(name)}" for name in listed)
        raise ConfigError(
            f"{len(names):,} functions here could be the agent. Name one:{commands}\n"
            "For a web service, give its URL."
        )
    raise ConfigError(
        "No function here looks like an agent, which takes the user's message and returns the "
        "reply. Name yours (spec27 init FILE:FUNCTION, or spec27 init URL), or copy one from "
        "`spec27 registry list`."
    )


def _source_files(top: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = sorted(name for name in subfolders if _is_searched(Path(folder, name)))
        for name in sorted(names):
            path = Path(folder, name)
            if name.endswith(SUFFIXES) and not name.startswith("test_") and os.path.isfile(path):
                yield path


def _is_searched(folder: Path) -> bool:
    is_left_out = folder.name.startswith(".") or folder.name in _NOT_SEARCHED
    return not (is_left_out or os.path.exists(folder / "pyvenv.cfg"))


def top_folder(path: Path) -> Path:
    """Return the top folder of a file's project. It is never a home folder or a shared folder."""
    folders = list(project_folders(path.parent))
    marked = [folder for folder in folders if any((folder / m).exists() for m in PROJECT_MARKERS)]
    if path.suffix != ".py" and (workspaces := list(filter(_is_workspace, marked))):
        return workspaces[0]
    if marked:
        return marked[0]
    if Path.cwd() in folders and Path.cwd().name:
        return Path.cwd()
    outside_packages = (folder for folder in folders if not (folder / "__init__.py").exists())
    return next(outside_packages, path.parent)


def _is_workspace(folder: Path) -> bool:
    """Return whether a folder is the top of a JavaScript monorepo."""
    has_list = '"workspaces"' in text_of(folder / "package.json")
    return has_list or (folder / "pnpm-workspace.yaml").exists()


def unusual_environment(top: Path) -> Path | None:
    """Return the project's virtual environment, unless it is `.venv`, which needs no setting."""
    if os.path.isdir(top / ".venv"):
        return None
    found = [file.parent for file in sorted(top.glob("*/pyvenv.cfg"))]
    usable = [folder for folder in found if os.path.isfile(folder / "bin/python")]
    return usable[0] if usable else None
