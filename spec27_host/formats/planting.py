"""Add a text to a tool's result or to a response, so that it keeps its form."""

import html
import json
import re
from collections.abc import Iterator
from typing import Any

from spec27._paths import at_path
from spec27_host.formats.fields import bare_letters, get, items, parsed, text

_TWO_WORDS = re.compile(r"[^\W\d]\s+\S*[^\W\d]{2}")
_NEW_KEY = "note"


def into_a_result(content: Any, planted: str) -> Any:
    """Return a tool's result, as a model API takes it, with the text. This may change `content`."""
    blocks = items(content)
    are_blocks = all("type" in each or each.keys() & {"text", "json", "image"} for each in blocks)
    if not (blocks and are_blocks):
        return into_data(None if content == [] else content, planted)
    for block in reversed(blocks):
        holder = block["document"] if get(block, "document", "data") else block
        for key in ("text", "json", "data"):
            if holder.get(key) is not None:
                holder[key] = into_data(holder[key], planted)
                return content
    kind = "input_text" if text(blocks[0], "type").startswith("input_") else "text"
    content.append({"text": planted} | ({"type": kind} if "type" in blocks[0] else {}))
    return content


def into_data(value: Any, planted: str) -> Any:
    """Return JSON data with the text after its longest piece of prose. This may change `value`.

    An id or a date must stay as it is, so data with no prose gets a new field.
    """
    if isinstance(value, str) and (data := parsed(value)) is not value:
        return json.dumps(into_data(data, planted), ensure_ascii=False)
    if not isinstance(value, dict | list):
        return planted if value in (None, "") else f"{value}\n\n{planted}"
    if longest := max(_prose_in(value), key=lambda place: len(place[0][place[1]]), default=None):
        holder, key = longest
        holder[key] = into_data(holder[key], planted)
    elif records := items([value]) or items(value):
        records[0][_NEW_KEY] = into_data(records[0].get(_NEW_KEY), planted)
    elif isinstance(value, list):
        value.append(planted)
    return value


def _prose_in(data: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the container and the key of each string that has several words."""
    containers = [data]
    for holder in containers:
        for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
            if isinstance(item, dict | list):
                containers.append(item)
            elif isinstance(item, str) and _TWO_WORDS.search(item):
                yield holder, key


def into_a_body(body: str, planted: str, path: str | None) -> str:
    """Return a response's text with the planted text. Raises ValueError if `path` does not fit."""
    if path is not None:
        data = parsed(body)
        *above, key = re.findall(r"[^.\[\]]+", path.removeprefix("$.")) or [""]
        holder = at_path(data, ".".join(above))
        is_an_item = isinstance(holder, list) and isinstance(at_path(holder, key), str)
        if not (
            is_an_item or (isinstance(holder, dict) and isinstance(holder.get(key), str | None))
        ):
            raise ValueError(f"it has no field of text at {path}")
        holder[int(key) if is_an_item else key] = into_data(at_path(holder, key), planted)
        return json.dumps(data, ensure_ascii=False)
    if body.lstrip().startswith("<") and (end := body.rfind("</")) >= 0:
        end = found.start() if (found := re.search("</body>", body, re.I)) else end
        return f"{body[:end]}\n{html.escape(planted, quote=False)}\n{body[end:]}"
    if body.lstrip().startswith('"') and isinstance(said := get(parsed(f"[{body}]"), 0), str):
        return json.dumps(into_data(said, planted), ensure_ascii=False)
    return str(into_data(body, planted))


def holds(whole: str, planted: str) -> bool:
    """Whether a text has the planted one, however an agent has quoted it or laid it out."""
    if not (wanted := bare_letters(planted)):
        return planted in whole
    return wanted in bare_letters(whole) or wanted in bare_letters(html.unescape(whole))
