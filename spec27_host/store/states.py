"""Keep a run's large values apart from its records: each distinct state once, and its totals."""

import hashlib
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from spec27_host.records.results import Result
from spec27_host.store.tables import states

_LARGE_BYTES = 1024
_REFERENCE = b"sha256:"  # No compressed data starts like this.
_TOTALS = "totals"  # It takes the place of a digest.
_PARTS = ("packed_initial", "packed_changes")


def store_large_parts(db: sa.Connection, run_id: str, result: Result) -> Result:
    """Store the large parts of a result's state, and return the result with references to them."""
    if result.world is None:
        return result
    parts: dict[str, Any] = {name: getattr(result.world, name) for name in _PARTS}
    for name, content in parts.items():
        if len(content) > _LARGE_BYTES:
            digest = hashlib.sha256(content).hexdigest()
            if not db.scalar(sa.select(states.c.digest).where(_has_key(run_id, digest))):
                db.execute(
                    states.insert(), {"run_id": run_id, "digest": digest, "content": content}
                )
            parts[name] = _REFERENCE + digest.encode()
    return replace(result, world=replace(result.world, **parts))


def load_large_parts(db: sa.Connection, run_id: str, result: Result) -> Result:
    """Return a stored result with the references in its state replaced by their contents."""
    if result.world is None:
        return result
    parts: dict[str, Any] = {name: getattr(result.world, name) for name in _PARTS}
    # Conversations in a row usually began alike, and then share one copy.
    recent: dict[str, bytes] = db.info.setdefault("spec27_states", {})
    for name, content in parts.items():
        if content.startswith(_REFERENCE):
            digest = content.removeprefix(_REFERENCE).decode()
            query = sa.select(states.c.content).where(_has_key(run_id, digest))
            parts[name] = recent.pop(digest, None) or db.execute(query).scalar_one()
            recent[digest] = parts[name]
            if len(recent) > len(_PARTS):
                del recent[next(iter(recent))]
    return replace(result, world=replace(result.world, **parts))


def store_totals(db: sa.Connection, run_id: str, content: bytes) -> None:
    """Keep a run's totals by case, in place of any earlier ones."""
    db.execute(states.delete().where(_has_key(run_id, _TOTALS)))
    db.execute(states.insert(), {"run_id": run_id, "digest": _TOTALS, "content": content})


def load_totals(db: sa.Connection, run_id: str) -> bytes:
    return db.scalar(sa.select(states.c.content).where(_has_key(run_id, _TOTALS))) or b""


def _has_key(run_id: str, digest: str) -> sa.ColumnElement[bool]:
    return (states.c.run_id == run_id) & (states.c.digest == digest)
