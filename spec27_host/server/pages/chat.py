"""Chat with an agent of the folder, from the start or from a turn of a stored conversation."""

import asyncio
from contextlib import suppress
from pathlib import Path

from anyio import to_thread
from fastapi import APIRouter, Response
from msgspec.structs import replace

from spec27_host.records.errors import ConfigError, Spec27Error
from spec27_host.records.transcript import Ending
from spec27_host.runs import stored_chat
from spec27_host.server.errors import Refusal
from spec27_host.server.pages.common import SignedIn

router = APIRouter(include_in_schema=False)

_QUICK_REPLY_SECONDS = 0.15  # A reply that comes this soon is on the very next page.


@router.get("/chat")
async def choose(visit: SignedIn) -> Response:
    agents = await to_thread.run_sync(visit.service.folder.agents)
    chats = visit.service.live.opened_from_pages(visit.workspace)
    return visit.render("chats", agents=agents, chats=chats)


@router.post("/chat")
async def begin(visit: SignedIn) -> Response:
    service = visit.service
    service.require_serving()
    opening = await to_thread.run_sync(service.opening, visit.workspace, visit.form_text("agent"))
    session = await service.live.open(*opening)
    return visit.redirect(f"/chat/{session.id}")


@router.post("/conversations/{name}/chat")
async def begin_at_a_turn(visit: SignedIn, name: str) -> Response:
    visit.service.require_serving()
    turn, live = visit.form_number("turn"), bool(visit.form_text("live"))
    opening = await to_thread.run_sync(visit.service.reopening, visit.workspace, name, turn, live)
    session = await visit.service.live.open(*opening)
    return visit.redirect(f"/chat/{session.id}")


@router.get("/chat/{name}")
async def chat(visit: SignedIn, name: str) -> Response:
    # Not `use`, since a page that only refreshes must not keep the conversation from being idle.
    conversation = visit.service.live.find(visit.workspace, name)
    transcript = conversation.chat.transcript
    if transcript.ending is None:
        transcript = replace(transcript, world=conversation.world)
    return visit.render("chat", conversation=conversation, transcript=transcript)


@router.post("/chat/{name}/messages")
async def send(visit: SignedIn, name: str) -> Response:
    visit.service.require_serving()
    await visit.service.token_meter.require_quota_left(visit.workspace)
    conversation = visit.service.live.find(visit.workspace, name)
    message, index = visit.form_text("message"), visit.form_number("turn")
    sent = [turn.user for turn in conversation.chat.transcript.turns]
    if conversation.pending is not None:
        sent.append(conversation.pending)
    is_duplicate = index < len(sent) and sent[index] == conversation.chat.log.mask(message)
    if not is_duplicate:
        if index != len(sent) or conversation.pending is not None:
            raise Refusal(409, "turn_taken", f"Turn {index} has been taken, in another window.")
        if not message.strip():
            raise ConfigError("The message is blank. Write what the user says.")
        conversation.chat.log.require_live()

        async def play() -> None:
            try:
                with suppress(Spec27Error, Refusal):  # The transcript says how it ended.
                    await visit.service.live.send(visit.workspace, name, message)
                    with visit.service.live.use(visit.workspace, name):
                        conversation.world = await conversation.chat.read_world()
            finally:
                conversation.pending = None

        conversation.pending = conversation.chat.log.mask(message)
        conversation.turn = asyncio.create_task(play())
        await asyncio.wait([conversation.turn], timeout=_QUICK_REPLY_SECONDS)
    return visit.redirect(f"/chat/{name}#end")


@router.post("/chat/{name}/end")
async def end(visit: SignedIn, name: str) -> Response:
    if visit.form_text("store"):
        await visit.service.store_chat(visit.workspace, name)
        return visit.redirect(f"/conversations/{name}")
    with visit.service.live.use(visit.workspace, name) as conversation:
        await conversation.chat.close(Ending.FINISHED)
    return visit.redirect(f"/chat/{name}")


@router.get("/chat/{name}/case")
async def download(visit: SignedIn, name: str) -> Response:
    conversation = visit.service.live.find(visit.workspace, name)
    folder = visit.service.folder.path or Path()
    text = stored_chat.as_a_case(conversation.name, conversation.options, conversation.chat, folder)
    file_name = f"chat-{conversation.chat.id[:8]}.spec27.yaml"
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return Response(text, headers=headers, media_type="application/yaml")
