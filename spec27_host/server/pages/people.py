"""The pages for reviews and for the arena."""

from fastapi import APIRouter, Response

from spec27_host.runs import calibration, voting
from spec27_host.server.operator_api import reviewer
from spec27_host.server.pages.common import PAGE_SIZE, SignedIn, Visit, query
from spec27_host.server.runs_api import Offset
from spec27_host.store import arena, reviews

router = APIRouter(include_in_schema=False)

_MAX_SKIPPED = 1000
_NEWEST_REVIEWS = 20


@router.get("/reviews")
def review_queue(visit: SignedIn, skip: Offset = 0) -> Response:
    store, skip = visit.store, min(skip, _MAX_SKIPPED)
    queue = reviews.queue(store, visit.workspace, skip + PAGE_SIZE)[skip:]
    newest = reviews.newest(store, visit.workspace, _NEWEST_REVIEWS)
    return visit.render(
        "reviews",
        queue=queue,
        is_longer=len(queue) == PAGE_SIZE,
        skip=skip,
        agreement=calibration.agreement(store, visit.workspace),
        newest=newest,
        reviewed=reviews.results(store, [review.run_agent_id for review in newest]),
    )


@router.post("/reviews/{name}")
def review(visit: SignedIn, name: str) -> Response:
    """Save a review. A form that has the id of an earlier review corrects that review."""
    written = reviews.Review(
        id=visit.form_id("id"),
        run_agent_id=name,
        score=visit.form_number("score"),
        notes=visit.form_text("notes")[:10_000],
        reviewer_user_id=reviewer(visit.request),
    )
    reviews.add(visit.store, visit.workspace, written)
    if visit.form_text("back").startswith("/conversations/"):
        return visit.redirect(f"/conversations/{written.run_agent_id}#reviews")
    return visit.redirect(_with_skip(visit, "/reviews"))


@router.get("/arena")
def arena_page(visit: SignedIn, skip: Offset = 0) -> Response:
    task = next(iter(arena.pending(visit.store, visit.workspace, 1, skip)), None)
    ids = {"left": task.left_run_agent_id, "right": task.right_run_agent_id} if task else {}
    sides = {side: visit.store.conversation(name)[1].turns for side, name in ids.items()}
    return visit.render("arena", task=task, sides=sides, skip=skip)


@router.get("/arena/ranking")
def ranking(visit: SignedIn) -> Response:
    """Show the agents' ratings.

    They have their own page, because seeing them change after a vote would reveal that pair's
    agents.
    """
    return visit.render("ranking", ranking=voting.ranking(visit.store, visit.workspace))


@router.post("/arena/{task}")
def vote(visit: SignedIn, task: str) -> Response:
    try:
        voting.vote(visit.store, visit.workspace, task, visit.form_text("winner"))
    except arena.AlreadyVoted as error:
        if not error.is_same_vote:
            raise
    return visit.redirect(_with_skip(visit, "/arena"))


def _with_skip(visit: Visit, path: str) -> str:
    """Add the form's `skip` to a path, so that skipped items stay skipped on the next page."""
    skipped = visit.form_number("skip") if visit.form_text("skip") else 0
    return path + query(skip=skipped) if skipped else path
