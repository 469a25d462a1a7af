"""AgentClash's routes, with its paths, bodies and statuses. A run agent is a conversation."""

from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Request, Response
from pydantic import AliasChoices, BaseModel, Field

from spec27_host.records.results import Wait
from spec27_host.records.transcript import Turn
from spec27_host.runs import calibration, voting
from spec27_host.server import bodies
from spec27_host.server.bodies import answers
from spec27_host.server.errors import reply
from spec27_host.server.guard import derive
from spec27_host.server.service import Served
from spec27_host.store import arena, reviews, waits
from spec27_host.store.store import NotFound, Store

router = APIRouter(prefix="/v1", tags=["operators"])

_WORKSPACE = "/workspaces/{workspace}"
_TURNS = _WORKSPACE + "/runs/{run_id}/run-agents/{run_agent_id}/turns"
Index = Annotated[int, Field(ge=0, le=2**31 - 1)]
Text = Annotated[str, Field(max_length=2**20)]


class HumanTurn(BaseModel):
    message: Text = Field(json_schema_extra={"pattern": r"\S"})
    turn_index: Index | None = Field(
        None,
        validation_alias=AliasChoices("turn_index", "turn"),
        description="If given, any other turn refuses it.",
    )


class Review(BaseModel):
    run_agent_id: UUID
    turn_index: Index = 0
    score: Annotated[float, Field(ge=1, le=5, strict=True)]
    rubric_key: Annotated[str, Field(max_length=200)] | None = None
    notes: Annotated[str, Field(max_length=10_000)] | None = None


class Vote(BaseModel):
    task_id: UUID
    winner_run_agent_id: UUID
    rubric_scores: dict[Text, float] | None = None


def _conversation(store: Store, workspace: str, run_id: UUID, run_agent_id: UUID) -> str:
    owner, result = store.conversation(str(run_agent_id), workspace)
    if owner != str(run_id):
        raise NotFound(f"The run {run_id} has no conversation {run_agent_id}.")
    return result.id


@router.post(_TURNS, status_code=202, responses=answers(bodies.Done, 202))
def submit_turn(
    service: Served, workspace: str, run_id: UUID, run_agent_id: UUID, turn: HumanTurn
) -> Response:
    name = _conversation(service.store, workspace, run_id, run_agent_id)
    waits.submit(service.store, name, turn.message, turn.turn_index)
    return reply({"status": "submitted"}, 202)


@router.get(_TURNS + "/status", responses=answers(bodies.TurnStatus))
def turn_status(service: Served, workspace: str, run_id: UUID, run_agent_id: UUID) -> Response:
    name = _conversation(service.store, workspace, run_id, run_agent_id)
    wait = waits.waiting(service.store, name).get(name)
    return reply(wait.status() if wait else {"awaiting_human": False})


def reviewer(request: Request) -> str:
    """One id for each token, which does not give the token away."""
    return str(UUID(derive(request.state.csrf, "reviewer")[:32]))


@router.post(
    _WORKSPACE + "/calibration-reviews", status_code=201, responses=answers(bodies.Done, 201)
)
def add_review(service: Served, request: Request, workspace: str, review: Review) -> Response:
    written = reviews.Review(
        run_agent_id=str(review.run_agent_id),
        turn_index=review.turn_index,
        score=review.score,
        rubric_key=review.rubric_key or "",
        notes=review.notes or "",
        reviewer_user_id=reviewer(request),
    )
    reviews.add(service.store, workspace, written)
    return reply({"status": "created"}, 201)


@router.get(_WORKSPACE + "/calibration-reviews", responses=answers(bodies.ReviewList))
def list_reviews(service: Served, workspace: str) -> Response:
    return reply({"items": reviews.newest(service.store, workspace, 100)})


@router.get(_WORKSPACE + "/calibration-queue", responses=answers(bodies.ReviewQueue))
def review_queue(service: Served, workspace: str) -> Response:
    found = reviews.queue(service.store, workspace, 100)
    return reply({"items": [{"run_agent_id": result.id, "case": result.case} for result in found]})


@router.get(_WORKSPACE + "/calibration-agreement", responses=answers(calibration.Agreement))
def agreement(service: Served, workspace: str) -> Response:
    return reply(calibration.agreement(service.store, workspace))


@router.get(_WORKSPACE + "/arena/tasks", responses=answers(bodies.TaskList))
def arena_tasks(service: Served, workspace: str) -> Response:
    return reply({"items": arena.pending(service.store, workspace)})


@router.post(_WORKSPACE + "/arena/votes", status_code=201, responses=answers(bodies.Done, 201))
def arena_vote(service: Served, workspace: str, vote: Vote) -> Response:
    task, winner = str(vote.task_id), str(vote.winner_run_agent_id)
    voting.vote(service.store, workspace, task, winner, vote.rubric_scores)
    return reply({"status": "recorded"}, 201)


@router.get(_WORKSPACE + "/arena/ranking", responses=answers(bodies.Ranking))
def arena_ranking(service: Served, workspace: str) -> Response:
    return reply({"items": voting.ranking(service.store, workspace)})


@router.get(
    "/replays/{run_agent_id}/transcript",
    responses=answers(bodies.ReplayTranscript, 200, 202, 409),
)
def transcript(service: Served, request: Request, run_agent_id: UUID) -> Response:
    """The status is 200 once it has ended, 202 while under way, and 409 if broken or cut short."""
    store = service.store
    run_id, result = store.conversation(str(run_agent_id), request.state.workspace)
    wait = waits.waiting(store, result.id).get(result.id)
    if result.ending is None and store.run(run_id).status == "running":
        state, status, code = "pending", "executing", 202
    elif result.is_complete:
        state, status, code = "ready", "completed", 200
    else:
        state, status, code = "errored", "failed", 409
    turns = [_turn(turn) for turn in result.turns]
    turns += [_turn(wait.as_turn(), wait)] if wait else []
    about = {"state": state, "run_id": run_id, "run_agent_id": result.id}
    return reply(
        {**about, "run_agent_status": status, "turn_count": len(turns), "turns": turns}, code
    )


def _turn(turn: Turn, wait: Wait | None = None) -> dict[str, object]:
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
