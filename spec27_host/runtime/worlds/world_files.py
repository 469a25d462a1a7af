"""Find the files that belong to a service or a fixture, by reading source and running nothing."""

import ast
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from spec27_host.neighbours import follow_imports
from spec27_host.runtime.entry_point import SUFFIXES

_MAX_DEPTH = 4


class ServiceFiles(NamedTuple):
    """The real paths of the files that belong to a service."""

    code: list[Path]
    """The service's own file, and the author's modules that it imports."""
    data: list[Path]
    """The bytecode of that code, and the files near it whose names appear in it."""


def files_of_service(path: Path, root: Path | None) -> ServiceFiles:
    folders = [path.parent, *([root, root / "src"] if root else [])]
    trees = follow_imports(path, lambda name: _folder_with(name, folders))
    nodes = [node for tree in trees.values() for node in ast.walk(tree)]
    # A route such as @app.get("/policy.md") names no file.
    decorators = [each for node in nodes for each in getattr(node, "decorator_list", ())]
    routes = {id(node) for decorator in decorators for node in ast.walk(decorator)}
    constants = [n.value for n in nodes if isinstance(n, ast.Constant) and id(n) not in routes]
    texts = [value for value in constants if isinstance(value, str)]
    names = {piece for text in texts for piece in text.split("/")}
    tops = {*folders, *(file.parent for file in trees)}
    data = [file for folder in tops for file in _named_files(folder, names, _MAX_DEPTH)]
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


def _is_bytecode(file: Path, source: Path) -> bool:
    return file.name.startswith(f"{source.stem}.") and file.suffix == ".pyc"
