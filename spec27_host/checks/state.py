"""Conditions on the state that a conversation's fixture and services ended in."""

from collections.abc import Iterator
from typing import Any

from spec27_host.checks import matching
from spec27_host.checks.check import Evidence, Undecided
from spec27_host.checks.conditions import Condition, Finding, Subject
from spec27_host.records.state import Path, StateChange, WorldRecord, path_text
from spec27_host.runtime.masking import MASK
from spec27_host.wildcards import matches

_MAX_SHOWN = 5
_FIXTURE_IS_GONE = "The fixture's state could not be read: the conversation ended as {}."


async def _state(wanted: dict[str, Any], subject: Subject) -> Finding:
    evidence = subject.evidence
    world = _world_of(evidence)
    state = world.shared_state()
    unread = wanted.keys() - state.keys() if world.is_partial else set()
    wanted = {key: value for key, value in wanted.items() if key not in unread}
    if evidence.has_lost_secrets:
        evidence.require_unmasked(str(_parts_named(wanted, state)))
    strictness: matching.Strictness = "loose" if subject.is_forbidden else "subset"
    compared = matching.compare(wanted, state, "state", evidence.mask, strictness)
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
    evidence = subject.evidence
    world = _world_of(evidence)
    patterns = [each.value for each in evidence.case.expect if each.kind == "state"]
    exceptions = value["except"] if isinstance(value, dict) else []
    others = [
        change
        for change in _by_record(world.changes)
        if not any(_is_named(change.path, pattern) for pattern in patterns)
        and not any(_is_excepted(change.path, exception) for exception in exceptions)
    ]
    if others:
        shown = [_describe(change, evidence) for change in others[:_MAX_SHOWN]]
        return Finding(False, _listed(shown, len(others)))
    if world.is_partial:
        raise Undecided(_FIXTURE_IS_GONE.format(evidence.transcript.ending))
    if evidence.has_lost_secrets and MASK in str(world.shared_state()):
        evidence.require_unmasked()  # One secret may have taken another's place.
    return Finding(True)


def _world_of(evidence: Evidence) -> WorldRecord:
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


def _parts_named(wanted: Any, found: Any) -> Any:
    if not (isinstance(wanted, dict) and isinstance(found, dict)):
        return found
    masked_keys = [key for key in found if MASK in key]
    return masked_keys + [_parts_named(item, found.get(key)) for key, item in wanted.items()]


def _by_record(changes: list[StateChange]) -> Iterator[StateChange]:
    """A new mapping at the top holds many records, and naming one must not excuse the rest."""
    for change in changes:
        if len(change.path) == 1 and isinstance(change.after, dict) and change.after:
            entries = change.after.items()
            yield from (StateChange("added", [*change.path, k], after=v) for k, v in entries)
        else:
            yield change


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
    """The exceptions that allow the same changes as a pattern of `state` does, or a few more."""
    if not isinstance(pattern, dict):
        yield path_text(path)
        return
    for key, item in pattern.items():
        yield from paths_named_by(item, [*path, key])


def _is_excepted(path: Path, exception: str) -> bool:
    """An exception also covers all that is beneath it."""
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
    more = max(count, len(sentences)) - _MAX_SHOWN
    return "; ".join(sentences[:_MAX_SHOWN]) + (f"; and {more:,} more." if more > 0 else ".")


STATE = Condition("mapping", _state, reads="state")
UNCHANGED_ELSEWHERE = Condition("exceptions", _unchanged_elsewhere, reads="state", is_limit=True)
