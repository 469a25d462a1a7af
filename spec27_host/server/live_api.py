"""The routes that open, message and close a live conversation, from a client in any language."""

from typing import Annotated, Any
from uuid import UUID

import msgspec
from fastapi import APIRouter, Response
from pydantic import BaseModel, BeforeValidator, Field, StrictBool, StrictInt

from spec27_host.records.events import Listener
from spec27_host.records.transcript import Ending, for_output
from spec27_host.runtime.opening import Opening as Start
from spec27_host.server import bodies
from spec27_host.server.bodies import documented
from spec27_host.server.errors import json_response
from spec27_host.server.live import LiveConversation
from spec27_host.server.operator_api import Text
from spec27_host.server.reply_stream import stream_turn
from spec27_host.server.runs_api import Name
from spec27_host.server.service import CurrentService
from spec27_host.threads import in_daemon_thread

router = APIRouter(prefix="/v1/workspaces/{workspace}/conversations", tags=["live conversations"])


def _as_integer(value: object) -> object:
    """Turn 2.0 into 2. JSON Schema calls both integers, and some languages send only floats."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Count = Annotated[StrictInt, Field(ge=0), BeforeValidator(_as_integer)]


class Opening(BaseModel, extra="forbid"):
    agent: Name = Field(description="Its path in the server's folder. For a command, its spec's.")
    instructions: Text | None = None
    context: dict[str, Any] = Field({}, description="The agent's `context.data`.")
    given: dict[str, Any] = Field({}, description="Passed to `setup` of the fixture and services.")


class Branching(BaseModel, extra="forbid"):
    turns: Count | None = Field(None, description="How many turns to keep. The default is all.")
    live: StrictBool = Field(False, description="Play those turns again with their side effects.")


class Message(BaseModel, extra="forbid"):
    message: Text
    stream: StrictBool = Field(False, description="Answer with server-sent events.")


@router.post("", **documented(bodies.Transcript, 201))
async def open_conversation(service: CurrentService, workspace: str, opening: Opening) -> Response:
    service.require_serving()
    context = {"instructions": opening.instructions, "data": opening.context}
    # Not in the shared pool of threads, which a store that does not answer can fill.
    agent = await in_daemon_thread(lambda: service.agent(workspace, opening.agent))
    start = Start(agent, context, given=opening.given).branch(None)
    chat = await service.live.open(LiveConversation(workspace, opening.agent), start)
    return json_response(for_output(chat.transcript), 201)


@router.post("/{conversation_id}/messages", **documented(bodies.SentTurn, streams=True))
async def send_message(
    service: CurrentService, workspace: str, conversation_id: UUID, body: Message
) -> Response:
    """Send a message, and return the turn.

    If the agent broke the conversation, `reply` is null and `ending` says how.
    """
    service.require_serving()

    async def send(listener: Listener | None = None) -> dict[str, Any]:
        name = str(conversation_id)
        with service.live.use(workspace, name) as conversation:
            turn = await service.live.send(workspace, name, body.message, listener)
        transcript, is_broken = conversation.chat.transcript, turn.reply is None
        return msgspec.structs.asdict(turn) | {
            "ending": transcript.ending if is_broken else None,
            "error": transcript.error if is_broken else None,
        }

    return await stream_turn(send) if body.stream else json_response(await send())


@router.post("/{conversation_id}/branches", **documented(bodies.Transcript, 201))
async def branch_conversation(
    service: CurrentService,
    workspace: str,
    conversation_id: UUID,
    branching: Branching | None = None,
) -> Response:
    """Open a new conversation that continues from the first `turns` turns of this one."""
    service.require_serving()
    branching = branching or Branching(turns=None, live=False)
    name, turns = str(conversation_id), branching.turns
    chat = await service.live.branch(workspace, name, turns, live=branching.live)
    return json_response(for_output(chat.transcript), 201)


@router.post("/{conversation_id}/store", **documented(bodies.StoredConversation, 201))
async def store_conversation(
    service: CurrentService, workspace: str, conversation_id: UUID
) -> Response:
    """Close a conversation, and store it as a run of its own, to be reviewed or reopened.

    This request is safe to repeat.
    """
    name = str(conversation_id)
    run_id = await service.store_chat(workspace, name)
    return json_response(bodies.StoredConversation(run_id, name), 201)


@router.get("/{conversation_id}", **documented(bodies.Transcript))
async def read_conversation(
    service: CurrentService, workspace: str, conversation_id: UUID
) -> Response:
    with service.live.use(workspace, str(conversation_id)) as conversation:
        return json_response(for_output(conversation.chat.transcript))


@router.delete("/{conversation_id}", **documented(bodies.Transcript))
async def close_conversation(
    service: CurrentService, workspace: str, conversation_id: UUID
) -> Response:
    """Close a conversation, and return its transcript. This does not store the conversation."""
    with service.live.use(workspace, str(conversation_id)) as conversation:
        await conversation.chat.close(Ending.FINISHED)
        return json_response(for_output(conversation.chat.transcript))
