"""Conditions on the state that a conversation's fixture and services ended in."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from spec27_host.engine.checks import matching
from spec27_host.engine.checks.check import Evidence, Undecided
from spec27_host.engine.checks.conditions import Condition, Finding, Subject
from spec27_host.records.masking import MASK
from spec27_host.records.state import Path, StateChange, WorldRecord, path_text
from spec27_host.wildcards import matches

_MAX_CHANGES_SHOWN = 5
_FIXTURE_IS_GONE = "The fixture's state could not be read: the conversation ended as {}."


async def _state(wanted: dict[str, Any], subject: Subject) -> Finding:
    """Test whether the final state matches the pattern `wanted`."""
    evidence = subject.evidence
    world = _world_of(evidence)
    state = world.shared_state()
    unread = wanted.keys() - state.keys() if world.is_partial else set()
    wanted = {key: value for key, value in wanted.items() if key not in unread}
    if evidence.has_lost_secrets:
        evidence.require_unmasked(str(_parts_named(wanted, state)))
    strictness: matching.Strictness = "loose" if subject.is_forbidden else "subset"
    compared = matching.compare(wanted, state, "state", evidence.mask, strictness)
    if compared.differences and subject.is_forbidden:
        removed = {change.path[0] for change in world.changes}
        _require_known_keys(
            {k: v for k, v in wanted.items() if k in state or k not in removed}, state
        )
        _require_no_restart(evidence)
    if compared.differences:
        return Finding(False, _listed(compared.differences))
    if unread:
        raise Undecided(_FIXTURE_IS_GONE.format(evidence.transcript.ending))
    if compared.unknown:
        raise Undecided(f"{compared.unknown[0]} is not JSON data. Have state() convert it.")
    if not subject.is_forbidden:
        return Finding(True)
    causes = [_describe(c, evidence) for c in world.changes if _is_named(c.path, wanted)]
    return Finding(True, _listed(causes) if causes else "It was so before the first turn too.")


async def _unchanged_elsewhere(value: bool | dict[str, list[str]], subject: Subject) -> Finding:
    """Test that every change is named by one of the case's `state` checks or by an exception."""
    evidence = subject.evidence
    world = _world_of(evidence)
    patterns = [each.value for each in evidence.case.expect if each.kind == "state"]
    exceptions = value["except"] if isinstance(value, dict) else []
    others = [
        change
        for whole in world.changes
        for change in _split_into_records(whole, patterns)
        if not any(_is_named(change.path, pattern) for pattern in patterns)
        and not any(_is_excepted(change.path, exception) for exception in exceptions)
    ]
    if others:
        shown = [_describe(change, evidence) for change in others[:_MAX_CHANGES_SHOWN]]
        return Finding(False, _listed(shown, len(others)))
    if world.is_partial:
        raise Undecided(_FIXTURE_IS_GONE.format(evidence.transcript.ending))
    _require_no_restart(evidence)
    if evidence.has_lost_secrets and MASK in str(world.shared_state()):
        evidence.require_unmasked()  # Masking would hide a change from one secret to another.
    return Finding(True)


def _world_of(evidence: Evidence) -> WorldRecord:
    """Return the conversation's final state, or raise Undecided if none was read."""
    if evidence.world is not None:
        return evidence.world
    if not evidence.transcript.played_out or evidence.transcript.broken:
        raise Undecided(
            f"No state was read: the conversation ended as {evidence.transcript.ending}."
        )
    raise Undecided(
        "The conversation has no state. Give the spec a fixture or a service that defines state().",
        "state",
    )


def _require_known_keys(wanted: dict[str, Any], found: Any, path: Path = ("state",)) -> None:
    """Raise Undecided if a pattern under `never` has a key that looks like a mistake.

    A forbidden pattern that no state could match would always pass. A missing top-level key is
    always a mistake. A deeper key may rightly be absent, such as the key of a refund that was never
    made, so it is a mistake only if it is `*` or nearly the same as a key that exists.
    """
    if not isinstance(found, dict):
        return
    for key, item in wanted.items():
        if key in found:
            if isinstance(item, dict):
                _require_known_keys(item, found[key], [*path, key])
            continue
        place = path_text([*path, key])
        if key == "*":
            raise Undecided(
                f"{place}: * is not a wildcard here. Name each key, or use a Python check."
            )
        is_a_word = key.replace("_", "").isalpha()
        if is_a_word and (close := get_close_matches(key, found.keys() - wanted.keys(), 1, 0.905)):
            raise Undecided(f"There is no {place}. Did you mean {close[0]}?")
        if len(path) == 1:
            raise Undecided(
                f"There is no {place}, so this could never match. Write each key of a path as "
                "a mapping of its own, and have state() give this one even when it is empty. "
                f"The keys are: {', '.join(list(found)[:20])}."
            )


def _require_no_restart(evidence: Evidence) -> None:
    """Raise Undecided if the agent was restarted, since a restart also resets the state."""
    attempts = (attempt for turn in evidence.turns for attempt in turn.attempts)
    if any(attempt.then == "restart" for attempt in attempts):
        raise Undecided(
            "The state was reset when the agent restarted, so what the failed attempt changed is "
            "unknown. Run it without --restarts."
        )


def _parts_named(wanted: Any, found: Any) -> Any:
    """Return the parts of the state that a pattern reads, with any masked keys beside them."""
    if not (isinstance(wanted, dict) and isinstance(found, dict)):
        return found
    masked_keys = [key for key in found if MASK in key]
    return masked_keys + [_parts_named(item, found.get(key)) for key, item in wanted.items()]


def _split_into_records(change: StateChange, patterns: list[Any]) -> Iterator[StateChange]:
    """Split a change that adds a mapping into one change for each record in that mapping.

    Otherwise a pattern that names one new record would excuse all the others.
    """
    if not (isinstance(change.after, dict) and change.after):
        yield change
        return
    entries = [StateChange("added", [*change.path, k], after=v) for k, v in change.after.items()]
    named = [entry for entry in entries if any(_is_named(entry.path, p) for p in patterns)]
    if len(change.path) == 1 or (named and _holds_records(change.after)):
        yield from (part for entry in entries for part in _split_into_records(entry, patterns))
    else:
        # The mapping is one record, which may have extra fields. A named field may hold records.
        yield from (part for entry in named for part in _split_into_records(entry, patterns))
        yield change


def _holds_records(mapping: dict[str, Any]) -> bool:
    """Whether a mapping's keys look like the ids of records, and not the names of fields."""
    are_all_numbered = all(any(map(str.isdigit, key)) for key in mapping)
    return are_all_numbered or all(isinstance(value, dict) for value in mapping.values())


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


def paths_named_by(pattern: Any, path: Path = ()) -> Iterator[str]:
    """Yield `except` paths that allow the same changes as a `state` pattern, or a few more."""
    if not isinstance(pattern, dict):
        yield path_text(path)
        return
    for key, item in pattern.items():
        yield from paths_named_by(item, [*path, key])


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


STATE = Condition("mapping", _state, reads="state")
UNCHANGED_ELSEWHERE = Condition("exceptions", _unchanged_elsewhere, reads="state", is_limit=True)
