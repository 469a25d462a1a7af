"""A stored conversation's page, on which a person can also write the user's next message."""

from fastapi import APIRouter, Request, Response

from spec27_host.reports.commands import Commands
from spec27_host.server.pages.common import Workspace, form_number, form_text, redirect, render
from spec27_host.server.service import CurrentService
from spec27_host.store import browsing, reviews, waits
from spec27_host.store.store import NotFound

router = APIRouter(include_in_schema=False)


@router.get("/conversations/{name}")
def conversation(
    service: CurrentService, request: Request, workspace: Workspace, name: str
) -> Response:
    store = service.store
    try:
        run_id, result = store.conversation(name, workspace)
    except NotFound:
        # Resuming a run replaces its unfinished conversations, so look for the replacement.
        if (place := store.find_replaced(name, workspace)) is None:
            raise
        return redirect(request, "/runs/{}/at/{}".format(*place))
    run = store.run(run_id)
    is_replayed = result.replayed or result.is_replay_miss
    is_live = result.ending is None and run.status == "running"
    return render(
        request,
        "replay",
        run=run,
        result=result,
        # A run's plan may be large, and matters here only for a replay.
        commands=Commands(store.place, store.plan(run_id).spec if is_replayed else None),
        is_replaced=browsing.position_of(store, run_id, result.id) < 0,
        wait=waits.waiting(store, result.id).get(result.id) if is_live else None,
        pending=store.pending_message(result) if is_live else None,
        reviews=reviews.of_conversation(store, result.id),
        can_chat=service.folder.path is not None,
    )


@router.post("/conversations/{name}/turns")
def take_turn(
    service: CurrentService, request: Request, workspace: Workspace, name: str
) -> Response:
    try:
        _, result = service.store.conversation(name, workspace)
    except NotFound:
        if service.store.find_replaced(name, workspace) is None:
            raise
        raise waits.NotWaiting("The run was resumed, and began this conversation again.") from None
    message, index = form_text(request, "message"), form_number(request, "turn")
    is_duplicate = any(
        turn.index == index and turn.user == message.strip() for turn in result.turns
    )
    if not is_duplicate:
        waits.submit(service.store, result.id, message, index)
    return redirect(request, f"/conversations/{result.id}#end")
