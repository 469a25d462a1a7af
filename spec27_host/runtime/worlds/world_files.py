"""Find the files that belong to a service or a fixture, by reading source and running nothing."""

import ast
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from spec27_host.neighbours import follow_imports
from spec27_host.runtime.entry_point import SUFFIXES

_MAX_DEPTH = 4
_FILE_PATTERN = re.compile(r"[\w.-]*\*[\w.*-]*\.[A-Za-z]\w{0,7}")
_LISTINGS = ("listdir", "scandir", "iterdir", "walk")


class ServiceFiles(NamedTuple):
    """The real paths of the files that belong to a service."""

    code: list[Path]
    """The service's own file, and the author's modules that it imports."""
    data: list[Path]
    """The bytecode of that code, and the files near it that it names, or lists by a pattern."""


def files_of_service(path: Path, root: Path | None) -> ServiceFiles:
    folders = [path.parent, *([root, root / "src"] if root else [])]
    trees = follow_imports(path, lambda name: _folder_with(name, folders))
    nodes = [node for tree in trees.values() for node in ast.walk(tree)]
    # A route such as @app.get("/policy.md") names no file.
    decorators = [each for node in nodes for each in getattr(node, "decorator_list", ())]
    routes = {id(node) for decorator in decorators for node in ast.walk(decorator)}
    constants = [n.value for n in nodes if isinstance(n, ast.Constant) and id(n) not in routes]
    texts = [value for value in constants if isinstance(value, str)]
    texts += [
        _as_a_pattern(node)
        for node in nodes
        if isinstance(node, ast.JoinedStr) and id(node) not in routes
    ]
    names = {piece for text in texts for piece in text.split("/")}
    patterns = [name for name in names if _FILE_PATTERN.fullmatch(name)]
    called = {getattr(node, "attr", None) or getattr(node, "id", None) for node in nodes}
    if called & {*_LISTINGS} or (called & {"glob", "rglob", "iglob"} and not patterns):
        patterns = ["*"]
    tops = {*folders, *(file.parent for file in trees)}
    data = [file for top in tops for file in _named_files(top, names, _MAX_DEPTH)]
    data += [file for top in tops for file in _listed_files(top, names, patterns)]
    for file in trees:
        with suppress(OSError):
            data += [f for f in (file.parent / "__pycache__").iterdir() if _is_bytecode(f, file)]
    return ServiceFiles([file.resolve() for file in trees], sorted({f.resolve() for f in data}))


def files_of_fixture(path: Path, agents_folder: Path) -> list[Path]:
    """Return the fixture's file, and the modules that it imports from outside the agent's folder.

    The agent's sandbox must be allowed to read these files.
    """
    if path.is_relative_to(agents_folder):
        return [path]

    def folder_with(name: str) -> Path | None:
        is_the_agents = (path.parent / name).is_relative_to(agents_folder)
        return None if is_the_agents else _folder_with(name, [path.parent])

    return [file.resolve() for file in follow_imports(path, folder_with)]


def _folder_with(module: str, folders: list[Path]) -> Path | None:
    """Return the folder from which a module would be imported, if it is the author's.

    A file in a package may also import that package by its name.
    """
    packages = [f.parent for f in folders if f.name == module and (f / "__init__.py").exists()]
    for folder in (*folders, *packages):
        if os.path.isfile(folder / f"{module}.py") or os.path.isdir(folder / module):
            return folder
    return None


def _named_files(folder: Path, names: set[str], depth: int) -> Iterator[Path]:
    """Yield the data files under a folder whose paths are made only of `names`."""
    with suppress(OSError):
        for name in names.intersection(os.listdir(folder)):
            path = folder / name
            if path.is_file() and not name.endswith(SUFFIXES) and not name.startswith("."):
                yield path
            elif path.is_dir() and depth:
                yield from _named_files(path, names, depth - 1)


def _as_a_pattern(text: ast.JoinedStr) -> str:
    """Return an f-string with `*` for each of its values."""
    return "".join(
        str(part.value) if isinstance(part, ast.Constant) else "*" for part in text.values
    )


def _listed_files(top: Path, names: set[str], patterns: list[str]) -> list[Path]:
    """Return the data files that match a pattern, in the folders that a service's code names.

    If it names none that has such a file, the pattern is for the service's own folder. That is
    often the agent's too, so there the pattern must at least give a suffix.
    """

    def matching(files: Iterable[Path], patterns: list[str]) -> list[Path]:
        data = (file for file in files if not file.name.endswith((*SUFFIXES, ".pyc")))
        return [f for f in data if any(fnmatch(f.name, p) for p in patterns) and f.is_file()]

    with suppress(OSError):
        named = [top / name for name in names.intersection(os.listdir(top)) if name[0] != "."]
        beneath = (file for folder in named if patterns for file in folder.rglob("*"))
        return matching(beneath, patterns) or matching(
            top.iterdir(), [p for p in patterns if p != "*"]
        )
    return []


def _is_bytecode(file: Path, source: Path) -> bool:
    return file.name.startswith(f"{source.stem}.") and file.suffix == ".pyc"
