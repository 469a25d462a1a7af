"""The routes for human turns, reviews and the arena.

They have AgentClash's paths, bodies and statuses. AgentClash calls a conversation a *run agent*, so
`run_agent_id` is a conversation's id.
"""

from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Request, Response
from pydantic import AliasChoices, BaseModel, Field

from spec27_host.records.results import Wait
from spec27_host.records.transcript import Turn
from spec27_host.runs import calibration, voting
from spec27_host.server import bodies
from spec27_host.server.bodies import documented
from spec27_host.server.errors import json_response
from spec27_host.server.service import CurrentService
from spec27_host.server.sessions import derive_from_token
from spec27_host.store import arena, reviews, waits
from spec27_host.store.store import NotFound, Store

router = APIRouter(prefix="/v1", tags=["operators"])

_WORKSPACE = "/workspaces/{workspace}"
_TURNS = _WORKSPACE + "/runs/{run_id}/run-agents/{run_agent_id}/turns"
MAX_NOTES = 10_000
Index = Annotated[int, Field(ge=0, le=2**31 - 1)]
Text = Annotated[str, Field(max_length=2**20)]


class HumanTurn(BaseModel):
    message: Text = Field(json_schema_extra={"pattern": r"\S"})
    turn_index: Index | None = Field(
        None,
        validation_alias=AliasChoices("turn_index", "turn"),
        description="If given, the message is refused unless this is the turn that is waiting.",
    )


class Review(BaseModel):
    run_agent_id: UUID
    turn_index: Index = 0
    score: Annotated[float, Field(ge=1, le=5, strict=True)]
    rubric_key: Annotated[str, Field(max_length=200)] | None = None
    notes: Annotated[str, Field(max_length=MAX_NOTES)] | None = None


class Vote(BaseModel):
    task_id: UUID
    winner_run_agent_id: UUID
    rubric_scores: dict[Text, float] | None = None


def _conversation_id(store: Store, workspace: str, run_id: UUID, run_agent_id: UUID) -> str:
    """Return a conversation's id. Raises NotFound unless it is in this workspace and this run."""
    owner, result = store.conversation(str(run_agent_id), workspace)
    if owner != str(run_id):
        raise NotFound(f"The run {run_id} has no conversation {run_agent_id}.")
    return result.id


@router.post(_TURNS, **documented(bodies.Done, 202))
def submit_turn(
    service: CurrentService, workspace: str, run_id: UUID, run_agent_id: UUID, turn: HumanTurn
) -> Response:
    name = _conversation_id(service.store, workspace, run_id, run_agent_id)
    waits.submit(service.store, name, turn.message, turn.turn_index)
    return json_response({"status": "submitted"}, 202)


@router.get(_TURNS + "/status", **documented(bodies.TurnStatus))
def turn_status(
    service: CurrentService, workspace: str, run_id: UUID, run_agent_id: UUID
) -> Response:
    name = _conversation_id(service.store, workspace, run_id, run_agent_id)
    wait = waits.waiting(service.store, name).get(name)
    return json_response(wait.status() if wait else {"awaiting_human": False})


def reviewer(request: Request) -> str:
    """Return the reviewer's id for a request. Each token has one id, which does not reveal it."""
    return str(UUID(derive_from_token(request.state.csrf, "reviewer")[:32]))


@router.post(_WORKSPACE + "/calibration-reviews", **documented(bodies.Done, 201))
def add_review(
    service: CurrentService, request: Request, workspace: str, review: Review
) -> Response:
    written = reviews.Review(
        run_agent_id=str(review.run_agent_id),
        turn_index=review.turn_index,
        score=review.score,
        rubric_key=review.rubric_key or "",
        notes=review.notes or "",
        reviewer_user_id=reviewer(request),
    )
    reviews.add(service.store, workspace, written)
    return json_response({"status": "created"}, 201)


@router.get(_WORKSPACE + "/calibration-reviews", **documented(bodies.ReviewList))
def list_reviews(service: CurrentService, workspace: str) -> Response:
    return json_response({"items": reviews.newest(service.store, workspace, 100)})


@router.get(_WORKSPACE + "/calibration-queue", **documented(bodies.ReviewQueue))
def review_queue(service: CurrentService, workspace: str) -> Response:
    found = reviews.queue(service.store, workspace, 100)
    return json_response({"items": [bodies.Queued(result.id, result.case) for result in found]})


@router.get(_WORKSPACE + "/calibration-agreement", **documented(calibration.Agreement))
def agreement(service: CurrentService, workspace: str) -> Response:
    return json_response(calibration.agreement(service.store, workspace))


@router.get(_WORKSPACE + "/arena/tasks", **documented(bodies.TaskList))
def arena_tasks(service: CurrentService, workspace: str) -> Response:
    return json_response({"items": arena.pending(service.store, workspace)})


@router.post(_WORKSPACE + "/arena/votes", **documented(bodies.Done, 201))
def arena_vote(service: CurrentService, workspace: str, vote: Vote) -> Response:
    task, winner = str(vote.task_id), str(vote.winner_run_agent_id)
    voting.vote(service.store, workspace, task, winner, vote.rubric_scores)
    return json_response({"status": "recorded"}, 201)


@router.get(_WORKSPACE + "/arena/ranking", **documented(bodies.Ranking))
def arena_ranking(service: CurrentService, workspace: str) -> Response:
    return json_response({"items": voting.ranking(service.store, workspace)})


@router.get(
    "/replays/{run_agent_id}/transcript", **documented(bodies.ReplayTranscript, 200, 202, 409)
)
def transcript(service: CurrentService, request: Request, run_agent_id: UUID) -> Response:
    """Return a conversation's turns.

    The status is 200 once the conversation has ended, 202 while it is under way, and 409 if it was
    broken or cut short.
    """
    store = service.store
    run_id, result = store.conversation(str(run_agent_id), request.state.workspace)
    wait = waits.waiting(store, result.id).get(result.id)
    if result.ending is None and store.run(run_id).status == "running":
        state, status, code = "pending", "executing", 202
    elif result.is_complete:
        state, status, code = "ready", "completed", 200
    else:
        state, status, code = "errored", "failed", 409
    turns = [_turn_output(turn) for turn in result.turns]
    if wait:
        turns.append(_turn_output(wait.as_turn(), wait))
    about = {"state": state, "run_id": run_id, "run_agent_id": result.id}
    return json_response(
        {**about, "run_agent_status": status, "turn_count": len(turns), "turns": turns}, code
    )


def _turn_output(turn: Turn, wait: Wait | None = None) -> dict[str, object]:
    return {
        "turn_index": turn.index,
        "phase_id": turn.phase,
        "actor": turn.actor,
        "user_message": turn.user,
        "assistant_message": turn.reply or "",
        "mismatch": turn.mismatch,
        "completed": turn.reply is not None,
        "awaiting_human": wait is not None,
        "awaiting_human_hint": (wait and wait.prompt_hint) or "",
        "user_simulated": turn.actor == "llm",
    }
