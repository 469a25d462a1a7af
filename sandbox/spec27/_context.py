"""What an agent may know about the conversation that it is in."""

from __future__ import annotations

TYPE_CHECKING = False  # Importing `typing` would slow the start of every sandbox.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

on_read: Callable[[], None] | None = None
"""Hears that the agent has read something that differs from case to case."""
_OF_THE_CASE = ("case", "trial", "instructions", "data", "__dict__")


class Context:
    """Filled in before the agent loads. Outside a sandbox it holds these defaults."""

    def __init__(self) -> None:
        self.conversation_id: str = ""
        self.case: str | None = None
        self.trial: int = 0
        self.instructions: str | None = None
        self.data: dict[str, Any] = {}

    if not TYPE_CHECKING:  # A type checker would take this to allow any attribute.

        def __getattribute__(self, name):
            if on_read is not None and name in _OF_THE_CASE:
                on_read()
            return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"Context({fields})"


context = Context()
