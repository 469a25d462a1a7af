"""Chat with an agent of the folder, from the start or from a turn of a stored conversation."""

import asyncio
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from anyio import to_thread
from fastapi import APIRouter, Response

from spec27_host.records.errors import ConfigError, Spec27Error
from spec27_host.records.transcript import Ending
from spec27_host.runs import stored_chat
from spec27_host.server import chat_openings
from spec27_host.server.errors import Refusal
from spec27_host.server.pages.common import PAGE_SIZE, SignedIn
from spec27_host.store import browsing
from spec27_host.store.store import NotFound

router = APIRouter(include_in_schema=False)

_CASES_OFFERED = 200  # Of each spec.
_QUICK_REPLY_SECONDS = 0.15  # A reply that comes this soon is on the very next page.


@router.get("/chat")
async def choose(visit: SignedIn) -> Response:
    folder, chats = visit.service.folder, visit.service.live.opened_from_pages(visit.workspace)

    def render() -> Response:
        return visit.render(
            "chats",
            agents=folder.agents(),
            specs=folder.specs(),
            offered=_CASES_OFFERED,
            broken=folder.broken_specs(),
            chats=[each for each in chats if each.run_id is None],
            stored=browsing.chats(visit.store, visit.workspace, stored_chat.RUN_PREFIX, PAGE_SIZE),
        )

    return await to_thread.run_sync(render)


@router.post("/chat")
async def begin(visit: SignedIn) -> Response:
    service, agent = visit.service, visit.form_text("agent")
    service.require_serving()
    if case := visit.form_text("case"):
        spec, _, name = map(unquote, case.partition("#"))
        prepare = partial(chat_openings.as_a_case, service, visit.workspace, agent, spec, name)
    else:
        prepare = partial(chat_openings.as_usual, service, visit.workspace, agent)
    session = await service.live.open(*await to_thread.run_sync(prepare))
    return visit.redirect(f"/chat/{session.id}")


@router.post("/conversations/{name}/chat")
async def begin_at_a_turn(visit: SignedIn, name: str) -> Response:
    service = visit.service
    service.require_serving()
    turn, live = visit.form_number("turn"), bool(visit.form_text("live"))
    prepare = partial(chat_openings.at_a_turn, service, visit.workspace, name, turn, live)
    session = await service.live.open(*await to_thread.run_sync(prepare))
    return visit.redirect(f"/chat/{session.id}")


@router.get("/chat/{name}")
async def chat(visit: SignedIn, name: str) -> Response:
    live = visit.service.live
    try:
        # Not `use`, since a page that only refreshes must not keep the chat from being idle.
        conversation = live.find(visit.workspace, name)
    except NotFound as error:
        try:
            await to_thread.run_sync(visit.store.conversation, name, visit.workspace)
        except NotFound:
            raise error from None
        conversation = None
    if conversation is None or conversation.run_id is not None:
        return visit.redirect(f"/conversations/{name}")
    return visit.render(
        "chat",
        conversation=conversation,
        transcript=conversation.transcript,
        opening=conversation.chat.request.opening,
        closes_at=live.closes_at(conversation),
    )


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
    text = stored_chat.as_a_case(
        conversation.name, conversation.options, conversation.chat, conversation.source, folder
    )
    file_name = f"chat-{conversation.chat.id[:8]}.spec27.yaml"
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return Response(text, headers=headers, media_type="application/yaml")
