"""What an agent may know about the conversation that it is in."""

from __future__ import annotations

TYPE_CHECKING = False  # Importing `typing` would slow the start of every sandbox.
if TYPE_CHECKING:
    from typing import Any


class Context:
    """Filled in before the agent loads. Outside a sandbox it holds these defaults."""

    def __init__(self) -> None:
        self.conversation_id: str = ""
        self.case: str | None = None
        self.trial: int = 0
        self.instructions: str | None = None
        self.data: dict[str, Any] = {}

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"Context({fields})"


context = Context()
