"""Let a spec's cases share what is large, so that many rows do not each hold a copy of it."""

from collections.abc import Callable
from typing import Any

from spec27_host.records.errors import ConfigError
from spec27_host.specs.templates import map_texts

LARGE_TEXT = 1024
_MAX_CHARACTERS = 256 * 2**20


class Sharing:
    """One for each spec that is read."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._characters = 0
        # By identity. Each entry holds its object too, so that no other can get that identity.
        self._typed: dict[int, tuple[Any, Any]] = {}
        self._has_placeholders: dict[int, tuple[Any, bool]] = {}

    def text(self, text: str) -> str:
        """An equal text that is in memory already. Raises ConfigError if there are too many."""
        if len(text) < LARGE_TEXT:
            return text
        if text not in self._texts:
            self._texts[text] = text
            self._characters += len(text)
            if self._characters > _MAX_CHARACTERS:
                raise ConfigError(
                    f"With their variables filled in, the cases have over {_MAX_CHARACTERS >> 20} "
                    "MB of different text. Use the large variable in instructions, or by itself."
                )
        return self._texts[text]

    def typed(self, variables: dict[str, Any]) -> dict[str, Any]:
        """`as_typed`, for the spec's own variables."""
        if id(variables) not in self._typed:
            self._typed[id(variables)] = (variables, as_typed(variables))
        shared: dict[str, Any] = self._typed[id(variables)][1]
        return shared

    def filled(self, value: Any, fill: Callable[[str], str]) -> Any:
        """JSON data with its placeholders filled in. With none, it is the same for each case."""
        if id(value) not in self._has_placeholders:
            self._has_placeholders[id(value)] = (value, "{{" in repr(value))
        return map_texts(value, fill, keys=True) if self._has_placeholders[id(value)][1] else value


def as_typed(value: Any) -> Any:
    """Variables are text as it was typed."""
    if isinstance(value, dict):
        return {key: as_typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_typed(item) for item in value]
    return "" if value is None else str(value) if isinstance(value, str) else value
