"""Find the answer in what a model wrote."""

import json
import re
from collections.abc import Iterator
from typing import Any

_OPENS = re.compile(r"<(think|thinking|reasoning)>", re.I)
_CLOSES = re.compile(r"</(think|thinking|reasoning)>", re.I)
_OBJECT = re.compile(r'\{\s*"')
_MAX_TRIES = 100

_decoder = json.JSONDecoder(strict=False)  # Models put raw newlines in strings.


def without_thinking(text: str) -> str:
    """A server may have put the opening tag in the prompt, or cut off the closing one."""
    # A tag inside a JSON object is part of a quotation.
    outside = text
    for _, source in json_objects(text):
        outside = outside.replace(source, " " * len(source), 1)
    while closed := _CLOSES.search(outside):
        opened = _OPENS.search(outside, 0, closed.start())
        start = opened.start() if opened else 0
        text, outside = (part[:start] + part[closed.end() :] for part in (text, outside))
    unclosed = _OPENS.search(outside)
    return text[: unclosed.start() if unclosed else None].strip()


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
