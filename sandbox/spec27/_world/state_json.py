"""Write a state as JSON, reusing the text of the parts that have not changed since the last time.

A state may be megabytes, of which a conversation changes a few bytes. `marshal` tells whether a
part is the same in a quarter of the time that `json` takes to write it.
"""

from __future__ import annotations

import json
import marshal
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_ENTRIES_IN_A_PART = 256
_LEVELS_SEARCHED = 3
_WITHOUT_REFERENCES = 2  # Later versions of the format depend on who else holds a value.
# Checking for cycles would take a fifth of the time. A cycle ends as a RecursionError instead.
_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")
).encode


class StateWriter:
    def __init__(self) -> None:
        self._parts: dict[bytes, bytes] = {}
        """The JSON of each part of the last state, by its marshalled form."""

    def __call__(self, state: dict[Any, Any]) -> bytes:
        """Return the JSON of a state. Raises as `json` does if it is not JSON data."""
        earlier, self._parts = self._parts, {}
        return b"".join(self._pieces(state, earlier, _LEVELS_SEARCHED))

    def _pieces(self, value: Any, earlier: dict[bytes, bytes], levels: int) -> Iterator[bytes]:
        if not _is_large(value, levels):
            yield _json(value)
            return
        # These are copies, since a thread may change the value meanwhile.
        mapping = dict(value) if isinstance(value, dict) else {}
        keys, items = list(mapping), list(mapping.values() or value)
        yield b"{" if keys else b"["
        step = _ENTRIES_IN_A_PART if len(items) > _ENTRIES_IN_A_PART else 1
        for at in range(0, len(items), step):
            yield b"," if at else b""
            if step > 1:
                yield self._part(keys[at : at + step], items[at : at + step], earlier)
            else:
                yield _json({keys[at]: 0})[1:-2] if keys else b""
                yield from self._pieces(items[at], earlier, levels - 1)
        yield b"}" if keys else b"]"

    def _part(self, keys: list[Any], items: list[Any], earlier: dict[bytes, bytes]) -> bytes:
        """Return the JSON of some entries, without brackets. Those of a list have no `keys`."""
        form = b""
        with suppress(ValueError):  # It holds an instance of a subclass, such as a defaultdict.
            form = marshal.dumps((keys, items), _WITHOUT_REFERENCES)
        if not form or (text := earlier.get(form)) is None:
            text = _json(dict(zip(keys, items, strict=True)) if keys else items)[1:-1]
        self._parts[form] = text
        return text


def _is_large(value: Any, levels: int) -> bool:
    """Whether a value has a collection of several parts, at most so many levels down."""
    if not (levels and isinstance(value, (dict, list))):
        return False
    if len(value) > _ENTRIES_IN_A_PART:
        return True
    inner = list(value.values() if isinstance(value, dict) else value)
    return any(_is_large(each, levels - 1) for each in inner)


def _json(value: Any) -> bytes:
    return _encode(value).encode(errors="replace")
