"""What an agent may know about the conversation that it is in."""

from __future__ import annotations

TYPE_CHECKING = False  # Importing `typing` would slow the start of every sandbox.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

on_read: Callable[[], None] | None = None
"""Called when the agent reads an attribute of the context that differs from case to case."""
_CASE_ATTRIBUTES = ("case", "trial", "instructions", "data", "__dict__")


class Context:
    """Describes the conversation that the agent is in. An agent reads it as `spec27.context`.

    Spec27 fills it in before the agent loads. Outside a sandbox, as in a unit test, it holds empty
    defaults.
    """

    def __init__(self) -> None:
        self.conversation_id: str = ""
        """The conversation's id, which can serve as a session id for a backend."""
        self.case: str | None = None
        """The name of the case that is being played, or None outside a run."""
        self.trial: int = 0
        """Which play of the case this is, counted from 0."""
        self.instructions: str | None = None
        """The instructions that the case or the caller gives the agent, or None."""
        self.data: dict[str, Any] = {}
        """The case's `context`, or other data from whoever opened the conversation."""

    if not TYPE_CHECKING:  # A type checker would take this to allow any attribute.

        def __getattribute__(self, name):
            if on_read is not None and name in _CASE_ATTRIBUTES:
                on_read()
            return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"Context({fields})"


context = Context()
