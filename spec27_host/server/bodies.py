"""The bodies of successful responses, for the OpenAPI document."""

import json
from collections.abc import Container
from typing import Any, Literal

import msgspec
from msgspec import Struct

from spec27_host.records import results, transcript
from spec27_host.records.figures.summary import Summary
from spec27_host.records.state import StateChange
from spec27_host.runs.voting import Standing
from spec27_host.server.quotas import Quota
from spec27_host.store import records
from spec27_host.store.arena import Task
from spec27_host.store.reviews import Review

_REFERENCE = "#/components/schemas/{name}"
_documented: list[Any] = []


def _derived_struct(name: str, kind: Any, without: Container[str] = (), **more: Any) -> Any:
    """Return a struct type with the fields of `kind`, minus those in `without`, plus `more`."""
    kept = {f.name: f.type for f in msgspec.structs.fields(kind) if f.name not in without}
    return msgspec.defstruct(name, list((kept | more).items()))


_STATE: dict[str, Any] = {"state": dict[str, Any] | None, "state_changes": list[StateChange]}
_NOT_SHOWN = ("world", "packed_traffic", "unsaved_recording")
Transcript = _derived_struct("Transcript", transcript.Transcript, _NOT_SHOWN, **_STATE)
Branch = _derived_struct("Branch", results.Result, (*_NOT_SHOWN, "branches"), **_STATE)
Result = _derived_struct("Result", results.Result, _NOT_SHOWN, **_STATE, branches=list[Branch])  # type: ignore[valid-type]
SentTurn = _derived_struct(
    "SentTurn",
    transcript.Turn,
    ending=transcript.Ending | None,
    error=transcript.Failure | None,
)
RunHeading = _derived_struct("RunHeading", records.Run, records.NOT_IN_OUTPUT, summary=Summary)
RunPage = _derived_struct(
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


def _list_struct(name: str, kind: Any) -> Any:
    return msgspec.defstruct(name, [("items", list[kind])])


RunList = _list_struct("RunList", RunHeading)
ReviewList = _list_struct("ReviewList", _derived_struct("StoredReview", Review))
ReviewQueue = _list_struct("ReviewQueue", Queued)
TaskList = _list_struct("TaskList", _derived_struct("ArenaTask", Task))
Ranking = _list_struct("Ranking", Standing)


def documented(kind: Any, status: int = 200, *others: int, streams: bool = False) -> dict[str, Any]:
    """Return the options of a route that answers with JSON of type `kind`, and register that type.

    `others` are further statuses with the same body. With `streams`, the route may send server-sent
    events instead.
    """
    _documented.append(kind)
    schema = {"$ref": _REFERENCE.format(name=kind.__name__)}
    content = {"application/json": {"schema": schema}} | (EVENT_STREAM if streams else {})
    responses = {each: {"content": content} for each in (status, *others)}
    return {"status_code": status, "responses": responses}


_EVENT = {name: {"type": "string"} for name in ("id", "event", "data")}
EVENT_STREAM: dict[str, Any] = {
    "text/event-stream": {
        "schema": {"title": "ServerSentEvent", "type": "object", "properties": _EVENT}
    }
}


def schemas() -> Any:
    """Return the schemas of every type given to `documented`, and of the types inside them."""
    _, components = msgspec.json.schema_components(_documented, ref_template=_REFERENCE)
    return json.loads(json.dumps(components), object_hook=_pair_as_a_list)


def _pair_as_a_list(schema: dict[str, Any]) -> dict[str, Any]:
    """Rewrite a tuple's schema as a list's, because client generators cannot read tuples.

    Nothing is lost, since every tuple in the API is a pair of values of one type.
    """
    if items := schema.pop("prefixItems", None):
        schema["items"] = items[0]
    return schema
