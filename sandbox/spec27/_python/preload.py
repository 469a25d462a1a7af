"""Import a package in the template, and check that forks will not be able to tell."""

from __future__ import annotations

import mmap
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import ModuleType

from spec27._link import Link
from spec27._python import environ
from spec27._python.scan import find, is_installed

# Each conversation has its own value of these variables.
_FOLDER_VARIABLES = {"HOME", "TMPDIR"}
_MAX_OUTPUT_BYTES = 4096
# Modules that store the working folder in just this one attribute, which each fork sets anew.
_CWD_ATTRIBUTES = {"rich": "_IMPORT_CWD"}


class UnsafeToFork(Exception):
    """An import has left this process unsafe to fork.

    The message gives the reason, and completes the sentence "importing it …".
    """


class Imported:
    """What one import brought in, and what it depended on."""

    def __init__(self, modules: dict[str, ModuleType], reads: set[str], output: bytes) -> None:
        self.modules = modules
        self.reads = reads
        self.output = output


class Preloader:
    """Imports packages in the template, and raises UnsafeToFork if one has a side effect.

    `own_names` are the agent's own top-level modules. `printed` is a non-blocking descriptor that
    reads this process's output. `avoided` are the packages to leave out.
    """

    def __init__(self, own_names: set[str], printed: int, avoided: list[str], link: Link) -> None:
        self.own_names = own_names
        self.has_packages = False
        """Whether it has imported anything from outside the standard library."""
        self._skipped = {*own_names, *avoided, "spec27"}
        self._link = link
        self._descriptors = _descriptors()
        self._children: set[str] = set()
        self._printed = printed
        self._folder = os.getcwd()
        self._file_times = _file_times()

    def allow_children(self) -> None:
        """Take the children that this process has now for its forks, and for no import's doing."""
        self._children = _children()

    def load_all(self, names: list[str], varying: set[str]) -> list[Imported]:
        """Import those of these modules that are installed, and return what each brought in.

        `varying` names the environment variables that will differ by the time a conversation
        imports the modules.
        """
        imports = []
        for name in names:
            top = name.partition(".")[0]
            if name in sys.modules or top in self._skipped:
                continue
            spec = None if top in sys.modules else find(top)
            if top in sys.modules or (spec is not None and is_installed(spec)):
                if top not in sys.stdlib_module_names and not self.has_packages:
                    self.has_packages = True
                    # Its one read of HOME must not count against a package.
                    import_module("sysconfig").get_config_vars()
                self._link.send(["importing", top])
                imports.append(self.run(partial(_import, name), varying))
        self._link.send(["importing", ""])
        return [imported for imported in imports if imported.modules]

    def run(self, work: Callable[[], None], varying: set[str]) -> Imported:
        """Do some work that may import modules, and return what it brought in."""
        before = set(sys.modules)
        libraries = _libraries() if varying else set()
        earlier_reads = environ.reads.copy()
        environ.reads.clear()
        work()
        reads = environ.reads.copy()
        environ.reads.update(earlier_reads)
        modules = {key: module for key, module in list(sys.modules.items()) if key not in before}
        if modules:
            self.check()
            self._check_origins(modules)
            seen = environ.affected(reads, varying) or _named_in_new_libraries(libraries, varying)
            if environ.EVERYTHING not in reads and _any_third_party(modules):
                seen = seen or reads & _FOLDER_VARIABLES
            if seen:
                raise UnsafeToFork(f"reads {min(seen)}, which is set later or per conversation")
        return Imported(modules, reads, self.output())

    def check(self) -> None:
        """Raise UnsafeToFork if this process has gained a thread, descriptor, file or child."""
        # `threading` does not know of threads that native code starts.
        if len(os.listdir("/proc/self/task")) > 1:
            raise UnsafeToFork("starts a thread, which a fork would lose")
        if _descriptors() != self._descriptors:
            raise UnsafeToFork("leaves a socket or file open, which forks would share")
        if os.listdir(self._folder + "/../tmp") or _file_times() != self._file_times:
            raise UnsafeToFork("writes a file, which each conversation needs its own copy of")
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return
        if not (self._children and _children() <= self._children):
            raise UnsafeToFork("starts a process, which forks would share")

    def output(self) -> bytes:
        """Return what this process has printed since the last call."""
        try:
            data = os.read(self._printed, _MAX_OUTPUT_BYTES)
        except BlockingIOError:
            return b""
        if len(data) == _MAX_OUTPUT_BYTES:
            raise UnsafeToFork("prints more than can be replayed")
        if b"Permission denied" in data:
            raise UnsafeToFork("is refused something that only a conversation has")
        return data

    def _check_origins(self, modules: dict[str, ModuleType]) -> None:
        for name, module in modules.items():
            spec = vars(module).get("__spec__") if isinstance(module, ModuleType) else None
            if name.partition(".")[0] in self.own_names or (spec and not is_installed(spec)):
                raise UnsafeToFork(f"imports {name}, which is part of the agent's own code")
            if spec and name.partition(".")[0] not in sys.stdlib_module_names:
                values = [
                    v for k, v in list(vars(module).items()) if k != _CWD_ATTRIBUTES.get(name)
                ]
                paths = [v for v in values if type(v) is str or type(v).__name__ == "PosixPath"]
                if any(str(path).startswith(self._folder) for path in paths):
                    raise UnsafeToFork("notes the working folder, which is each conversation's own")


def folder_updaters(workdir: str) -> list[Callable[[], object]]:
    """Return the functions that give preloaded modules a fork's own working folder.

    The fork must call them while it is still in its temporary folder.
    """
    noted = [
        (sys.modules[name], key) for name, key in _CWD_ATTRIBUTES.items() if name in sys.modules
    ]

    def update() -> None:
        for module, key in noted:
            setattr(module, key, os.path.abspath(f"../{workdir}"))

    return [update] if noted else []


def _import(name: str) -> None:
    """Import `a.b.c`, where `c` may be a module or, as in `from a.b import c`, any attribute."""
    parent, _, leaf = name.rpartition(".")
    try:
        if not (parent and hasattr(import_module(parent), leaf)):
            import_module(name)
    except ImportError:
        pass  # Optional, or not importable by that name. A conversation finds out for itself.
    except BaseException as error:
        raise UnsafeToFork(f"raises {type(error).__name__}") from None


def _any_third_party(modules: dict[str, ModuleType]) -> bool:
    return any(name.partition(".")[0] not in sys.stdlib_module_names for name in modules)


def _file_times() -> dict[str, int]:
    return {entry.name: entry.stat(follow_symlinks=False).st_mtime_ns for entry in os.scandir()}


def _children() -> set[str]:
    with suppress(OSError), open("/proc/thread-self/children") as file:
        return set(file.read().split())
    return set()


def _descriptors() -> set[str]:
    return {
        number
        for number in os.listdir("/proc/self/fd")
        if os.path.exists(f"/proc/self/fd/{number}")
    }


def _libraries() -> set[str]:
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        return {line[line.index("/") : -1] for line in maps if ".so" in line and "/" in line}


def _named_in_new_libraries(known_libraries: set[str], variables: set[str]) -> set[str]:
    """Return the `variables` whose names occur in a native library that was newly loaded.

    Native code's reads cannot be recorded, but the name of a variable that it reads is in its file.
    """
    found: set[str] = set()
    if not variables:
        return found
    for path in _libraries() - known_libraries:
        try:
            with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
                found |= {v for v in variables if data.find(b"\0%s\0" % os.fsencode(v)) >= 0}
        except OSError:
            return variables
    return found
