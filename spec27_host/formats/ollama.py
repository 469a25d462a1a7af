"""Ollama's own API, which is known by its form, since its paths are common ones."""

from typing import Any

from spec27_host.formats.codec import Codec, as_answer
from spec27_host.formats.fields import count, get, items, text
from spec27_host.formats.usage import Tokens


def _assemble(events: list[Any]) -> Any:
    if not (last := [event for event in items(events) if event.get("done") is True]):
        return None
    message: dict[str, Any] = {"content": ""}
    for event in items(events):
        for piece in items([event.get("message") or {"content": event.get("response")}]):
            for name, value in piece.items():
                if name in ("content", "thinking"):
                    message[name] = text(message, name) + text(piece, name)
                elif value:
                    message[name] = (
                        items(message, name) + value if isinstance(value, list) else value
                    )
    return _without_context(last[-1]) | {"message": message}


def _without_context(response: Any) -> Any:
    """Leave out the numbers of all the prompt's tokens, which `/api/generate` returns."""
    return {name: value for name, value in response.items() if name != "context"}


def _answers(response: Any) -> list[dict[str, Any]] | None:
    if get(response, "done") is not True:
        return None
    return [as_answer(response.get("message") or {"content": response.get("response") or None})]


def _tokens(response: Any) -> Tokens | None:
    if response.get("done_reason") in ("load", "unload"):
        return Tokens(0, 0)
    counted = Tokens(count(response, "prompt_eval_count"), count(response, "eval_count"))
    return counted if any(counted) else None


CODEC = Codec(
    paths={},
    is_request=lambda request: bool(text(request, "model")),
    prompt_keys=("system", "prompt", "messages"),
    assemble=_assemble,
    answers=_answers,
    tokens=_tokens,
    charges=lambda response: [],
    usage_fields=(),
    shorten=_without_context,
    may_be_free=lambda response: True,
)
