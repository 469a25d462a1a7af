"""Merge, check and mask what each `state()` returned. All of it is untrusted JSON text."""

import json

import msgspec

from spec27_host.records.entries import StateRead
from spec27_host.records.masked_records import masked_state
from spec27_host.records.masking import Masker
from spec27_host.records.state import MAX_STATE_BYTES, WorldRecord

_entries_of = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_NOT_DATA = (msgspec.DecodeError, ValueError, RecursionError)


class UnusableState(Exception):
    """A state cannot be used. The message names the cause and the remedy."""


def merge(states: list[tuple[str, bytes]]) -> bytes:
    """Merge JSON objects into one. Raises UnusableState if they share a key or are too large.

    Each object comes with a label for its source, written to start a sentence.
    """
    if len(states) == 1 and len(text := states[0][1]) <= MAX_STATE_BYTES and text[:1] == b"{":
        return text  # `compare` reads it, and so finds any fault in it.
    merged: dict[str, msgspec.Raw] = {}
    sources: dict[str, str] = {}
    for source, text in states:
        try:
            entries = _entries_of(text)
        except _NOT_DATA as error:
            raise UnusableState(
                f"{source} gave a state that is not a JSON object: {error}."
            ) from None
        if shared := entries.keys() & merged.keys():
            key, second = min(shared), source[0].lower() + source[1:]
            raise UnusableState(
                f"{sources[key]} and {second} both have the key {json.dumps(key[:200])} in their "
                "state. Rename it in one of them."
            )
        merged |= entries
        sources |= dict.fromkeys(entries, source)
    if sum(len(text) for _, text in states) > MAX_STATE_BYTES:
        raise UnusableState(
            f"The state is over {MAX_STATE_BYTES // 2**20} MB of JSON, the limit. "
            "Have state() leave out what cannot change."
        )
    return msgspec.json.encode(merged)


def compare(
    initial: bytes, final: bytes, mask: Masker, is_partial: bool, doubts: tuple[str, ...]
) -> StateRead:
    """Work out the changes from an initial state to a final state, masked and unmasked."""
    try:
        unmasked = WorldRecord.between(initial, final, is_partial=is_partial, doubts=doubts)
        # The final state has only what the initial one has, and what the changes add.
        first, added = masked_state(initial, mask), msgspec.json.encode(unmasked.changes)
        is_plain = first is initial and not mask.may_be_in_json(added)
        masked = [first, final if is_plain else masked_state(final, mask)]
    except _NOT_DATA as error:
        raise UnusableState(
            f"The state cannot be used: {error}. Change what state() returns."
        ) from None
    if masked == [initial, final]:
        return StateRead(unmasked, None)
    return StateRead(unmasked, WorldRecord.between(*masked, is_partial=is_partial, doubts=doubts))


def doubts_in(answer: bytes) -> list[str]:
    """Read why a part's state may be incomplete. Each text follows the part's name."""
    try:
        return [doubt[:500] for doubt in msgspec.json.decode(answer, type=list[str])[:20]]
    except _NOT_DATA:
        return ["did not say whether it had finished its work."]
