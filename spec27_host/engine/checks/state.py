"""Conditions on the state that a conversation's fixture and services ended in."""

import operator
from collections.abc import Iterator
from functools import partial
from typing import Any

from spec27_host.engine.checks import matching
from spec27_host.engine.checks.check import Evidence, Undecided
from spec27_host.engine.checks.conditions import Condition, Finding, Subject
from spec27_host.engine.checks.operators import is_a_test
from spec27_host.engine.checks.shapes import holds_records, is_an_id, kind_of
from spec27_host.formats.fields import get
from spec27_host.records.state import Path, StateChange, WorldRecord, path_text
from spec27_host.wildcards import matches

_MAX_CHANGES_SHOWN = 5


async def _state(wanted: dict[str, Any], subject: Subject) -> Finding:
    """Test whether the final state matches the pattern `wanted`."""
    evidence, world = subject.evidence, subject.evidence.state
    state = world.shared_state()
    # If the fixture's part is missing, the services' part may still differ.
    readable = {key: item for key, item in wanted.items() if key in state or not world.is_partial}
    matcher = subject.matcher(
        may_lack=partial(_may_lack, world),
        is_untouched=lambda path: not _has_changed(world, path[1:]),
    )
    compared = await matcher.compare(readable, state, "state")
    if compared.doubt:
        raise Undecided(compared.doubt)
    if compared:
        is_certain = world.is_partial and not (subject.is_forbidden or world.doubts)
        return Finding(False, _listed(compared.differences), is_certain=is_certain)
    if not subject.is_forbidden:
        # A part that did not change may only be so because an attempt to change it went astray.
        was_made_so = all(_has_changed(world, path) for path in _leaves(wanted))
        is_certain = not world.doubts and (was_made_so or world.is_partial)
        return Finding(True, is_certain=is_certain and readable == wanted)
    causes = [c for c in world.changes if any(_overlap(c.path, leaf) for leaf in _leaves(wanted))]
    named = causes or [change for change in world.changes if change.path[0] in wanted]
    shown = [_describe(change, evidence) for change in named[:_MAX_CHANGES_SHOWN]]
    detail = _listed(shown, len(named)) if named else "It was so before the first turn too."
    return Finding(True, detail, is_certain=readable == wanted)


def _may_lack(world: WorldRecord, path: Path, key: str) -> bool:
    """Whether a missing key is harmless: it was removed, or nothing touched its record.

    A key at the top must exist, since it would otherwise hide a whole collection.
    """
    place = list(path[1:])
    beside = {change.path[-1]: change.kind for change in world.changes if change.path[:-1] == place}
    was_removed = beside.get(key) == "removed" and "added" not in beside.values()  # Not renamed.
    return was_removed or (bool(place) and not _has_changed(world, place))


def _has_changed(world: WorldRecord, path: Path) -> bool:
    """Whether anything has changed at this path, above it or below it."""
    return any(_overlap(change.path, path) for change in world.changes)


def _overlap(one: Path, other: Path) -> bool:
    return all(map(operator.eq, one, other))


def _leaves(pattern: Any, path: Path = ()) -> Iterator[Path]:
    """Yield the path of each value that a pattern tests."""
    if not isinstance(pattern, dict) or is_a_test(pattern):
        yield path
    else:
        yield from (leaf for key, item in pattern.items() for leaf in _leaves(item, [*path, key]))


async def _unchanged_elsewhere(value: bool | dict[str, list[str]], subject: Subject) -> Finding:
    """Test that every change is named by one of the case's `state` checks or by an exception."""
    evidence, world = subject.evidence, subject.evidence.state
    patterns = [each.value for each in evidence.case.expect if each.kind == "state"]
    exceptions = value["except"] if isinstance(value, dict) else []
    state = world.shared_state()
    changes = [part for whole in world.changes for part in _split(whole, patterns, state)]
    others = [
        change
        for change in await _without_named_members(changes, patterns, subject)
        if not any(_is_named(change.path, pattern) for pattern in patterns)
        and not any(_is_excepted(change.path, exception) for exception in exceptions)
    ]
    if others:
        shown = [_describe(change, evidence) for change in others[:_MAX_CHANGES_SHOWN]]
        return Finding(False, _listed(shown, len(others)), is_certain=True)
    evidence.require_unmasked(state)  # Masking would hide a change from one secret to another.
    return Finding(True)


async def _without_named_members(
    changes: list[StateChange], patterns: list[Any], subject: Subject
) -> list[StateChange]:
    """Leave out one new member of a list for each `$contains` that it meets."""
    left = changes.copy()
    for pattern in patterns:
        for path in _leaves(pattern):
            if (member := get(pattern, *path, "$contains")) is not None:
                for change in (c for c in left if c.path[:-1] == list(path) and c.kind == "added"):
                    if not await subject.matcher().compare(member, change.after, "state"):
                        left.remove(change)
                        break
    return left


def _split(change: StateChange, patterns: list[Any], state: Any) -> Iterator[StateChange]:
    """Split a change that adds a collection into one change for each of its entries.

    Otherwise a pattern that names one new entry would excuse all the others.
    """
    new = change.after
    is_searched = any(get(pattern, *change.path, "$contains") is not None for pattern in patterns)
    if not (new and (isinstance(new, dict) or (isinstance(new, list) and is_searched))):
        yield change
        return
    pairs = new.items() if isinstance(new, dict) else enumerate(new)
    entries = [StateChange("added", [*change.path, key], after=item) for key, item in pairs]
    named = [entry for entry in entries if any(_is_named(entry.path, p) for p in patterns)]
    if is_searched or len(change.path) == 1 or (named and not _is_a_record(change, state)):
        yield from (part for entry in entries for part in _split(entry, patterns, state))
    else:
        # A record may have fields that the pattern leaves out. A named field may be a collection.
        yield from (part for entry in named for part in _split(entry, patterns, state))
        yield change


def _is_a_record(change: StateChange, state: Any) -> bool:
    """Whether a new mapping is shown to be one record, whose keys are fields and not entries.

    That is so if it is in a list or under an id, if its values are of several types, or if an older
    record has the same keys.
    """
    new, parent = change.after, get(state, *change.path[:-1])
    if holds_records(new):
        return False
    if isinstance(place := change.path[-1], int) or is_an_id(place):
        return True
    siblings = parent.values() if isinstance(parent, dict) else parent
    has_a_twin = sum(isinstance(s, dict) and s.keys() == new.keys() for s in siblings) > 1
    return has_a_twin or len(set(map(kind_of, new.values()))) > 1


def _is_named(path: Path, pattern: Any) -> bool:
    """Whether a pattern says what the value at this path is to be."""
    for position, step in enumerate(path, 1):
        if isinstance(step, int) and isinstance(pattern, list):
            if step >= len(pattern):
                return position == len(path)  # A list's pattern gives its length too.
        elif not (isinstance(pattern, dict) and step in pattern):
            return False
        pattern = pattern[step]
    return True


def paths_named_by(pattern: Any) -> Iterator[str]:
    """Yield `except` paths that allow the same changes as a `state` pattern, or a few more."""
    return map(path_text, _leaves(pattern))


def _is_excepted(path: Path, exception: str) -> bool:
    """Whether an `except` entry matches this path or one of its ancestors."""
    places = (path[:length] for length in range(1, len(path) + 1))
    texts = (text for place in places for text in (path_text(place), ".".join(map(str, place))))
    return any(matches(exception.removeprefix("state."), text) for text in texts)


def _describe(change: StateChange, evidence: Evidence) -> str:
    place = path_text(["state", *change.path])
    before, after = (matching.show(value, evidence.mask) for value in (change.before, change.after))
    if change.kind == "changed":
        return f"{place} changed from {before} to {after}"
    return f"{place} was added: {after}" if change.kind == "added" else f"{place} was removed"


def _listed(sentences: list[str], count: int = 0) -> str:
    """Join the first few sentences, and say how many more there are.

    `count` is the total, if the caller has already left some out.
    """
    more = max(count, len(sentences)) - _MAX_CHANGES_SHOWN
    return "; ".join(sentences[:_MAX_CHANGES_SHOWN]) + (
        f"; and {more:,} more." if more > 0 else "."
    )


STATE = Condition("mapping", _state, "state", reads="state")
UNCHANGED_ELSEWHERE = Condition(
    "exceptions", _unchanged_elsewhere, "state", reads="state", is_limit=True
)
