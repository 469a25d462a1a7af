"""Open, message and close a conversation: the embedding API, for any language."""

import uuid
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Response
from pydantic import BaseModel, BeforeValidator, Field, StrictBool, StrictInt

from spec27_host.records.events import Listener
from spec27_host.records.transcript import Ending, for_output
from spec27_host.runs import stored_chat
from spec27_host.server import bodies
from spec27_host.server.bodies import answers
from spec27_host.server.errors import reply
from spec27_host.server.operator_api import Text
from spec27_host.server.reply_stream import streamed
from spec27_host.server.runs_api import Name
from spec27_host.server.service import Served
from spec27_host.threads import in_daemon_thread

router = APIRouter(prefix="/v1/workspaces/{workspace}/conversations", tags=["live conversations"])


def _as_integer(value: object) -> object:
    """JSON Schema counts 2.0 as an integer, and some languages write every number that way."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Count = Annotated[StrictInt, Field(ge=0), BeforeValidator(_as_integer)]


class Opening(BaseModel, extra="forbid"):
    agent: Name = Field(description="Its path within the server's folder.")
    instructions: Text | None = None
    context: dict[str, Any] = Field({}, description="The agent's `context.data`.")
    given: dict[str, Any] = Field({}, description="For the `setup` of its fixture and services.")


class Branching(BaseModel, extra="forbid"):
    turns: Count | None = Field(None, description="All, by default.")
    live: StrictBool = Field(False, description="Play those turns again with their side effects.")


class Message(BaseModel, extra="forbid"):
    message: Text
    stream: StrictBool = Field(False, description="Answer with server-sent events.")


@router.post("", status_code=201, responses=answers(bodies.Transcript, 201))
async def open_conversation(service: Served, workspace: str, opening: Opening) -> Response:
    service.require_serving()
    context = {
        "conversation_id": str(uuid.uuid4()),
        "instructions": opening.instructions,
        "data": opening.context,
    }
    # Not in the shared pool of threads, which a store that does not answer can fill.
    agent = await in_daemon_thread(lambda: service.agent(opening.agent))
    asked = stored_chat.Opening(opening.agent, agent, context, opening.given)
    return reply(for_output((await service.live.open(workspace, asked)).transcript), 201)


@router.post("/{conversation_id}/messages", responses=answers(bodies.SentTurn, streams=True))
async def send_message(
    service: Served, workspace: str, conversation_id: uuid.UUID, said: Message
) -> Response:
    """The turn. If the agent broke the conversation, `reply` is null and `ending` says how."""
    service.require_serving()

    async def send(listener: Listener | None = None) -> dict[str, Any]:
        with service.live.use(workspace, name := str(conversation_id)) as held:
            turn = await service.live.send(workspace, name, said.message, listener)
        transcript, is_broken = held.chat.transcript, turn.reply is None
        return msgspec.structs.asdict(turn) | {
            "ending": transcript.ending if is_broken else None,
            "error": transcript.error if is_broken else None,
        }

    return await streamed(send) if said.stream else reply(await send())


@router.post(
    "/{conversation_id}/branches", status_code=201, responses=answers(bodies.Transcript, 201)
)
async def branch_conversation(
    service: Served, workspace: str, conversation_id: uuid.UUID, branching: Branching | None = None
) -> Response:
    """A new conversation that stands where this one stood after its first turns."""
    service.require_serving()
    branching = branching or Branching(turns=None, live=False)
    name, turns = str(conversation_id), branching.turns
    chat = await service.live.branch(workspace, name, turns, live=branching.live)
    return reply(for_output(chat.transcript), 201)


@router.post(
    "/{conversation_id}/store", status_code=201, responses=answers(bodies.StoredConversation, 201)
)
async def store_conversation(
    service: Served, workspace: str, conversation_id: uuid.UUID
) -> Response:
    """Close it, and store it as a run of its own, to be reviewed or reopened. Safe to repeat."""
    name = str(conversation_id)
    return reply(bodies.StoredConversation(await service.store_chat(workspace, name), name), 201)


@router.get("/{conversation_id}", responses=answers(bodies.Transcript))
async def read_conversation(
    service: Served, workspace: str, conversation_id: uuid.UUID
) -> Response:
    with service.live.use(workspace, str(conversation_id)) as held:
        return reply(for_output(held.chat.transcript))


@router.delete("/{conversation_id}", responses=answers(bodies.Transcript))
async def close_conversation(
    service: Served, workspace: str, conversation_id: uuid.UUID
) -> Response:
    """Returns the transcript, which is not stored unless that is asked for."""
    with service.live.use(workspace, str(conversation_id)) as held:
        await held.chat.close(Ending.FINISHED)
        return reply(for_output(held.chat.transcript))
