"""Chat with an agent of the folder, from the start or from a turn of a stored conversation."""

import asyncio
from contextlib import suppress
from pathlib import Path

from anyio import to_thread
from fastapi import APIRouter, Request, Response
from msgspec.structs import replace

from spec27_host.records.errors import ConfigError, Spec27Error
from spec27_host.records.transcript import Ending
from spec27_host.runs import stored_chat
from spec27_host.server.errors import Refusal
from spec27_host.server.pages.common import Workspace, form_number, form_text, redirect, render
from spec27_host.server.service import CurrentService

router = APIRouter(include_in_schema=False)

_QUICK_REPLY_SECONDS = 0.15  # A reply that comes this soon is on the very next page.


@router.get("/chat")
async def choose(service: CurrentService, request: Request, workspace: Workspace) -> Response:
    agents = await to_thread.run_sync(service.folder.agents)
    return render(request, "chats", agents=agents, chats=service.live.opened_from_pages(workspace))


@router.post("/chat")
async def begin(service: CurrentService, request: Request, workspace: Workspace) -> Response:
    service.require_serving()
    opening = await to_thread.run_sync(service.opening, workspace, form_text(request, "agent"))
    session = await service.live.open(*opening)
    return redirect(request, f"/chat/{session.id}")


@router.post("/conversations/{name}/chat")
async def begin_at_a_turn(
    service: CurrentService, request: Request, workspace: Workspace, name: str
) -> Response:
    service.require_serving()
    turn, live = form_number(request, "turn"), bool(form_text(request, "live"))
    opening = await to_thread.run_sync(service.reopening, workspace, name, turn, live)
    session = await service.live.open(*opening)
    return redirect(request, f"/chat/{session.id}")


@router.get("/chat/{name}")
async def chat(
    service: CurrentService, request: Request, workspace: Workspace, name: str
) -> Response:
    # Not `use`, since a page that only refreshes must not keep the conversation from being idle.
    conversation = service.live.find(workspace, name)
    transcript = conversation.chat.transcript
    if transcript.ending is None:
        transcript = replace(transcript, world=conversation.world)
    return render(request, "chat", conversation=conversation, transcript=transcript)


@router.post("/chat/{name}/messages")
async def send(
    service: CurrentService, request: Request, workspace: Workspace, name: str
) -> Response:
    service.require_serving()
    await service.token_meter.require_quota_left(workspace)
    conversation = service.live.find(workspace, name)
    message, index = form_text(request, "message"), form_number(request, "turn")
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
                    await service.live.send(workspace, name, message)
                    with service.live.use(workspace, name):
                        conversation.world = await conversation.chat.read_world()
            finally:
                conversation.pending = None

        conversation.pending = conversation.chat.log.mask(message)
        conversation.turn = asyncio.create_task(play())
        await asyncio.wait([conversation.turn], timeout=_QUICK_REPLY_SECONDS)
    return redirect(request, f"/chat/{name}#end")


@router.post("/chat/{name}/end")
async def end(
    service: CurrentService, request: Request, workspace: Workspace, name: str
) -> Response:
    if form_text(request, "store"):
        await service.store_chat(workspace, name)
        return redirect(request, f"/conversations/{name}")
    with service.live.use(workspace, name) as conversation:
        await conversation.chat.close(Ending.FINISHED)
    return redirect(request, f"/chat/{name}")


@router.get("/chat/{name}/case")
async def download(service: CurrentService, workspace: Workspace, name: str) -> Response:
    conversation = service.live.find(workspace, name)
    text = stored_chat.as_a_case(
        conversation.name, conversation.options, conversation.chat, service.folder.path or Path()
    )
    file_name = f"chat-{conversation.chat.id[:8]}.spec27.yaml"
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return Response(text, headers=headers, media_type="application/yaml")
