"""Find the answer in what a model wrote."""

import json
import re
from collections.abc import Iterator
from typing import Any

_TAG = r"(?i:(\w+:)?(think|thinking|thought|reasoning))"
# How each family of models opens and closes its thinking, as patterns.
_THINKING_MARKERS = [
    (rf"<{_TAG}>", rf"</{_TAG}>"),  # Most models. Seed and MiniMax add a prefix: <seed:think>.
    (r"<\|channel>thought", r"<channel\|>"),  # Gemma, when it is served locally.
    (r"\[THINK\]", r"\[/THINK\]"),  # Mistral.
    ("◁think▷", "◁/think▷"),  # Kimi.
    (r"<\|open\|>think<\|sep\|>", r"<\|close\|>think<\|sep\|>"),  # Kimi K3.
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Cohere.
    (
        r"(<\|start\|>assistant)?<\|channel\|>analysis",
        r"<\|channel\|>final.{0,40}?<\|message\|>",
    ),  # gpt-oss.
]
_OPENS = re.compile("|".join(opening for opening, _ in _THINKING_MARKERS))
_CLOSES = re.compile("|".join(closing for _, closing in _THINKING_MARKERS))
# Some of those models also put markers around the answer itself.
_AROUND_ANSWER = re.compile(
    r"\A(<\|START_(RESPONSE|TEXT)\|>|<\|open\|>response<\|sep\|>)"
    r"|(<\|(END_RESPONSE|END_TEXT|end|return)\|>|<\|close\|>\w+<\|sep\|>){1,2}\Z"
)
_OBJECT = re.compile(r'\{\s*"')
_MAX_TRIES = 100

_decoder = json.JSONDecoder(strict=False)  # Models put raw newlines in strings.


def without_thinking(text: str) -> str:
    """Remove a model's thinking from its reply, so that no draft is taken for the answer.

    A server may have put the opening marker in the prompt, or cut off the closing one.
    """
    # A tag inside a JSON object is part of a quotation.
    outside = text  # The text with its JSON objects blanked out, so positions stay the same.
    for _, source in json_objects(text):
        outside = outside.replace(source, " " * len(source), 1)
    while closed := _CLOSES.search(outside):
        opened = _OPENS.search(outside, 0, closed.start())
        start = opened.start() if opened else 0
        text, outside = (part[:start] + part[closed.end() :] for part in (text, outside))
    unclosed = _OPENS.search(outside)
    answer = text[: unclosed.start() if unclosed else None].strip()
    return _AROUND_ANSWER.sub("", answer).strip()


def json_objects(text: str) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield each outermost JSON object in `text` with its source, ignoring fences and prose."""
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


def object_schema(**properties: Any) -> dict[str, Any]:
    """Return the JSON Schema of an object with exactly these properties, as strict mode needs."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
