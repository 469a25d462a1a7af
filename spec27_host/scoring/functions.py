"""Checks that users write in Python. They are part of the spec, and run in the host."""

import inspect
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from pathlib import Path
from types import ModuleType
from typing import Any

import anyio

from spec27_host.records.errors import ConfigError
from spec27_host.scoring.checks import Undecided

_PATIENCE = 60


class Functions:
    """Loads them all at once, so that a bad one is known before anything runs."""

    def __init__(self, names: Iterable[str]) -> None:
        self._functions: dict[str, Callable[[Any], Any]] = {}
        modules: dict[str, ModuleType] = {}
        for name in dict.fromkeys(names):
            path, _, attribute = name.rpartition(":")
            if path not in modules:
                modules[path] = _load(path)
            function: Any = getattr(modules[path], attribute, None)
            try:
                inspect.signature(function).bind(None)
            except (TypeError, ValueError):
                raise ConfigError(
                    f"{path} has no function {attribute} that takes one argument. Add it."
                ) from None
            self._functions[name] = function

    async def call(self, name: str, argument: object) -> tuple[bool, str]:
        try:
            with anyio.move_on_after(_PATIENCE) as scope:
                answer = await _in_thread(self._functions[name], argument)
                if inspect.isawaitable(answer):
                    answer = await answer
        except AssertionError as error:
            return False, str(error) or "An assertion failed."
        except (anyio.get_cancelled_exc_class(), KeyboardInterrupt):
            raise
        except BaseException as error:
            raise Undecided(f"The check raised {type(error).__name__}: {error}") from None
        if scope.cancelled_caught:
            raise Undecided(f"The check took over {_PATIENCE} s.")
        match answer:
            case bool():
                return answer, ""
            case (bool(passed), str(reason)):
                return passed, reason
        raise Undecided(
            f"The check returned {type(answer).__name__}. Return a bool, or (bool, reason)."
        )


async def _in_thread(function: Callable[[Any], Any], argument: object) -> Any:
    """In a daemon, unlike anyio's workers, so that a hang cannot keep the process alive."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(function(argument))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    pause = 0.0
    while not future.done():
        await anyio.sleep(pause)
        pause = min(0.05, pause * 2 + 0.0005)
    return future.result()


def _load(path: str) -> ModuleType:
    module = ModuleType(f"_spec27_checks_{abs(hash(path))}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # Dataclasses look their module up there.
    try:
        exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise ConfigError(
            f"The checks in {path} do not load: {type(error).__name__}: {error}"
        ) from None
    return module
