"""The pages for reviews and for the arena."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from spec27_host.records.errors import ConfigError
from spec27_host.records.results import JUDGED_KINDS
from spec27_host.runs import calibration, voting
from spec27_host.server.operator_api import MAX_NOTES, reviewer
from spec27_host.server.pages.common import PAGE_SIZE, SignedIn, Visit, query
from spec27_host.store import arena, reviews

router = APIRouter(include_in_schema=False)

_MAX_SKIPPED = 500
_ID_CHARACTERS = 8
_NEWEST_REVIEWS = 20
Skip = Annotated[str, Query(max_length=10_000)]


class Skipped:
    """The items that a person has skipped. A page's address has the starts of their ids."""

    def __init__(self, text: str) -> None:
        self.starts = [each for each in text.split(".") if each][-_MAX_SKIPPED:]

    def __contains__(self, id: str) -> bool:
        return id[:_ID_CHARACTERS] in self.starts

    def __str__(self) -> str:
        return ".".join(self.starts)

    def query(self, *more: str) -> str:
        """Return the query of a page on which these items, and any `more`, are skipped."""
        return query(skip=".".join([*self.starts, *(id[:_ID_CHARACTERS] for id in more)]))


@router.get("/reviews")
def review_queue(visit: SignedIn, skip: Skip = "") -> Response:
    store, skipped = visit.store, Skipped(skip)
    found = reviews.queue(store, visit.workspace, len(skipped.starts) + PAGE_SIZE)
    queue = [result for result in found if result.id not in skipped][:PAGE_SIZE]
    newest = reviews.newest(store, visit.workspace, _NEWEST_REVIEWS)
    return visit.render(
        "reviews",
        queue=queue,
        asked=[c.name for result in queue[:1] for c in result.checks if c.kind in JUDGED_KINDS],
        is_longer=len(queue) == PAGE_SIZE,
        skipped=skipped,
        has_skipped=len(found) > len(queue),
        agreement=calibration.agreement(store, visit.workspace),
        newest=newest,
        reviewed=reviews.results(store, [review.run_agent_id for review in newest]),
    )


@router.post("/reviews/{name}")
def review(visit: SignedIn, name: str) -> Response:
    """Save a review. A form that has the id of an earlier review corrects that review."""
    if len(notes := visit.form_text("notes")) > MAX_NOTES:
        raise ConfigError(f"Notes may have up to {MAX_NOTES:,} characters. Shorten them.")
    written = reviews.Review(
        id=visit.form_id("review"),
        run_agent_id=name,
        score=visit.form_number("score"),
        notes=notes,
        reviewer_user_id=reviewer(visit.request),
    )
    reviews.add(visit.store, visit.workspace, written, visit.form_text("seen"))
    if visit.form_text("back").startswith("/conversations/"):
        return visit.redirect(f"/conversations/{written.run_agent_id}#reviews")
    return visit.redirect(_with_skip(visit, "/reviews"))


@router.get("/arena")
def arena_page(visit: SignedIn, skip: Skip = "") -> Response:
    return _pair_page(visit, Skipped(skip))


@router.get("/arena/ranking")
def ranking(visit: SignedIn) -> Response:
    """Show the agents' ratings.

    They have their own page, because seeing them change after a vote would reveal that pair's
    agents.
    """
    return visit.render("ranking", ranking=voting.ranking(visit.store, visit.workspace))


@router.get("/arena/{task}")
def one_pair(visit: SignedIn, task: str, skip: Skip = "") -> Response:
    """Show a pair with its vote. That page takes no vote, so a double click cannot cast another."""
    return _pair_page(
        visit, Skipped(skip), *arena.with_its_vote(visit.store, visit.workspace, task)
    )


def _pair_page(
    visit: Visit, skipped: Skipped, task: arena.Task | None = None, vote: str | None = None
) -> Response:
    found = arena.pending(visit.store, visit.workspace, len(skipped.starts) + 1)
    following = next((each for each in found if each.id not in skipped), None)
    task = task or following
    ids = {"left": task.left_run_agent_id, "right": task.right_run_agent_id} if task else {}
    sides = {side: visit.store.conversation(name)[1].turns for side, name in ids.items()}
    left = {"following": following, "has_skipped": bool(found)}
    return visit.render("arena", task=task, vote=vote, sides=sides, skipped=skipped, **left)


@router.post("/arena/{task}")
def vote(visit: SignedIn, task: str) -> Response:
    winner, is_undone = visit.form_text("winner"), bool(visit.form_text("undo"))
    try:
        voting.vote(visit.store, visit.workspace, task, winner, is_undone=is_undone)
    except arena.AlreadyVoted as error:
        if not error.is_same_vote:
            raise
    return visit.redirect(_with_skip(visit, f"/arena/{task}"))


def _with_skip(visit: Visit, path: str) -> str:
    """Add the form's `skip` to a path, so that skipped items stay skipped on the next page."""
    return (path + Skipped(visit.form_text("skip")).query()).removesuffix("?")
