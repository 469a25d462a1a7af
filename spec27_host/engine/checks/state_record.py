"""The state that a conversation ended in, as the judge is shown it."""

from typing import Any

import msgspec

from spec27_host.records.state import StateChange, path_text
from spec27_host.records.transcript import Transcript

_MAX_STATE_BYTES = 16_000  # As JSON. Of a larger state, only the changes are shown.
_MAX_VALUE_CHARACTERS = 2000


def state_record(transcript: Transcript) -> dict[str, Any]:
    """Return the entries about the state for the judge's record, or none if no state was read."""
    if (world := transcript.world) is None:
        return {}
    changes = list(map(_change, world.changes))
    record: dict[str, Any] = {"changes_in_the_state_of_the_backend": changes}
    if world.size <= _MAX_STATE_BYTES:
        record["state_of_the_backend_at_the_end"] = world.shared_state()
    if world.is_partial or world.doubts:
        record["note_on_the_state"] = "A part of it could not be read, so changes may be missing."
    return record


def shortened(value: Any) -> Any:
    """Return JSON data as it is, or only the start of its text if it is long."""
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return value if len(text) <= _MAX_VALUE_CHARACTERS else f"{text[:_MAX_VALUE_CHARACTERS]}…"


def _change(change: StateChange) -> dict[str, Any]:
    values = {} if change.kind == "added" else {"before": shortened(change.before)}
    values |= {} if change.kind == "removed" else {"after": change.after}
    return {change.kind: path_text(change.path), **values}
