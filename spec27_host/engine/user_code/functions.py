"""Call the functions that a spec names as FILE.py:NAME."""

import copy
import inspect
import os
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from functools import partial
from typing import Any, NamedTuple

import anyio
import msgspec

from spec27_host.engine.user_code.errors import FunctionError
from spec27_host.engine.user_code.importing import Folder
from spec27_host.records.cases import Case
from spec27_host.records.errors import ConfigError
from spec27_host.records.results import Result
from spec27_host.records.state import StateChange
from spec27_host.records.transcript import Try, Turn
from spec27_host.threads import in_daemon_thread

TIMEOUT_SECONDS = 60


class CaseInfo(msgspec.Struct, frozen=True):
    """What a function with a parameter named `case` is given."""

    name: str
    category: str | None
    team: str
    goal: str | None
    policy: str | None
    criteria: list[str]
    variables: dict[str, Any]
    context: dict[str, Any]
    instructions: str | None


class _Function(NamedTuple):
    """A spec's function, and the arguments that its signature asks for."""

    call: Callable[..., Any]
    keywords: list[str]
    """Which of `case`, `turn` and `tried` it takes after its first parameter."""


class Functions:
    """The Python functions that a spec names.

    They are all loaded at once, so that an error in one is reported before anything runs.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._functions: dict[str, _Function] = {}
        self._folders: dict[str, Folder] = {}
        for name in dict.fromkeys(names):
            path, _, attribute = name.rpartition(":")
            module = self._load(path)
            function = getattr(module, attribute, None)
            try:
                self._functions[name] = _inspected(function, f"{path}: {attribute}")
            except (TypeError, ValueError):
                similar = get_close_matches(attribute, dir(module), 1, cutoff=0.75)
                if function:
                    advice = "Change its parameters."
                elif similar:
                    advice = f"Did you mean {similar[0]}?"
                else:
                    advice = "Add it."
                raise ConfigError(
                    f"{path} has no function {attribute} that takes one argument, besides any "
                    f"that are named case or turn. {advice}"
                ) from None

    def takes_turn(self, name: str) -> bool:
        """Whether the named function has a parameter that is given the turn."""
        return "turn" in self._functions[name].keywords

    async def call(
        self, name: str, argument: object, case: Case, turn: Turn | None, tried: Sequence[Try] = ()
    ) -> Any:
        """Call a plain or async function, and raise FunctionError if it raises or times out.

        The function gets copies of its arguments, so that it cannot change a record.
        """
        function, wanted = self._functions[name]
        info = CaseInfo(*(getattr(case, field) for field in CaseInfo.__struct_fields__))
        extras = {"case": info, "turn": turn, "tried": list(tried)}
        keywords = {key: copy.deepcopy(extras[key]) for key in wanted}
        argument = copy.deepcopy(argument)
        if isinstance(argument, Result) and argument.world is None:
            argument = _Stateless(**msgspec.structs.asdict(argument))
        try:
            with anyio.move_on_after(TIMEOUT_SECONDS):
                answer = await in_daemon_thread(partial(function, argument, **keywords))
                return await answer if inspect.isawaitable(answer) else answer
        except (anyio.get_cancelled_exc_class(), KeyboardInterrupt):
            raise
        except BaseException as error:
            raise FunctionError(f"raised {type(error).__name__}: {error}", error) from None
        raise FunctionError(f"took over {TIMEOUT_SECONDS} s.")

    def _load(self, path: str) -> object:
        if (folder := os.path.dirname(path)) not in self._folders:
            self._folders[folder] = Folder(folder)
        try:
            return self._folders[folder].load(path)
        except (Exception, SystemExit) as error:
            raise ConfigError(f"{path} does not load: {type(error).__name__}: {error}") from None


def _inspected(function: Any, label: str) -> _Function:
    """Read a function's signature.

    Raises TypeError or ValueError if the function cannot be called as a check or a user.
    """
    signature = inspect.signature(function)
    first = next(iter(signature.parameters), None)
    if first in ("case", "turn"):
        raise ConfigError(
            f"{label} takes {first} first, where it is given the reply or the transcript. Name "
            f"that parameter reply or transcript, and add {first} after it if you need that too."
        )
    # A parameter with a default other than None, as in `case=False`, means something else.
    keywords = [
        name
        for name, parameter in signature.parameters.items()
        if name in ("case", "turn") and parameter.default in (parameter.empty, None)
    ]
    tried = signature.parameters.get("tried")
    if tried and first != "tried" and tried.default is tried.empty:
        keywords.append("tried")
    signature.bind(None, **dict.fromkeys(keywords))
    return _Function(function, keywords)


class _Stateless(Result, kw_only=True):
    """A result whose state was not read. An empty list would say that nothing changed."""

    @property
    def state_changes(self) -> list[StateChange]:
        raise AttributeError("no state was read. Define state() in a fixture or a service")
