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
    """Values are kept as JSON, so a change to a loaded one counts only once it is saved."""

    def __init__(self, earlier: Scope | None) -> None:
        self._saved: dict[object, str] = dict(earlier._saved) if earlier else {}  # noqa: SLF001

    def save(self, key: str | Enum, value: object) -> None:
        try:
            self._saved[name_of(key)] = to_json(value)
        except (TypeError, ValueError) as error:
            raise TypeError(f"State holds only JSON data, and {key!r} is not ({error}).") from None

    def load(self, key: str | Enum, default: Any = None) -> Any:
        text = self._saved.get(name_of(key))
        return default if text is None else json.loads(text)

    def remove(self, key: str | Enum) -> None:
        self._saved.pop(name_of(key), None)


class State:
    """`task` lasts until a final result, and `session` for the conversation."""

    def __init__(self, earlier: State | None = None) -> None:
        self.task: Scope = Scope(earlier.task if earlier else None)
        self.session: Scope = Scope(earlier.session if earlier else None)
        self.slot: Any = earlier.slot if earlier else None
        """What the user was last asked for: the string or enum member that was set."""

    def set_slot(self, slot: str | Enum) -> None:
        if not isinstance(slot, (str, Enum)):
            raise TypeError(f"A slot is a string or an enum member, not {type(slot).__name__}.")
        self.slot = slot

    def clear_slot(self) -> None:
        self.slot = None


class Progress:
    def send_update(self, message: str) -> Awaitable[None]:
        """It is sent at once, whether or not the result is awaited."""
        tell("progress", str(message))
        return _Sent()


class _Sent:
    def __await__(self) -> Any:
        return iter(())


class Skill:
    """Subclass it, and set `process = YourSkill()`. Either handler may be async."""

    # Defaults on the class, so that a subclass's __init__ need not call this one's.
    __state = State()
    __is_waiting = False

    def on_request(self, state: State, progress: Progress, content: str) -> Any:
        """Start a task. Return InputRequired, Completed, Failed or Rejected."""
        raise TypeError(f"{type(self).__name__} needs on_request(self, state, progress, content).")

    def on_input_received(self, state: State, progress: Progress, content: str) -> Any:
        """Take the answer to an InputRequired, and return as `on_request` does."""
        return Failed(f"{type(self).__name__} cannot take further input.")

    def __call__(self, content: str) -> str | Awaitable[str]:
        handler = self.on_input_received if self.__is_waiting else self.on_request
        draft = State(self.__state)  # A handler that raises leaves the real one as it was.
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
