"""A stored conversation's page, on which a person can also write the user's next message."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from spec27_host.records.results import Result
from spec27_host.reports.commands import Commands
from spec27_host.server.pages.common import SignedIn, Visit
from spec27_host.store import browsing, reviews, waits
from spec27_host.store.store import NotFound

router = APIRouter(include_in_schema=False)


@router.get("/conversations/{name}")
def conversation(visit: SignedIn, name: str) -> Response:
    store = visit.store
    try:
        run_id, result = store.conversation(name, visit.workspace)
    except NotFound:
        # Resuming a run replaces its unfinished conversations, so look for the replacement.
        if (place := store.find_replaced(name, visit.workspace)) is None:
            raise
        return visit.redirect("/runs/{}/at/{}".format(*place))
    run = store.run(run_id)
    is_replayed = result.replayed or result.is_replay_miss
    is_live = result.ending is None and run.status == "running"
    position = browsing.position_of(store, run_id, result.id)
    return visit.render(
        "replay",
        run=run,
        result=result,
        # A run's plan may be large, and matters here only for a replay.
        commands=Commands(store.place, store.plan(run_id).spec if is_replayed else None),
        is_replaced=position < 0,
        began_again=position in run.replaced.values(),
        wait=waits.waiting(store, result.id).get(result.id) if is_live else None,
        pending=store.pending_message(result) if is_live else None,
        reviews=reviews.of_conversation(store, result.id),
        can_chat=visit.service.folder.path is not None,
    )


def _awaited(visit: Visit, name: str) -> Result:
    """Return the conversation that a person wants to answer."""
    try:
        result: Result = visit.store.conversation(name, visit.workspace)[1]
    except NotFound:
        if visit.store.find_replaced(name, visit.workspace) is None:
            raise
        raise waits.NotWaiting("The run was resumed, and began this conversation again.") from None
    return result


@router.get("/conversations/{name}/turns/{index}")
def why_closed(visit: SignedIn, name: str, index: int) -> Response:
    """Say why a turn no longer waits for a person, for a page whose form has just closed."""
    try:
        why = waits.why_not_waiting(visit.store, _awaited(visit, name).id, index)
    except waits.NotWaiting as error:
        why = str(error)
    return PlainTextResponse(why.removesuffix(f" {waits.NOT_WAITING}"))


@router.post("/conversations/{name}/turns")
def take_turn(visit: SignedIn, name: str) -> Response:
    result = _awaited(visit, name)
    message, index = visit.form_text("message"), visit.form_number("turn")
    is_duplicate = any(
        turn.index == index and turn.user == message.strip() for turn in result.turns
    )
    if not is_duplicate:
        waits.submit(visit.store, result.id, message, index)
    return visit.redirect(f"/conversations/{result.id}#end")
