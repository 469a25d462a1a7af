"""Open, message and close a conversation: the embedding API, for any language."""

import uuid
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from anyio import to_thread
from fastapi import APIRouter, Response
from pydantic import BaseModel, Field, StrictBool, StrictInt

from spec27_host.records.errors import AgentError
from spec27_host.records.transcript import Ending, for_output
from spec27_host.server.errors import reply
from spec27_host.server.operator_api import Text
from spec27_host.server.runs_api import Name
from spec27_host.server.service import Served

router = APIRouter(prefix="/v1/workspaces/{workspace}/conversations", tags=["live conversations"])


class Opening(BaseModel, extra="forbid"):
    agent: Name = Field(description="Its path within the server's folder.")
    instructions: Text | None = None
    context: dict[str, Any] = Field({}, description="The agent's `context.data`.")
    given: dict[str, Any] = Field({}, description="For the `setup` of its fixture and services.")


class Branching(BaseModel, extra="forbid"):
    turns: Annotated[StrictInt, Field(ge=0)] | None = Field(None, description="All, by default.")
    live: StrictBool = Field(False, description="Play those turns again with their side effects.")


class Message(BaseModel, extra="forbid"):
    message: Text


@router.post("", status_code=201)
async def open_conversation(service: Served, workspace: str, opening: Opening) -> Response:
    context = {
        "conversation_id": str(uuid.uuid4()),
        "instructions": opening.instructions,
        "data": opening.context,
    }
    agent = await to_thread.run_sync(service.agent, opening.agent)
    chat = await service.live.open(workspace, agent, context, opening.given)
    return reply(for_output(chat.transcript), 201)


@router.post("/{conversation_id}/messages")
async def send_message(
    service: Served, workspace: str, conversation_id: uuid.UUID, said: Message
) -> Response:
    """The turn. If the agent broke the conversation, `reply` is null and `ending` says how."""
    with service.live.use(workspace, str(conversation_id)) as chat:
        turn = None
        with suppress(AgentError):
            turn = await chat.send(said.message)
        transcript = chat.transcript
        end = (
            {"ending": None, "error": None}
            if turn
            else {"ending": transcript.ending, "error": transcript.error}
        )
        return reply(msgspec.structs.asdict(turn or transcript.turns[-1]) | end)


@router.post("/{conversation_id}/branches", status_code=201)
async def branch_conversation(
    service: Served, workspace: str, conversation_id: uuid.UUID, branching: Branching | None = None
) -> Response:
    """A new conversation that stands where this one stood after its first turns."""
    branching = branching or Branching(turns=None, live=False)
    name, turns = str(conversation_id), branching.turns
    chat = await service.live.branch(workspace, name, turns, live=branching.live)
    return reply(for_output(chat.transcript), 201)


@router.get("/{conversation_id}")
async def read_conversation(
    service: Served, workspace: str, conversation_id: uuid.UUID
) -> Response:
    with service.live.use(workspace, str(conversation_id)) as chat:
        return reply(for_output(chat.transcript))


@router.delete("/{conversation_id}")
async def close_conversation(
    service: Served, workspace: str, conversation_id: uuid.UUID
) -> Response:
    """Returns the transcript, which is not stored."""
    with service.live.use(workspace, str(conversation_id)) as chat:
        await chat.close(Ending.FINISHED)
        return reply(for_output(chat.transcript))
