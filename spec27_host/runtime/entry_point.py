"""Read an agent's name: `file.py`, `file.py:function`, `package.module:function` or a URL."""

import os
from itertools import chain, islice
from typing import NamedTuple

from spec27_host.runtime import endpoint
from spec27_host.runtime.options import PathLike, is_dotted_name

_MAX_FILES = 500
SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".cts")


class EntryPoint(NamedTuple):
    """What an agent's name resolves to."""

    path: str
    """The file, which may not exist."""
    options: dict[str, str]
    """The options that the name implies, such as `function` for `file.py:function`."""


def locate(name: PathLike, folder: PathLike = "", root: PathLike | None = None) -> EntryPoint:
    """Find an agent's file without importing anything. Relative paths start at `folder`."""
    text = os.fspath(name)
    if endpoint.is_url(text):
        return EntryPoint(endpoint.AGENT_FILE, {"url": text})
    if built_in := endpoint.built_in(text):
        return EntryPoint(built_in, {})
    whole = os.path.join(folder, os.path.expanduser(text))
    place, _, function = text.rpartition(":")
    if not is_dotted_name(function) or os.path.lexists(whole):
        return EntryPoint(whole, {})
    if place.endswith(SUFFIXES):
        return EntryPoint(os.path.join(folder, os.path.expanduser(place)), {"function": function})
    if not is_dotted_name(place):
        return EntryPoint(whole, {})
    top = os.path.abspath(os.path.join(folder, os.path.expanduser(root or "")))
    module = place.replace(".", "/")
    for base in (top, os.path.join(top, "src")):
        for path in (f"{base}/{module}/__init__.py", f"{base}/{module}.py"):
            if os.path.isfile(path):
                return EntryPoint(path, {"function": function, "root": top if root else base})
    return EntryPoint(f"{top}/{module}.py", {"function": function, "root": top})


def source_files(agent: str, root: str | os.PathLike[str] | None) -> list[str]:
    """Return an agent's file, and the code and packages beside it and in its root."""
    files, tops = [agent], [os.path.dirname(agent), *([f"{root}", f"{root}/src"] if root else [])]
    for folder, folders, names in islice(chain.from_iterable(map(os.walk, tops)), _MAX_FILES):
        folders[:] = sorted(f for f in folders if os.path.exists(f"{folder}/{f}/__init__.py"))
        files += [f"{folder}/{name}" for name in sorted(names) if name.endswith(SUFFIXES)]
    return list(filter(os.path.isfile, files[:_MAX_FILES]))
