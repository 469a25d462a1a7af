"""List, read, start, cancel and follow runs."""

from collections.abc import AsyncIterator
from itertools import accumulate
from typing import Annotated, Any, Literal
from uuid import UUID

import anyio
import msgspec
from anyio import to_thread
from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from spec27_host.records.transcript import for_output
from spec27_host.runs.following import Follower
from spec27_host.runs.planning import Choices
from spec27_host.runs.view import heading
from spec27_host.server.errors import reply
from spec27_host.server.service import Served
from spec27_host.store import browsing, waits
from spec27_host.store.records import Run
from spec27_host.store.store import Store

_MAX_STATES_IN_A_PAGE = 32 * 2**20  # In bytes. A page that would have more ends early.

router = APIRouter(prefix="/v1/workspaces/{workspace}/runs", tags=["runs"])

Limit = Annotated[int, Query(ge=1, le=200)]
Offset = Annotated[int, Query(ge=0, le=2**31 - 1)]
Position = Annotated[int, Query(ge=-1, le=2**31 - 1)]
Filter = Annotated[str, Query(max_length=500, pattern=r"^[^\x00]*$")]
Verdict = Literal["", "passed", "failed", "unscored"]
Name = Annotated[str, Field(min_length=1, max_length=500)]

_POLL = 0.1
_KEEP_ALIVE = 100  # Polls.


class NewRun(BaseModel, extra="forbid"):
    spec: Name = Field(description="Its path within the server's folder.")
    agents: Annotated[list[Name], Field(max_length=20)] = []
    cases: Annotated[list[Name], Field(max_length=100)] = []
    tags: Annotated[list[Name], Field(max_length=100)] = []
    trials: Annotated[int, Field(ge=1, le=1000)] | None = None
    skip_human: bool = False


def _heading(store: Store, run: Run) -> dict[str, Any]:
    return heading(run, browsing.summary_of(store, run))


@router.get("")
def list_runs(
    service: Served,
    workspace: str,
    limit: Limit = 50,
    offset: Offset = 0,
) -> Response:
    found = service.store.runs(limit, workspace, offset)
    return reply({"items": [_heading(service.store, run) for run in found]})


@router.post("", status_code=202)
async def start_run(service: Served, workspace: str, run: NewRun) -> Response:
    choices = Choices(workspace=workspace, **run.model_dump(exclude={"spec"}))
    return reply({"run_id": await service.start_run(run.spec, choices), "status": "running"}, 202)


@router.get("/{run_id}")
def read_run(
    service: Served,
    workspace: str,
    run_id: UUID,
    after: Position = -1,
    limit: Limit = 50,
    verdict: Verdict = "",
    agent: Filter = "",
    category: Filter = "",
    case: Filter = "",
) -> Response:
    """With one page of the conversations that have begun. Pass `next` as `after` for more."""
    store = service.store
    run = store.run(str(run_id), workspace)
    filters = {"verdict": verdict, "agent": agent, "category": category, "case": case}
    found = browsing.page(store, run.run_id, filters, limit + 1, after=after)
    sizes = accumulate(result.world.size if result.world else 0 for _, result in found)
    limit = min(limit, max(1, sum(size <= _MAX_STATES_IN_A_PAGE for size in sizes)))
    page = {
        "awaiting_human": list(waits.waiting(store, run.run_id)),
        "conversations": [for_output(result) for _, result in found[:limit]],
        "next": found[limit - 1][0] if len(found) > limit else None,
    }
    return reply(_heading(store, run) | page)


@router.post("/{run_id}/cancel")
async def cancel_run(service: Served, workspace: str, run_id: UUID) -> Response:
    run = await to_thread.run_sync(service.store.run, str(run_id), workspace)
    await service.cancel_run(run.run_id)
    return reply({"run_id": run.run_id, "status": "interrupted"})


@router.get("/{run_id}/events", responses={200: {"content": {"text/event-stream": {}}}})
async def run_events(
    service: Served, workspace: str, run_id: UUID, last_event_id: Annotated[str, Header()] = ""
) -> Response:
    """Server-sent events, from the run's start or from after `Last-Event-ID`, to its end."""
    run = await to_thread.run_sync(service.store.run, str(run_id), workspace)
    follower = await to_thread.run_sync(Follower, service.store, run.run_id, last_event_id)

    async def stream() -> AsyncIterator[bytes]:
        silent = 0
        while not (follower.is_over or service.is_closing):
            events = await to_thread.run_sync(follower.news)
            for stream_id, event in events:
                name, data = event["event_type"].encode(), msgspec.json.encode(event)
                yield b"id: %s\nevent: %s\ndata: %s\n\n" % (stream_id.encode(), name, data)
            if not events:
                if not silent % _KEEP_ALIVE:
                    yield b": waiting\n\n"
                silent += 1
                await anyio.sleep(_POLL)

    return StreamingResponse(stream(), media_type="text/event-stream")
