"""The state that a conversation's fixture and services ended in, and how it differs from the start.

A state may be megabytes, of which a conversation changes a few bytes. So it is kept as the first
state and a list of changes, both compressed, and is parsed only when it is asked for.
"""

import itertools
import json
import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from operator import ne
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Raw

from spec27_host.records.clipping import MAX_DEPTH, is_too_deep

BEFORE_THE_LAST_TURN = "This was read before the last turn, which may have changed the state."
"""The doubt about a chat's state, if its last turn was cut off."""
MAX_STATE_BYTES = 16 * 2**20  # The guests have the same limit.

_PLAIN_KEY = re.compile(r"[\w@:+/-]+")
_decode = msgspec.json.decode
_entries_of = msgspec.json.Decoder(dict[str, Raw]).decode
_items_of = msgspec.json.Decoder(list[Raw]).decode

_recently_packed: deque[tuple[bytes, bytes]] = deque(maxlen=2)

T = TypeVar("T")
Path = Sequence[str | int]


class StateChange(msgspec.Struct, frozen=True):
    """One value of the state that differs from what it was before the first turn."""

    kind: Literal["added", "removed", "changed"]
    path: list[str | int]
    """The keys and list positions that lead to the value.

    A removed item has the position that it had before.
    """
    before: Any = None
    """The earlier value. None if the value was added."""
    after: Any = None
    """The later value. None if the value was removed."""


class WorldRecord(msgspec.Struct, frozen=True, dict=True):
    """A conversation's state in compact form. The `packed` fields are Zstandard-packed JSON."""

    packed_initial: bytes
    packed_changes: bytes
    size: int
    """The size of the final state, in bytes of JSON."""
    is_partial: bool = False
    """Whether the fixture's part is missing, because the agent's process had gone."""
    doubts: tuple[str, ...] = ()
    """Why the state may lack the effect of something that the agent did."""

    @classmethod
    def between(
        cls, initial: bytes, final: bytes, *, is_partial: bool = False, doubts: tuple[str, ...] = ()
    ) -> "WorldRecord":
        """Make the record of an initial and a final state, both given as JSON.

        Raises ValueError if a state is not a JSON object, or is nested too deeply.
        """
        from zstandard import compress

        packed_initial = _packed(initial)
        _parse_shared(packed_initial)  # Raises if the state is not valid.
        changes = list(_changes(Raw(initial.strip()), Raw(final.strip()), []))
        for change in changes:
            _check_depth(change.after, len(change.path))
        packed_changes = compress(msgspec.json.encode(changes))
        return cls(packed_initial, packed_changes, len(final), is_partial, doubts)

    @cached_property
    def changes(self) -> list[StateChange]:
        return _unpack(self.packed_changes, list[StateChange])

    @cached_property
    def state(self) -> dict[str, Any]:
        """The final state, as a separate copy that the caller may change."""
        changes = _unpack(self.packed_changes, list[StateChange])
        return _apply(changes, _unpack(self.packed_initial, dict[str, Any]))

    @property
    def initial_json(self) -> bytes:
        from zstandard import decompress

        return decompress(self.packed_initial)

    def shared_state(self) -> dict[str, Any]:
        """Return the final state, for reading only.

        Its unchanged parts are shared with conversations that began in the same state.
        """
        return _apply(self.changes, _parse_shared(self.packed_initial))


def _unpack(packed: bytes, kind: type[T]) -> T:
    from zstandard import decompress

    return _decode(decompress(packed), type=kind)


def _packed(initial: bytes) -> bytes:
    """Compress an initial state. Many conversations begin alike, and so share one copy."""
    from zstandard import compress

    # Hashing megabytes for a cache takes far longer than comparing them.
    if (
        known := next((pair for pair in _recently_packed.copy() if pair[0] == initial), None)
    ) is None:
        _recently_packed.append(known := (initial, compress(initial)))
    return known[1]


@lru_cache(maxsize=1)
def _parse_shared(packed: bytes) -> dict[str, Any]:
    state = _unpack(packed, dict[str, Any])
    _check_depth(state, 0)
    return state


def _check_depth(value: Any, depth: int) -> None:
    if is_too_deep(value, depth):
        raise ValueError(f"it is nested over {MAX_DEPTH} deep")


def path_text(path: Path) -> str:
    """Format a path for people, as in `orders.A-17.items[0]`."""
    return "".join(
        f".{step}"
        if isinstance(step, str) and _PLAIN_KEY.fullmatch(step)
        else f"[{json.dumps(step, ensure_ascii=False)}]"
        for step in path
    ).removeprefix(".")


def _changes(before: Raw, after: Raw, path: list[str | int]) -> Iterator[StateChange]:
    """Yield the changes between two JSON values, parsing only the parts whose text differs."""
    if before == after:
        return
    kinds = bytes(memoryview(before)[:1]) + bytes(memoryview(after)[:1])
    if kinds == b"{{":
        old, new = _entries_of(before), _entries_of(after)
        # A large mapping has few changes, so the search for them is kept out of Python's loop.
        for key in itertools.compress(new, map(ne, new.values(), map(old.get, new))):
            if key in old:
                yield from _changes(old[key], new[key], [*path, key])
            else:
                yield StateChange("added", [*path, key], after=_decode(new[key]))
        for key in itertools.filterfalse(new.__contains__, old):
            yield StateChange("removed", [*path, key], before=_decode(old[key]))
    elif kinds == b"[[":
        yield from _changes_in_a_list(_items_of(before), _items_of(after), path)
    else:
        was, now = _decode(before), _decode(after)
        if was != now or isinstance(was, bool) != isinstance(now, bool):  # 1.0 is 1; true is not.
            yield StateChange("changed", path, was, now)


def _changes_in_a_list(
    old: list[Raw], new: list[Raw], path: list[str | int]
) -> Iterator[StateChange]:
    """Yield the changes between two lists.

    Equal items at the start and at the end are skipped, so one insertion is one change.
    """
    shorter, start, end = min(len(old), len(new)), 0, 0
    while start < shorter and old[start] == new[start]:
        start += 1
    while start + end < shorter and old[-1 - end] == new[-1 - end]:
        end += 1
    for index in range(start, shorter - end):
        yield from _changes(old[index], new[index], [*path, index])
    for index in range(shorter - end, len(new) - end):
        yield StateChange("added", [*path, index], after=_decode(new[index]))
    # The last first, so that each position still holds when the changes are applied in order.
    for index in reversed(range(shorter - end, len(old) - end)):
        yield StateChange("removed", [*path, index], before=_decode(old[index]))


def _apply(changes: list[StateChange], initial: dict[str, Any]) -> dict[str, Any]:
    """Return `initial` with the changes applied.

    `initial` itself is not changed: each mapping or list on a changed path is copied first.
    """
    state = initial.copy()
    copies: dict[int, Any] = {}
    for change in changes:
        *steps, last = change.path
        place: Any = state
        for step in steps:
            if id(place[step]) not in copies:
                place[step] = place[step].copy()
                copies[id(place[step])] = place[step]
            place = place[step]
        if change.kind == "removed":
            del place[last]
        elif change.kind == "added" and isinstance(last, int):
            place.insert(last, change.after)
        else:
            place[last] = change.after
    return state
