"""Find the modules beside a file that it imports, by reading its source and running nothing."""

import ast
import os
import sys
import warnings
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple


class Imports(NamedTuple):
    files: list[str]
    """The real paths of the modules beside it that it imports, directly or not."""
    changes_path: bool
    """Whether it changes `sys.path`, and so arranges its own imports."""


def is_beside(folder: str, name: str) -> bool:
    """Whether a top-level module is to be taken from a folder. An installed one comes first."""
    path = os.path.join(folder, name)
    return (os.path.isfile(f"{path}.py") or os.path.isdir(path)) and not _is_installed(name)


def imports_of(file: str) -> Imports:
    folder = Path(file).parent
    found, changes_path = [Path(file)], False
    for path in found:
        for node in _nodes(path):
            if isinstance(node, ast.Attribute) and ast.unparse(node) == "sys.path":
                changes_path = True
            elif isinstance(node, ast.Import | ast.ImportFrom):
                found += [new for new in _files_of(node, path, folder) if new not in found]
    return Imports(sorted({os.path.realpath(path) for path in found[1:]}), changes_path)


def _nodes(path: Path) -> Iterator[ast.AST]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.walk(ast.parse(path.read_bytes()))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return iter(())  # Loading the file reports what is wrong.


def _files_of(node: ast.Import | ast.ImportFrom, importer: Path, folder: Path) -> Iterator[Path]:
    """Each module and package that one import statement loads from beneath the folder."""
    names = [alias.name for alias in node.names]
    level = 0
    if isinstance(node, ast.ImportFrom):
        names, level = (
            [f"{node.module}.{name}" if node.module else name for name in names],
            node.level,
        )
    if level > len(importer.parents):
        return
    for parts in (name.split(".") for name in names):
        if level or is_beside(str(folder), parts[0]):
            place = importer.parents[level - 1] if level else folder
            for part in parts:
                place /= part
                yield from filter(os.path.isfile, [place / "__init__.py", Path(f"{place}.py")])


def _is_installed(name: str) -> bool:
    """The current folder does not count, though `python -m` and pytest put it on `sys.path`."""
    if name in sys.stdlib_module_names:
        return True
    library = os.path.dirname(os.__file__)
    installed = sys.path[sys.path.index(library) :] if library in sys.path else sys.path
    chosen = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    if PathFinder.find_spec(name, [*chosen, *installed]):
        return True
    # An editable install may have a finder of its own.
    finders = [finder for finder in sys.meta_path if "editable" in repr(finder).lower()]
    return any(finder.find_spec(name, None) for finder in finders)
