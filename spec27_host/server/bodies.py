"""The bodies of successful answers, for the OpenAPI document."""

from collections.abc import Container
from typing import Any, Literal

import msgspec
from msgspec import Struct

from spec27_host.figures.summary import Summary
from spec27_host.records import results, transcript
from spec27_host.records.state import StateChange
from spec27_host.runs.voting import Standing
from spec27_host.server.quotas import Quota
from spec27_host.store import records
from spec27_host.store.arena import Task
from spec27_host.store.reviews import Review

_REFERENCE = "#/components/schemas/{name}"
_documented: list[Any] = []


def _like(name: str, kind: Any, without: Container[str] = (), **more: Any) -> Any:
    """A type with the fields of a record, as the output changes them."""
    kept = {f.name: f.type for f in msgspec.structs.fields(kind) if f.name not in without}
    return msgspec.defstruct(name, list((kept | more).items()))


_STATE: dict[str, Any] = {"state": dict[str, Any] | None, "state_changes": list[StateChange]}
_NOT_SHOWN = ("world", "packed_traffic")
Transcript = _like("Transcript", transcript.Transcript, _NOT_SHOWN, **_STATE)
Branch = _like("Branch", results.Result, (*_NOT_SHOWN, "branches"), **_STATE)
Result = _like("Result", results.Result, _NOT_SHOWN, **_STATE, branches=list[Branch])  # type: ignore[valid-type]
SentTurn = _like(
    "SentTurn",
    transcript.Turn,
    ending=transcript.Ending | None,
    error=transcript.Failure | None,
)
RunHeading = _like("RunHeading", records.Run, records.NOT_IN_OUTPUT, summary=Summary)
RunPage = _like(
    "RunPage",
    RunHeading,
    awaiting_human=list[str],
    conversations=list[Result],  # type: ignore[valid-type]
    next=int | None,
)


class Health(Struct):
    status: Literal["ok"]
    live_conversations: int


class Ready(Struct):
    status: Literal["ready", "not_ready", "draining"]
    checks: dict[str, bool]


class Done(Struct):
    status: str


class RunStatus(Struct):
    run_id: str
    status: Literal["running", "interrupted", "deleted"]


class StoredConversation(Struct):
    run_id: str
    conversation_id: str


class WorkspaceUsage(Struct):
    used: Quota
    quota: Quota


class TurnStatus(Struct, omit_defaults=True):
    awaiting_human: bool
    turn_index: int = 0
    phase_id: str = ""
    prompt_hint: str = ""


class Queued(Struct):
    run_agent_id: str
    case: str


class ReplayTurn(Struct):
    turn_index: int
    phase_id: str | None
    actor: str | None
    user_message: str
    assistant_message: str
    mismatch: bool
    completed: bool
    awaiting_human: bool
    awaiting_human_hint: str
    user_simulated: bool


class ReplayTranscript(Struct):
    state: Literal["pending", "ready", "errored"]
    run_id: str
    run_agent_id: str
    run_agent_status: Literal["executing", "completed", "failed"]
    turn_count: int
    turns: list[ReplayTurn]


def _list_of(name: str, kind: Any) -> Any:
    return msgspec.defstruct(name, [("items", list[kind])])


RunList = _list_of("RunList", RunHeading)
ReviewList = _list_of("ReviewList", _like("StoredReview", Review))
ReviewQueue = _list_of("ReviewQueue", Queued)
TaskList = _list_of("TaskList", _like("ArenaTask", Task))
Ranking = _list_of("Ranking", Standing)


def answers(kind: Any, *statuses: int, streams: bool = False) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`. With `streams`, it may send server-sent events instead."""
    _documented.append(kind)
    schema = {"$ref": _REFERENCE.format(name=kind.__name__)}
    content = {"application/json": {"schema": schema}} | (EVENT_STREAM if streams else {})
    return {status: {"content": content} for status in statuses or (200,)}


_EVENT = {name: {"type": "string"} for name in ("id", "event", "data")}
EVENT_STREAM: dict[str, Any] = {
    "text/event-stream": {
        "schema": {"title": "ServerSentEvent", "type": "object", "properties": _EVENT}
    }
}


def schemas() -> dict[str, Any]:
    """Of every body that `answers` has named, and of their parts."""
    _, components = msgspec.json.schema_components(_documented, ref_template=_REFERENCE)
    return {name: _with_pairs_as_lists(schema) for name, schema in components.items()}


def _with_pairs_as_lists(schema: Any) -> Any:
    """Generators of clients do not read a tuple's schema. Ours are all pairs of one type."""
    if isinstance(schema, list):
        return list(map(_with_pairs_as_lists, schema))
    if not isinstance(schema, dict):
        return schema
    plain = {key: _with_pairs_as_lists(value) for key, value in schema.items()}
    if items := plain.pop("prefixItems", None):
        plain["items"] = items[0]
    return plain
