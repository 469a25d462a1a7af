"""Load the agent as an ordinary module and find the function to call."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, FunctionType, ModuleType

from spec27._adapters import PACKAGES, USUAL_NAMES, adapt, adapter_for
from spec27._python import environ
from spec27._python.factories import app_in, is_a_factory, made_by
from spec27._python.failures import KIT, ContractError
from spec27._python.layout import Layout, imports_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# A template compiles the agent's files, without running them, so that its forks need not.
compiled: dict[str, tuple[bytes, CodeType]] = {}

_LIKELY_NAMES = ("proc", "handle", "respond", "reply", "chat", "run", "agent", "answer", "main")


class SourceLoader(SourceFileLoader):
    """Loads a module from the code that the template compiled, if its source is unchanged.

    It compares the source itself, because a .pyc misses an edit that keeps the file's size and is
    made within the same second.
    """

    def get_code(self, fullname: str) -> CodeType:
        source = self.get_data(self.path)
        known, code = compiled.get(self.path, (None, None))
        if code is not None and known == source:
            return code
        if source.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise ContractError(
                f"{self.path} is saved as UTF-16, which Python cannot run. Save it as UTF-8."
            )
        return compile(source, self.path, "exec", dont_inherit=True)


def names_in(folders: list[str]) -> set[str]:
    """Return the names of the top-level modules and packages in some folders."""
    return {
        entry.removesuffix(".py")
        for folder in folders
        for entry in os.listdir(folder)
        if entry.endswith(".py") or os.path.isfile(os.path.join(folder, entry, "__init__.py"))
    }


def prepare(layout: Layout, at_start: set[str]) -> None:
    """Make the interpreter look as it would to `python my_agent.py`, or to `python -m`."""
    # A file beside the agent wins over a standard module that only the guest has imported.
    shadowed = names_in(layout.import_path) - at_start - {"spec27"}
    for name in [name for name in sys.modules if name.partition(".")[0] in shadowed]:
        del sys.modules[name]
    sys.path[:0] = layout.import_path
    sys.argv[:] = [layout.path]
    sys.dont_write_bytecode = True
    if not any(isinstance(finder, _CompiledFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _CompiledFinder())


def leave_the_agents_folders(layout: Layout) -> None:
    """Take the agent's own code off the import path again, for a template that imports more."""
    del sys.path[: len(layout.import_path)]


class _CompiledFinder:
    """Gives the agent's helper modules the same loader as the agent."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if path is not None or not sys.path:
            return None
        file = f"{sys.path[0]}/{name}.py"
        return spec_for(name, file) if file in compiled else None


def spec_for(name: str, path: str) -> ModuleSpec:
    spec = ModuleSpec(name, SourceLoader(name, path), origin=path)
    spec.has_location = True
    if path.endswith("/__init__.py"):
        spec.submodule_search_locations = [os.path.dirname(path)]
    return spec


def _run(spec: ModuleSpec) -> ModuleType:
    assert spec.loader is not None
    module = sys.modules[spec.name] = spec.loader.create_module(spec) or ModuleType(spec.name)
    vars(module).update(__spec__=spec, __loader__=spec.loader, __package__=spec.parent)
    vars(module).setdefault("__file__", spec.origin)
    if spec.submodule_search_locations is not None:
        module.__path__ = spec.submodule_search_locations
    spec.loader.exec_module(module)
    return module


def import_main(layout: Layout) -> ModuleType:
    """Import the main module of the agent or the service."""
    if layout.packages:
        return import_module(layout.module)
    path = layout.path
    folder = os.path.dirname(path)
    package, init = os.path.basename(folder), folder + "/__init__.py"
    if os.access(init, os.R_OK) and _imports_its_package(path, package):
        module = _imported(package, init) or _run(spec_for(package, init))
        return module if path == init else import_module(f"{package}.{_name_of(path)}")
    return import_file(path)


def import_file(path: str) -> ModuleType:
    """Import a file as a module with the file's own name, or another name if that is taken."""
    name = _name_of(path)
    if module := _imported(name, path):
        return module
    spec = spec_for(f"_{name}_agent" if name in sys.modules else name, path)
    spec.submodule_search_locations = None
    return _run(spec)


def _name_of(path: str) -> str:
    return os.path.basename(path).rpartition(".")[0].replace(".", "_")


def _imported(name: str, path: str) -> ModuleType | None:
    """Return the module `name` if it has already been imported from `path`, or else None.

    A fixture may have imported the module and changed it, so it must not be run again.
    """
    module = sys.modules.get(name)
    return module if getattr(getattr(module, "__spec__", None), "origin", None) == path else None


def _imports_its_package(path: str, package: str) -> bool:
    return any(name.partition(".")[0] in ("", package) for name in imports_in(path))


def load(layout: Layout) -> Callable[[str], object]:
    """Import the agent, and return the function that answers its turns."""
    endpoint = None if layout.path.startswith(KIT) else environ.stored.get(b"SPEC27_ENDPOINT")
    module = import_main(layout)
    name, file = layout.function, layout.path.rpartition("/")[2]
    if endpoint is not None:
        import json

        from spec27._adapters import web_app

        app = app_in(module, "app" if name == "process" else name)
        return web_app.adapt(app, json.loads(endpoint))
    if name == "process" and not hasattr(module, name):
        usual = (each for each in USUAL_NAMES if adapter_for(vars(module).get(each)))
        name = next(usual, name)
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            raise ContractError(f"{file} has no function named {name}. {_suggest(module, name)}")
        found = getattr(found, part)
    may_make_one = name != "process" and not sys.modules.keys().isdisjoint(PACKAGES)
    if may_make_one and is_a_factory(found) and adapter_for(made := made_by(found)):
        found = made
    if adapter_for(found):
        return adapt(found)
    if hasattr(type(found), "add_url_rule") or hasattr(type(found), "add_route"):
        raise ContractError(f"{name} in {file} is a web app. Name its chat route: --url /chat")
    if not callable(found) or isinstance(found, type):
        what = "a class" if isinstance(found, type) else f"of type {type(found).__name__}"
        is_skill = hasattr(found, "on_request")
        remedy = "Add () to make an instance." if is_skill else "Make it: def process(input): ..."
        raise ContractError(f"{name} in {file} is {what}. {remedy}")
    process: Callable[[str], object] = found
    _check_signature(process, name, file)
    return process


def _suggest(module: ModuleType, wanted: str) -> str:
    """Return advice for an agent that lacks the function `wanted`, naming likely candidates."""
    own = {
        name: value
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__
    }
    names = [name for name, value in own.items() if isinstance(value, FunctionType)]
    names.sort(key=lambda name: not any(word in name.lower() for word in _LIKELY_NAMES))
    methods = [
        f"{name}().process" if isinstance(value, type) else f"{name}.process"
        for name, value in own.items()
        if hasattr(value, "process")
    ]
    skills = [
        f"{name}()"
        for name, value in own.items()
        if isinstance(value, type) and hasattr(value, "on_request")
    ]
    if objects := [name for name, value in vars(module).items() if adapter_for(value)]:
        file = os.path.basename(module.__file__ or "")
        return f"It has {', '.join(objects[:5])}. Name the agent, as in {file}:{objects[0]}"
    candidates = (skills + sorted(methods, key=lambda name: "(" in name) + names)[:5]
    if not candidates:
        return f"Add one at the top level: def {wanted.rpartition('.')[2]}(input): ..."
    if wanted != "process":
        return f"It has {', '.join(candidates)}."
    return f"It has {', '.join(candidates)}. Rename one, or add: process = {candidates[0]}"


def _check_signature(process: Callable[..., object], name: str, file: str) -> None:
    if hasattr(process, "on_request"):
        return
    if isinstance(process, FunctionType):
        code = process.__code__
        if code.co_argcount == 1 and not code.co_kwonlyargcount:
            return  # The usual case, decided without the cost of importing `inspect`.
    import inspect

    try:
        signature = inspect.signature(process, follow_wrapped=False)
    except (TypeError, ValueError):
        return  # Some built-in callables cannot say what they take.
    try:
        signature.bind("")
    except TypeError:
        raise ContractError(
            f"{name}{signature} in {file} cannot be called with one argument, the user's "
            "message. Make it: def process(input): ..., and keep history in a module variable."
        ) from None
