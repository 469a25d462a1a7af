"""Slot-filling skills: a task that asks the user for what it lacks, over several turns."""

from __future__ import annotations

import json
from collections.abc import Awaitable
from enum import Enum
from typing import Any

from spec27._channel import tell
from spec27._reporting import name_of, to_json
from spec27._tasks import Failed, InputRequired, Outcome


class Scope:
    """A store of JSON data by key. `state.task` and `state.session` are each a Scope.

    Values are copied in and out, so a change to a loaded value counts only once it is saved again.
    """

    def __init__(self, earlier: Scope | None) -> None:
        self._saved: dict[object, str] = dict(earlier._saved) if earlier else {}  # noqa: SLF001

    def save(self, key: str | Enum, value: object) -> None:
        """Store `value` under `key`. Raises TypeError if the value is not JSON data."""
        try:
            self._saved[name_of(key)] = to_json(value)
        except (TypeError, ValueError) as error:
            raise TypeError(f"State holds only JSON data, and {key!r} is not ({error}).") from None

    def load(self, key: str | Enum, default: Any = None) -> Any:
        """Return a copy of the value under `key`, or `default` if there is none."""
        text = self._saved.get(name_of(key))
        return default if text is None else json.loads(text)

    def remove(self, key: str | Enum) -> None:
        """Remove the value under `key`, if there is one."""
        self._saved.pop(name_of(key), None)


class State:
    """What a skill remembers between turns. Each handler receives it as `state`.

    `task` holds data until the task ends as Completed, Failed or Rejected. `session` holds data for
    the whole conversation. Both have `save`, `load` and `remove`.
    """

    def __init__(self, earlier: State | None = None) -> None:
        self.task: Scope = Scope(earlier.task if earlier else None)
        self.session: Scope = Scope(earlier.session if earlier else None)
        self.slot: Any = earlier.slot if earlier else None
        """What the user was last asked for, as given to `set_slot`. A task's end clears it."""

    def set_slot(self, slot: str | Enum) -> None:
        """Note what the user is being asked for. The next handler reads it as `state.slot`."""
        if not isinstance(slot, (str, Enum)):
            raise TypeError(f"A slot is a string or an enum member, not {type(slot).__name__}.")
        self.slot = slot

    def clear_slot(self) -> None:
        """Set `state.slot` back to None."""
        self.slot = None


class Progress:
    """Lets a handler say what it is doing before it replies. It is passed as `progress`."""

    def send_update(self, message: str) -> Awaitable[None]:
        """Send a progress message at once. An async handler may await the result, but need not."""
        tell("progress", str(message))
        return _Sent()


class _Sent:
    """An awaitable that is already done."""

    def __await__(self) -> Any:
        return iter(())


class Skill:
    """A base class for an agent that carries out a task, and asks the user for what it lacks.

    Subclass it, define `on_request`, and set `process = YourSkill()` in the agent's file. If the
    skill asks questions, also define `on_input_received`. Either handler may be async. A handler
    that raises leaves the state as it was.
    """

    # Defaults on the class, so that a subclass's __init__ need not call this one's.
    __state = State()
    __is_waiting = False

    def on_request(self, state: State, progress: Progress, content: str) -> Any:
        """Handle the user's message, `content`, that starts a new task.

        Return InputRequired to ask a question, or end the task with Completed, Failed or Rejected.
        """
        raise TypeError(f"{type(self).__name__} needs on_request(self, state, progress, content).")

    def on_input_received(self, state: State, progress: Progress, content: str) -> Any:
        """Handle the user's answer, `content`, to the question of an InputRequired.

        `state.slot` says what was asked. Return the same kinds of result as `on_request`.
        """
        return Failed(f"{type(self).__name__} cannot take further input.")

    def __call__(self, content: str) -> str | Awaitable[str]:
        """Pass one message to the handler whose turn it is, and return the reply."""
        handler = self.on_input_received if self.__is_waiting else self.on_request
        draft = State(self.__state)  # A copy, so that a handler that raises changes nothing.
        outcome = handler(draft, Progress(), content)

        async def later() -> str:
            return self.__commit(draft, await outcome)

        return later() if isinstance(outcome, Awaitable) else self.__commit(draft, outcome)

    def __commit(self, draft: State, outcome: object) -> str:
        if not isinstance(outcome, Outcome):
            raise TypeError(
                f"A handler of {type(self).__name__} returned {type(outcome).__name__}. "
                "Return InputRequired, Completed, Failed or Rejected."
            )
        if not isinstance(outcome, InputRequired):
            draft.task, draft.slot = Scope(None), None
        elif outcome.slot is not None:
            draft.set_slot(outcome.slot)
        artifacts = [(a.name, a.media_type, a.content) for a in outcome.artifacts]
        tell("outcome", outcome.state, name_of(draft.slot), artifacts)
        self.__state, self.__is_waiting = draft, isinstance(outcome, InputRequired)
        return outcome.message
