"""The pages for reviews and for the arena."""

from fastapi import APIRouter, Request, Response

from spec27_host.runs import calibration, voting
from spec27_host.server.operator_api import reviewer
from spec27_host.server.pages.common import (
    PAGE_SIZE,
    Workspace,
    form_id,
    form_number,
    form_text,
    query,
    redirect,
    render,
)
from spec27_host.server.runs_api import Offset
from spec27_host.server.service import CurrentService
from spec27_host.store import arena, reviews

router = APIRouter(include_in_schema=False)

_MAX_SKIPPED = 1000
_NEWEST_REVIEWS = 20


@router.get("/reviews")
def review_queue(
    service: CurrentService, request: Request, workspace: Workspace, skip: Offset = 0
) -> Response:
    store, skip = service.store, min(skip, _MAX_SKIPPED)
    queue = reviews.queue(store, workspace, skip + PAGE_SIZE)[skip:]
    newest = reviews.newest(store, workspace, _NEWEST_REVIEWS)
    return render(
        request,
        "reviews",
        queue=queue,
        is_longer=len(queue) == PAGE_SIZE,
        skip=skip,
        agreement=calibration.agreement(store, workspace),
        newest=newest,
        reviewed=reviews.results(store, [review.run_agent_id for review in newest]),
    )


@router.post("/reviews/{name}")
def review(service: CurrentService, request: Request, workspace: Workspace, name: str) -> Response:
    """Save a review. A form that has the id of an earlier review corrects that review."""
    written = reviews.Review(
        id=form_id(request, "id"),
        run_agent_id=name,
        score=form_number(request, "score"),
        notes=form_text(request, "notes")[:10_000],
        reviewer_user_id=reviewer(request),
    )
    reviews.add(service.store, workspace, written)
    if form_text(request, "back").startswith("/conversations/"):
        return redirect(request, f"/conversations/{written.run_agent_id}#reviews")
    return redirect(request, _with_skip(request, "/reviews"))


@router.get("/arena")
def arena_page(
    service: CurrentService, request: Request, workspace: Workspace, skip: Offset = 0
) -> Response:
    store = service.store
    task = next(iter(arena.pending(store, workspace, 1, skip)), None)
    ids = {"left": task.left_run_agent_id, "right": task.right_run_agent_id} if task else {}
    sides = {side: store.conversation(name)[1].turns for side, name in ids.items()}
    return render(request, "arena", task=task, sides=sides, skip=skip)


@router.get("/arena/ranking")
def ranking(service: CurrentService, request: Request, workspace: Workspace) -> Response:
    """Show the agents' ratings.

    They have their own page, because seeing them change after a vote would reveal that pair's
    agents.
    """
    return render(request, "ranking", ranking=voting.ranking(service.store, workspace))


@router.post("/arena/{task}")
def vote(service: CurrentService, request: Request, workspace: Workspace, task: str) -> Response:
    try:
        voting.vote(service.store, workspace, task, form_text(request, "winner"))
    except arena.AlreadyVoted as error:
        if not error.is_same_vote:
            raise
    return redirect(request, _with_skip(request, "/arena"))


def _with_skip(request: Request, path: str) -> str:
    """Add the form's `skip` to a path, so that skipped items stay skipped on the next page."""
    skipped = form_number(request, "skip") if form_text(request, "skip") else 0
    return path + query(skip=skipped) if skipped else path
