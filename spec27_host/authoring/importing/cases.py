"""Write a log's conversations as scripted cases, which play the users' messages again."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spec27_host.authoring.importing.log import Log
from spec27_host.records.errors import ConfigError
from spec27_host.records.masking import Masker
from spec27_host.runs.stored_secrets import mask_of, without_secrets
from spec27_host.specs import writing
from spec27_host.specs.folders import MAX_MEGABYTES
from spec27_host.specs.model import Spec

_HEADING = "The users' messages from {}, as scripted cases. The logged replies are not here."
_ADD_CHECKS = "Add checks: as it is, a case passes whenever the agent does not break."


def write_cases(path: Path, log: Log, shared: Spec | None) -> list[str]:
    """Write a log's conversations to `path` as a spec, and return notes for the user.

    The new spec takes its agent, its judge and its checks from `shared`.
    """
    mask = mask_of(shared) if shared else Masker([])
    top = writing.shared_fields(path, shared, without_secrets(shared, mask).judge) if shared else {}
    written = 0

    def cases() -> Iterator[dict[str, Any]]:
        nonlocal written
        for logged in log:
            said = [writing.literal(mask(turn.user)) for turn in logged.turns if turn.user.strip()]
            if said:
                written += 1
                yield {"name": mask(logged.name or ""), "turns": said}

    if not any(turn.user.strip() for logged in log for turn in logged.turns):
        raise ConfigError(f"No conversation in {log.path} has a user's message to make a case of.")
    description = _HEADING.format(log.path.name)
    if not shared:
        description += f" {_ADD_CHECKS}"
    writing.write_with_cases(path, {"description": description, **top}, cases())
    noun = "conversation" if log.count == 1 else "conversations"
    notes = [f"Wrote {written:,} of {log.count:,} {noun} to {path}."]
    if written < log.count:
        notes.append("The others have no message from a user.")
    if not shared:
        notes.append(_ADD_CHECKS)
    if path.stat().st_size > MAX_MEGABYTES * 2**20:
        notes.append(
            f"The file is over {MAX_MEGABYTES} MB, the limit for a spec. Split it to run it."
        )
    return notes
