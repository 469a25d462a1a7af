"""Decide how the agent's file is imported: as a script would be, or as part of its package."""

from __future__ import annotations

import os


class Layout:
    """Where the agent's file is, and how it is imported.

    `function` and `root` are empty unless the author named them.
    """

    def __init__(self, path: str, function: str, root: str) -> None:
        self.path = path
        self.function = function or "process"
        self.packages = _packages_around(path, root) if root else []
        """The folders of the packages that contain the agent's module, outermost first."""
        first = os.path.dirname(self.packages[0] if self.packages else path)
        places = [first, root, f"{root}/src"] if root else []
        self.import_path = list(dict.fromkeys(filter(os.path.isdir, places))) or [first]
        """What goes at the front of `sys.path`."""

    @property
    def module(self) -> str:
        """The dotted name of the agent's module. It has a meaning only if there are `packages`."""
        names = [os.path.basename(place) for place in (*self.packages, self.path[: -len(".py")])]
        return ".".join(names).removesuffix(".__init__")

    def files(self) -> list[str]:
        """Return the author's files that an import of the agent runs first, in order."""
        initializers = [f"{folder}/__init__.py" for folder in self.packages]
        return [*filter(os.path.isfile, initializers), self.path]


def imports_in(path: str) -> list[str]:
    """Return the first module that each import statement of a file names, with leading dots."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        statements = [line.split() for line in file]
    return [words[1] for words in statements if len(words) > 1 and words[0] in ("from", "import")]


def relative_import_depth(path: str) -> int:
    """Return the largest number of leading dots in any of a file's imports."""
    try:
        return max((len(name) - len(name.lstrip(".")) for name in imports_in(path)), default=0)
    except OSError:
        return 0  # Loading the file will report the error.


def _packages_around(path: str, root: str) -> list[str]:
    """Return the package folders between `root` and the file at `path`, outermost first."""
    folders = []  # Innermost first.
    folder = os.path.dirname(path)
    while folder != root and os.path.basename(folder).isidentifier():
        folders.append(folder)
        folder = os.path.dirname(folder)
    if "." in os.path.basename(path)[: -len(".py")]:
        return []
    # A folder with no __init__.py is a package too, if a relative import climbs to it.
    marked = [n for n, f in enumerate(folders, 1) if os.path.isfile(f"{f}/__init__.py")]
    depth = max([relative_import_depth(path), *marked])
    if depth > len(folders):
        return []  # The root itself is the package, or lies within it.
    return folders[:depth][::-1]
