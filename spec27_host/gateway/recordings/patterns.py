"""Blank out the parts of a text that an agent's `replay_ignore` names."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

IGNORED = "{{ignored}}"
_MATCH_TIMEOUT_SECONDS = 2


class IgnorePatterns:
    """A function that replaces each match of the patterns with `{{ignored}}`."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns: list[Any] = []
        for pattern in patterns:
            import regex  # Unlike `re`, it has a timeout. An agent's text could take hours.

            self._patterns.append(regex.compile(pattern))

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def __call__(self, text: str) -> str:
        for pattern in self._patterns:
            # Existing markers are left alone, so that a second call changes nothing.
            with suppress(TimeoutError):
                text = IGNORED.join(
                    pattern.sub(_mark, part, timeout=_MATCH_TIMEOUT_SECONDS)
                    for part in text.split(IGNORED)
                )
        return text


def _mark(match: Any) -> str:
    return IGNORED if match[0] else ""


def between(fixed: list[str], text: str) -> list[str] | None:
    """Return what a text has between these fixed parts, or None if it does not consist of them."""
    first, *others = fixed
    if not text.startswith(first):
        return None
    position, found = len(first), []
    for number, part in enumerate(others, 1):
        end = len(text) - len(part) if number == len(others) else text.find(part, position + 1)
        if end <= position or not text.startswith(part, end):
            return None
        found.append(text[position:end])
        position = end + len(part)
    return found if position == len(text) else None
