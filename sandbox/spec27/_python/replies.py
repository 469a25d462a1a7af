"""What `process` returned, as the text of a turn."""

from __future__ import annotations

from spec27._python.failures import ContractError

_ALLOWED = "a string, a list of strings, a generator of strings, JSON data or None"


def reply_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "\n".join(value)
    kind = type(value).__name__
    if not isinstance(value, (dict, list, int, float)):
        raise ContractError(f"process returned a value of type {kind}. Return {_ALLOWED}.")
    import json

    try:
        return json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise ContractError(
            f"process returned a {kind} that has no JSON form ({error}). Return {_ALLOWED}."
        ) from None


def piece_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""  # Streaming clients yield None for a chunk that holds no text.
    raise ContractError(f"process yielded a value of type {type(value).__name__}. Yield strings.")
