"""List, read, start, cancel and follow runs."""

from itertools import accumulate
from typing import Annotated, Any, Literal
from uuid import UUID

from anyio import to_thread
from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from spec27_host.records.errors import HostError
from spec27_host.records.transcript import for_output
from spec27_host.runs.planning import Choices
from spec27_host.runs.view import heading
from spec27_host.server import bodies
from spec27_host.server.bodies import documented
from spec27_host.server.errors import json_response
from spec27_host.server.event_follower import Follower
from spec27_host.server.service import CurrentService
from spec27_host.store import browsing, retention, waits
from spec27_host.store.records import Run
from spec27_host.store.store import Store

_MAX_STATE_BYTES_IN_A_PAGE = 32 * 2**20  # A page ends early rather than exceed this.

router = APIRouter(prefix="/v1/workspaces/{workspace}/runs", tags=["runs"])

Limit = Annotated[int, Query(ge=1, le=200)]
Offset = Annotated[int, Query(ge=0, le=2**31 - 1)]
Position = Annotated[int, Query(ge=-1, le=2**31 - 1)]
Filter = Annotated[str, Query(max_length=500, pattern=r"^[^\x00]*$")]
Verdict = Literal["", "passed", "failed", "unscored"]
Name = Annotated[str, Field(min_length=1, max_length=500)]


class NewRun(BaseModel, extra="forbid"):
    spec: Name = Field(description="The spec's path within the server's folder.")
    agents: Annotated[list[Name], Field(max_length=20)] = []
    cases: Annotated[list[Name], Field(max_length=100)] = []
    tags: Annotated[list[Name], Field(max_length=100)] = []
    trials: Annotated[int, Field(ge=1, le=1000)] | None = None
    skip_human: bool = False


def _heading(store: Store, run: Run) -> dict[str, Any]:
    return heading(run, browsing.summary_of(store, run))


@router.get("", **documented(bodies.RunList))
def list_runs(
    service: CurrentService, workspace: str, limit: Limit = 50, offset: Offset = 0
) -> Response:
    found = service.store.runs(limit, workspace, offset)
    return json_response({"items": [_heading(service.store, run) for run in found]})


@router.post("", **documented(bodies.RunStatus, 202))
async def start_run(service: CurrentService, workspace: str, run: NewRun) -> Response:
    choices = Choices(**run.model_dump(exclude={"spec"}))
    run_id = await service.start_run(workspace, run.spec, choices)
    return json_response(bodies.RunStatus(run_id, "running"), 202)


@router.get("/{run_id}", **documented(bodies.RunPage))
def read_run(
    service: CurrentService,
    workspace: str,
    run_id: UUID,
    after: Position = -1,
    limit: Limit = 50,
    verdict: Verdict = "",
    agent: Filter = "",
    category: Filter = "",
    case: Filter = "",
    ending: Filter = "",
) -> Response:
    """Return a run, with one page of the conversations that have started.

    To get the following page, pass this page's `next` as `after`.
    """
    store = service.store
    run = store.run(str(run_id), workspace)
    filters = browsing.Filters(verdict, agent, category, ending, case)
    found = browsing.page(store, run.run_id, filters, limit + 1, after=after)
    sizes = accumulate(result.world.size if result.world else 0 for _, result in found)
    limit = min(limit, max(1, sum(size <= _MAX_STATE_BYTES_IN_A_PAGE for size in sizes)))
    page = {
        "awaiting_human": list(waits.waiting(store, run.run_id)),
        "conversations": [for_output(result) for _, result in found[:limit]],
        "next": found[limit - 1][0] if len(found) > limit else None,
    }
    return json_response(_heading(store, run) | page)


@router.delete("/{run_id}", **documented(bodies.RunStatus))
async def delete_run(service: CurrentService, workspace: str, run_id: UUID) -> Response:
    """Delete a run, with its conversations, reviews and votes. A run under way is refused."""
    run = await to_thread.run_sync(service.store.run, str(run_id), workspace)
    await to_thread.run_sync(retention.delete, service.store, run.run_id)
    service.live.forget_stored(run.run_id)
    try:
        await to_thread.run_sync(service.store.compact)
    except HostError as error:
        raise HostError(
            f"The run is deleted, but its text may remain in the file. {error}"
        ) from None
    return json_response(bodies.RunStatus(run.run_id, "deleted"))


@router.post("/{run_id}/cancel", **documented(bodies.RunStatus))
async def cancel_run(service: CurrentService, workspace: str, run_id: UUID) -> Response:
    run = await to_thread.run_sync(service.store.run, str(run_id), workspace)
    await service.runs.cancel(run.run_id)
    return json_response(bodies.RunStatus(run.run_id, "interrupted"))


@router.post("/{run_id}/resume", **documented(bodies.RunStatus, 202))
async def resume_run(service: CurrentService, workspace: str, run_id: UUID) -> Response:
    """Play the conversations that a run did not finish, and judge those that have no verdict."""
    run = await to_thread.run_sync(service.store.run, str(run_id), workspace)
    await service.resume_run(workspace, run.run_id)
    return json_response(bodies.RunStatus(run.run_id, "running"), 202)


@router.get(
    "/{run_id}/events", response_class=Response, responses={200: {"content": bodies.EVENT_STREAM}}
)
async def run_events(
    service: CurrentService,
    workspace: str,
    run_id: UUID,
    last_event_id: Annotated[str, Header()] = "",
) -> Response:
    """Stream a run's events until it ends, from its start or from after `Last-Event-ID`."""
    run = await to_thread.run_sync(service.store.run, str(run_id), workspace)
    follower = await to_thread.run_sync(Follower, service.store, run.run_id, last_event_id)
    stream = service.events.stream(run.run_id, follower)
    return StreamingResponse(stream, media_type="text/event-stream")
