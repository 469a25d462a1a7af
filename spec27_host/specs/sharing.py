"""Let the cases of a spec share large values, so that each row does not hold its own copy."""

from collections.abc import Callable
from typing import Any

from spec27_host.records.errors import ConfigError
from spec27_host.specs.templates import map_texts

LARGE_TEXT_CHARACTERS = 1024
_MAX_TEXT_MEGABYTES = 256


class Sharing:
    """Holds the values that cases share while one spec is read."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._characters = 0
        # This is keyed by id(). Each entry holds its object too, so that the id is not reused.
        self._has_placeholders: dict[int, tuple[Any, bool]] = {}

    def text(self, text: str) -> str:
        """Return the one shared copy of a large text, or a small text as it is.

        Raises ConfigError if the large texts together exceed the limit.
        """
        if len(text) < LARGE_TEXT_CHARACTERS:
            return text
        if text not in self._texts:
            self._texts[text] = text
            self._characters += len(text)
            if self._characters > _MAX_TEXT_MEGABYTES * 2**20:
                raise ConfigError(
                    "With their variables filled in, the cases have over "
                    f"{_MAX_TEXT_MEGABYTES} MB of different text. Use the large variable in "
                    "instructions, or by itself."
                )
        return self._texts[text]

    def filled(self, value: Any, fill: Callable[[str], str]) -> Any:
        """Return JSON data with its placeholders filled in. Data that has none is not copied."""
        if id(value) not in self._has_placeholders:
            self._has_placeholders[id(value)] = (value, "{{" in repr(value))
        _, has_placeholders = self._has_placeholders[id(value)]
        return map_texts(value, fill, keys=True) if has_placeholders else value
