"""Read JSON that comes from agents and servers, and so may have any shape. Nothing here raises."""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec

_MAX_COUNT = 2**40


def decode_json(data: bytes | str) -> Any:
    """Decode JSON, or return None if it is invalid.

    Like the servers, this accepts a lone surrogate (half an emoji), NaN and a byte order mark.
    """
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return _decode_leniently(data)


def _decode_leniently(data: bytes | str) -> Any:
    with suppress(msgspec.DecodeError, RecursionError, ValueError):
        lenient = json.loads(data, parse_constant=lambda _: None, strict=False)
        return msgspec.json.decode(json.dumps(lenient, ensure_ascii=False).encode(errors="replace"))
    return None


def get(data: Any, *path: str | int) -> Any:
    """Return the value at a path of keys and indexes, or None if there is none."""
    for step in path:
        if type(data) is dict:  # Most keys that are asked for are absent, and raising is slow.
            data = data.get(step)
            continue
        if data is None:
            return None
        try:
            data = None if isinstance(data, str) else data[step]
        except (LookupError, TypeError):
            return None
    return data


def items(data: Any, *path: str | int) -> list[dict[str, Any]]:
    """Return the objects in the list at this path, and skip anything else in it."""
    found = get(data, *path)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def text(data: Any, *path: str | int) -> str:
    """Return the string at this path, or "" if there is none."""
    found = data.get(path[0]) if len(path) == 1 and type(data) is dict else get(data, *path)
    return found if isinstance(found, str) else ""


def count(data: Any, *path: str | int) -> int:
    """Return the whole number at this path, or 0 if it is missing or out of range."""
    found = get(data, *path)
    return int(found) if isinstance(found, int | float) and 0 <= found < _MAX_COUNT else 0


def parsed(value: Any) -> Any:
    """Decode a string that holds a JSON object or list. Return any other value unchanged."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        data = decode_json(value)
        return value if data is None else data
    return value


def result_in(content: Any) -> Any:
    """Return the value of a tool's result, joining it first if it is a list of text blocks."""
    if not (blocks := items(content)):
        return parsed(content)
    if [list(block) for block in blocks] == [["json"]] and len(content) == 1:
        return content[0]["json"]
    are_texts = all(text(b, "type").endswith("text") or [*b] == ["text"] for b in blocks)
    if len(blocks) == len(content) and are_texts:
        content = "\n".join(text(block, "text") for block in blocks)
    return parsed(content)


def is_no_answer(body: bytes) -> bool:
    """Whether a response's whole body is empty, a web page or an error, whatever its status."""
    return body.lstrip()[:1] in (b"", b"<") or (
        b'"error"' in body and bool(get(decode_json(body), "error"))
    )


def bare_letters(text: str) -> str:
    """Return only the letters and digits of a text, in lower case and with escapes decoded."""
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), text)
    return re.sub(r"\\[nrt]|[\W_]", "", text).casefold()
