"""Write JSON that reads well in a diff: short lines, and no long text twice.

A long string becomes `{"$text": [...]}`, a list of its sentences. A list of tools becomes
`{"$list": [...]}`. In either, `{"$shared": NAME}` stands for items that the folder's other
recordings have too. In a text, `{"$continues": [N, K]}` stands for the first K items of the file's
text number N. A key of the data that looks like one of these gets a second `$`.
"""

import json
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping
from os.path import commonprefix
from typing import Any

from spec27_host.formats.codec import INSTRUCTIONS
from spec27_host.formats.offers import TOOL_KEYS

_TEXT, _LIST, _SHARED, _CONTINUES = "$text", "$list", "$shared", "$continues"
_A_MARKER = re.compile(r"\$+(text|list|shared|continues)")
_COLUMNS = 100
_LONG_CHARACTERS = 160
_MIN_REPEATED_CHARACTERS = 20
_TEXTS_COMPARED = 8
# A piece ends where the text itself has a break, so that an edit moves no other piece.
_SENTENCE = re.compile(r".*?(?:\n+|(?<=[^\W\d]{2}[.!?]) +(?!\n)|[\u3002\uff01\uff1f]|\Z)")

Share = Callable[[list[Any], str], list[Any]]
"""Is given a text's sentences or a list's tools, and what they are. Returns the items to write."""


def sentences(text: str) -> list[str]:
    """Cut a text into pieces that fit on a line. Joined, they are the text."""
    pieces = []
    for sentence in filter(None, _SENTENCE.findall(text)):
        while len(sentence) > _LONG_CHARACTERS:
            end = (
                max(sentence.rfind(mark, _COLUMNS // 2, _COLUMNS) for mark in " ,") + 1 or _COLUMNS
            )
            pieces.append(sentence[:end])
            sentence = sentence[end:]
        pieces.append(sentence)
    return pieces


def shared(name: str) -> dict[str, str]:
    return {_SHARED: name}


class Folder:
    """Folds the long texts of one file. With `share`, some of their parts may go to another."""

    def __init__(self, share: Share | None = None, *, continues: bool = True) -> None:
        self._share = share
        self._continues = continues
        self._texts: list[list[Any]] = []
        self._numbers: dict[str, int] = {}

    def fold(self, value: Any, key: str = "", is_a_prompt: bool = False) -> Any:
        if isinstance(value, str):
            return self._text(value, key, is_a_prompt and key not in ("role", "type"))
        if isinstance(value, list):
            if self._share and key in TOOL_KEYS and value and all(map(_is_a_tool, value)):
                return {_LIST: self._share(value, "tools")}
            return [self.fold(item, key, is_a_prompt) for item in value]
        if not isinstance(value, dict):
            return value
        is_a_prompt |= bool(INSTRUCTIONS.fullmatch(str(value.get("role"))))
        return {
            "$" * bool(_A_MARKER.fullmatch(name)) + name: self.fold(
                item, name, is_a_prompt or bool(INSTRUCTIONS.fullmatch(name))
            )
            for name, item in value.items()
        }

    def _text(self, text: str, key: str, is_a_prompt: bool) -> Any:
        is_long = len(text) > _LONG_CHARACTERS
        if not (is_long or (is_a_prompt and len(text) >= _MIN_REPEATED_CHARACTERS)):
            return text
        items: list[Any] = sentences(text)
        # What a judge is shown is a conversation in JSON, whose common lines mean nothing alone.
        if self._share and key not in ("data", "base64"):
            items = self._share(items, "prompt" if is_a_prompt else "text")
        number = self._numbers.get(text)
        recent = range(len(self._texts))[-_TEXTS_COMPARED:] if number is None else [number]
        self._numbers.setdefault(text, len(self._texts))
        starts = ((_common_start(items, self._texts[n]), -n) for n in recent if self._continues)
        length, negated = max(starts, default=(0, 0))
        self._texts.append(items)
        repeated = sum(len(item) for item in items[:length] if isinstance(item, str))
        if repeated >= (_MIN_REPEATED_CHARACTERS if length == len(items) else _LONG_CHARACTERS):
            items = [{_CONTINUES: [-negated, length]}, *items[length:]]
        return {_TEXT: items}


def _common_start(first: list[Any], second: list[Any]) -> int:
    return len(commonprefix([list(map(str, first)), list(map(str, second))]))


def _is_a_tool(item: Any) -> bool:
    return isinstance(item, dict) and "$repeats" not in item


class _Items(list[Any]):
    """The items that one `$shared` or `$continues` stands for."""


def unfolded(text: str, blocks: Mapping[str, list[Any]]) -> Any:
    """Parse folded JSON. `blocks` has the shared items. Raises ValueError if it is damaged."""
    texts: list[list[str]] = []

    def restore(value: dict[str, Any]) -> Any:
        if _TEXT in value:
            texts.append([part for item in value[_TEXT] for part in parts_of(item)])
            return "".join(texts[-1])
        if _LIST in value:
            return [tool for block in value[_LIST] for tool in block]
        if _SHARED in value:
            return blocks[value[_SHARED]]
        if _CONTINUES in value:
            number, length = value[_CONTINUES]
            return _Items(texts[number][:length])
        if not any(name.startswith("$$") for name in value):
            return value
        return {k[1:] if _A_MARKER.fullmatch(k) else k: item for k, item in value.items()}

    def parts_of(item: Any) -> list[str]:
        return item if isinstance(item, _Items) else ["".join(item)]

    try:
        return json.loads(text, object_hook=restore)
    except (LookupError, TypeError) as error:
        raise ValueError(f"it refers to a text that is missing: {error}") from None


def formatted(value: Any) -> str:
    """Return JSON in which whatever fits on a line is on one."""
    return "\n".join(_lines(value, 0, "", "")) + "\n"


_one_line = json.JSONEncoder(ensure_ascii=False).encode


def _lines(value: Any, depth: int, key: str, comma: str) -> Iterator[str]:
    indent = " " * min(depth, _COLUMNS // 2)
    is_a_map = isinstance(value, dict)
    items = list(value.values()) if is_a_map else value if isinstance(value, list) else []
    if not items or (_is_small(items) and len(key + _one_line(value)) + depth <= _COLUMNS):
        yield f"{indent}{key}{_one_line(value)}{comma}"
        return
    yield f"{indent}{key}{'{' if is_a_map else '['}"
    if not is_a_map and all(isinstance(item, int | float) for item in items):
        yield from (f"{indent} {row}" for row in textwrap.wrap(_one_line(items)[1:-1], _COLUMNS))
    else:
        keys = [f"{_one_line(name)}: " for name in value] if is_a_map else [""] * len(items)
        for number, (name, item) in enumerate(zip(keys, items, strict=True), 1):
            yield from _lines(item, depth + 1, name, "," * (number < len(items)))
    yield f"{indent}{'}' if is_a_map else ']'}{comma}"


def _is_small(items: list[Any]) -> bool:
    """Whether some items may fit on a line. This saves encoding a large value at every depth."""
    left, level = _COLUMNS // 3, items
    while level and (left := left - len(level)) >= 0:
        containers = (each for each in level if isinstance(each, dict | list))
        level = [x for each in containers for x in (each.values() if type(each) is dict else each)]
    return left >= 0
