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
from spec27_host.server.pages.common import Workspace, field, go, number, render
from spec27_host.server.service import Served

router = APIRouter(include_in_schema=False)

_QUICK_REPLY_SECONDS = 0.15  # A reply that comes this soon is on the very next page.


@router.get("/chat")
async def choose(service: Served, request: Request, workspace: Workspace) -> Response:
    agents = await to_thread.run_sync(service.folder.agents)
    return render(request, "chats", agents=agents, chats=service.live.of_pages(workspace))


@router.post("/chat")
async def begin(service: Served, request: Request, workspace: Workspace) -> Response:
    service.require_serving()
    opening = await to_thread.run_sync(service.opening, field(request, "agent"))
    return go(request, f"/chat/{(await service.live.open(workspace, opening, by_a_page=True)).id}")


@router.post("/conversations/{name}/chat")
async def begin_at_a_turn(
    service: Served, request: Request, workspace: Workspace, name: str
) -> Response:
    service.require_serving()
    turn, live = number(request, "turn"), bool(field(request, "live"))
    opening = await to_thread.run_sync(service.reopening, workspace, name, turn, live)
    return go(request, f"/chat/{(await service.live.open(workspace, opening, by_a_page=True)).id}")


@router.get("/chat/{name}")
async def chat(service: Served, request: Request, workspace: Workspace, name: str) -> Response:
    held = service.live.find(workspace, name)  # Watching it does not keep it from being idle.
    transcript = held.chat.transcript
    if transcript.ending is None:
        transcript = replace(transcript, world=held.world)
    return render(request, "chat", held=held, transcript=transcript)


@router.post("/chat/{name}/messages")
async def send(service: Served, request: Request, workspace: Workspace, name: str) -> Response:
    service.require_serving()
    await service.spent.require_some(workspace)
    held, message, index = (
        service.live.find(workspace, name),
        field(request, "message"),
        number(request, "turn"),
    )
    said = [turn.user for turn in held.chat.transcript.turns]
    said += [] if held.pending is None else [held.pending]
    if said[index : index + 1] != [held.chat.mask(message)]:
        if index != len(said) or held.pending is not None:
            raise Refusal(409, "turn_taken", f"Turn {index} has been taken, in another window.")
        if not message.strip():
            raise ConfigError("The message is blank. Write what the user says.")
        held.chat.require_live()

        async def play() -> None:
            try:
                with suppress(Spec27Error, Refusal):  # The transcript says how it ended.
                    await service.live.send(workspace, name, message)
                    with service.live.use(workspace, name):
                        held.world = await held.chat.read_world()
            finally:
                held.pending = None

        held.pending, held.turn = held.chat.mask(message), asyncio.create_task(play())
        await asyncio.wait([held.turn], timeout=_QUICK_REPLY_SECONDS)
    return go(request, f"/chat/{name}#end")


@router.post("/chat/{name}/end")
async def end(service: Served, request: Request, workspace: Workspace, name: str) -> Response:
    if field(request, "store"):
        await service.store_chat(workspace, name)
        return go(request, f"/conversations/{name}")
    with service.live.use(workspace, name) as held:
        await held.chat.close(Ending.FINISHED)
    return go(request, f"/chat/{name}")


@router.get("/chat/{name}/case")
async def download(service: Served, workspace: Workspace, name: str) -> Response:
    held = service.live.find(workspace, name)
    text = stored_chat.as_a_case(held.opening, held.chat, service.folder.path or Path())
    headers = {"Content-Disposition": f'attachment; filename="chat-{held.chat.id[:8]}.spec27.yaml"'}
    return Response(text, headers=headers, media_type="application/yaml")
