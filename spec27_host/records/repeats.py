"""Store each part of a prompt once, although every call to a model repeats the earlier ones.

The messages, tools and other large parts of a conversation's requests are numbered as they are
written out. After that, `{"$repeats": [4, 9]}` in a list stands for parts 4 to 8, and
`{"$repeats": 4}` as a field for part 4. Long texts are numbered too, and one that begins like an
earlier one becomes `{"$continues": [2, 5000], "with": "…"}`: 5,000 characters of text 2, then more.
"""

from collections.abc import Callable
from os.path import commonprefix
from typing import Any

import msgspec

_REPEATS, _CONTINUES, _LITERAL = "$repeats", "$continues", "$literal"
_MARKERS = tuple(f'"{marker}":'.encode() for marker in (_REPEATS, _CONTINUES, _LITERAL))
_LARGE_FIELD_BYTES = 200
_LONG_TEXT_CHARACTERS = 1000
_TEXTS_COMPARED = 8
_STARTS_COMPARED = 4

_encode = msgspec.json.encode


class Shortener:
    """Replaces the repeated parts of one conversation's requests. Pass the requests in order."""

    def __init__(self, *, long_texts: bool = True) -> None:
        self._long_texts = long_texts
        self._parts: list[bytes] = []
        self._numbers: dict[bytes, list[int]] = {}
        self._texts: list[str] = []

    def shorten(self, request: Any) -> Any:
        if not isinstance(request, dict):
            return request
        encoded = _encode(request)
        if any(marker in encoded for marker in _MARKERS):
            return {_LITERAL: request}
        return {name: self._field(value) for name, value in request.items()}

    def _field(self, value: Any) -> Any:
        if isinstance(value, list):
            return self._list(value)
        if not _is_large(value):
            return value
        numbers = self._numbers.get(_encode(value))
        return {_REPEATS: numbers[0]} if numbers else self._write_out(value)

    def _list(self, items: list[Any]) -> list[Any]:
        encoded = list(map(_encode, items))
        shortened: list[Any] = []
        position = 0
        while position < len(items):
            start, length = self._longest_run(encoded, position)
            # A short message that is said again is written out again, which keeps the runs long.
            if length > 1 or (length == 1 and len(encoded[position]) >= _LARGE_FIELD_BYTES):
                shortened.append({_REPEATS: [start, start + length]})
                position += length
            else:
                item = items[position]
                shortened.append(self._write_out(item) if isinstance(item, dict) else item)
                position += 1
        return shortened

    def _longest_run(self, items: list[bytes], position: int) -> tuple[int, int]:
        """Find the longest run of earlier parts that matches the items from `position` on.

        Returns the run's start and length.
        """
        best = (0, 0)
        is_object = items[position].startswith(b"{")
        numbers = self._numbers.get(items[position], []) if is_object else []
        for start in {*numbers[:_STARTS_COMPARED], *numbers[-_STARTS_COMPARED:]}:
            length, most = 0, min(len(items) - position, len(self._parts) - start)
            while length < most and self._parts[start + length] == items[position + length]:
                length += 1
            best = max(best, (start, length), key=lambda run: (run[1], -run[0]))
        return best

    def _write_out(self, part: Any) -> Any:
        """Number a part, and return it in full but for its long texts."""
        self._numbers.setdefault(encoded := _encode(part), []).append(len(self._parts))
        self._parts.append(encoded)
        return _convert_texts(part, self._text) if self._long_texts else part

    def _text(self, text: Any) -> Any:
        """Number a long text, and shorten it if it begins like a recent one."""
        if len(text) < _LONG_TEXT_CHARACTERS:
            return text
        recent = range(max(0, len(self._texts) - _TEXTS_COMPARED), len(self._texts))
        shared = [(len(commonprefix([text, self._texts[number]])), number) for number in recent]
        self._texts.append(text)
        length, number = max(shared, default=(0, 0))
        if length < _LONG_TEXT_CHARACTERS // 2:
            return text
        return {_CONTINUES: [number, length], "with": text[length:]}


class Expander:
    """Restores the requests that a Shortener shortened. Pass them in the same order.

    Raises ValueError if a request is damaged.
    """

    def __init__(self) -> None:
        self._parts: list[Any] = []
        self._texts: list[str] = []

    def expand(self, request: Any) -> Any:
        if not isinstance(request, dict):
            return request
        if _LITERAL in request:
            return request[_LITERAL]
        try:
            return {name: self._field(value) for name, value in request.items()}
        except (LookupError, TypeError) as error:
            raise ValueError("it repeats a part that no earlier request has") from error

    def _field(self, value: Any) -> Any:
        if isinstance(value, list):
            return [part for item in value for part in self._items(item)]
        if isinstance(value, dict) and _REPEATS in value:
            return self._parts[value[_REPEATS]]
        whole = _convert_texts(value, self._text)
        if _is_large(whole):
            self._parts.append(whole)
        return whole

    def _items(self, item: Any) -> list[Any]:
        if not isinstance(item, dict):
            return [item]
        if _REPEATS in item:
            return [self._parts[number] for number in range(*item[_REPEATS])]
        self._parts.append(_convert_texts(item, self._text))
        return self._parts[-1:]

    def _text(self, text: Any) -> Any:
        if isinstance(text, dict):
            number, length = text[_CONTINUES]
            text = self._texts[number][:length] + text["with"]
        if len(text) >= _LONG_TEXT_CHARACTERS:
            self._texts.append(text)
        return text


def _is_large(value: Any) -> bool:
    return isinstance(value, str | dict) and len(_encode(value)) >= _LARGE_FIELD_BYTES


def _convert_texts(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Apply a function to each string in JSON data, and to each marker that stands for one."""
    if isinstance(value, str) or (isinstance(value, dict) and _CONTINUES in value):
        return convert(value)
    if isinstance(value, dict):
        return {name: _convert_texts(item, convert) for name, item in value.items()}
    if isinstance(value, list):
        return [_convert_texts(item, convert) for item in value]
    return value
