"""Find the answer in what a model wrote."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_OPENS = re.compile(r"<(think|thinking|reasoning)>", re.I)
_CLOSES = re.compile(r"</(think|thinking|reasoning)>", re.I)
_OBJECT = re.compile(r'\{\s*"')
_MAX_TRIES = 100

_decoder = json.JSONDecoder(strict=False)  # Models put raw newlines in strings.


def without_thinking(text: str) -> str:
    """A server may have put the opening tag in the prompt, or cut off the closing one."""
    with suppress(ValueError, RecursionError):
        _decoder.decode(text)
        return text.strip()  # A tag in here is part of a quotation.
    while closed := _CLOSES.search(text):
        opened = _OPENS.search(text, 0, closed.start())
        text = (text[: opened.start()] if opened else "") + text[closed.end() :]
    return _OPENS.split(text, 1)[0].strip()


def json_objects(text: str) -> Iterator[tuple[dict[str, Any], str]]:
    """Each outermost object, with its source, whatever fences or prose surround it."""
    at = 0
    for _ in range(_MAX_TRIES):
        if not (start := _OBJECT.search(text, at)):
            return
        try:
            value, at = _decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            at = start.end()
        else:
            yield value, text[start.start() : at]


def closed_object(**properties: Any) -> dict[str, Any]:
    """A JSON Schema in the strict form that servers ask for."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
