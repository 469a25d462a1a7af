"""Find the modules beside a file that it imports, by reading its source and running nothing."""

import ast
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path

FindFolder = Callable[[str], Path | None]
"""Returns the folder that holds a top-level module of the user's own, or else None."""


def is_beside(folder: str, name: str) -> bool:
    """Whether a top-level module is to be taken from a folder. An installed one comes first."""
    path = os.path.join(folder, name)
    return (os.path.isfile(f"{path}.py") or os.path.isdir(path)) and not _is_installed(name)


def imports_of(file: str) -> list[str]:
    """Return the real paths of the modules beside a file that it imports, directly or not."""
    folder = Path(file).parent
    trees = follow_imports(
        Path(file), lambda name: folder if is_beside(str(folder), name) else None
    )
    _itself, *imported = trees
    return sorted({os.path.realpath(path) for path in imported})


def follow_imports(file: Path, folder_with: FindFolder) -> dict[Path, ast.Module]:
    """Return the syntax trees of a file and then of the user's own modules that it imports."""
    found, trees = [file], {}
    for path in found:  # The list grows as imports are found.
        trees[path] = syntax_tree(path)
        for node in ast.walk(trees[path]):
            if isinstance(node, ast.Import | ast.ImportFrom):
                found += [new for new in _files_of(node, path, folder_with) if new not in found]
    return trees


def syntax_tree(path: Path) -> ast.Module:
    """Parse a file. One that cannot be parsed gives an empty tree: loading reports the error."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def _files_of(
    node: ast.Import | ast.ImportFrom, importer: Path, folder_with: FindFolder
) -> Iterator[Path]:
    """Yield the file of each of the user's own modules that one import statement loads."""
    names = [alias.name for alias in node.names]
    level = 0
    if isinstance(node, ast.ImportFrom):
        level = node.level
        if node.module:
            names = [f"{node.module}.{name}" for name in names]
    if level > len(importer.parents):
        return
    for parts in (name.split(".") for name in names):
        place = importer.parents[level - 1] if level else folder_with(parts[0])
        if place is not None:
            for part in parts:
                place /= part
                yield from filter(os.path.isfile, [place / "__init__.py", Path(f"{place}.py")])


def _is_installed(name: str) -> bool:
    """Whether a module is installed, or is part of the standard library.

    The current folder does not count, although `python -m` and pytest put it on `sys.path`.
    """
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
