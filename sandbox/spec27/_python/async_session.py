"""Serve an async agent: one loop and one task for all turns, running between them too."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from types import AsyncGeneratorType
from typing import TYPE_CHECKING, Any

from spec27 import _channel
from spec27._python import late_tasks
from spec27._python.event_loop import event_loop
from spec27._python.session import ABOUT_WORK, Session, is_async
from spec27._python.wire import Wire

if TYPE_CHECKING:
    from spec27._world.fixture import Fixture


def serve_async(
    session: Session, fixture: Fixture | None, process: Callable[[str], object], first: object
) -> None:
    """Answer the remaining turns on an event loop, and then exit.

    `first` is what `process` returned for the turn that is under way.
    """

    async def converse() -> None:
        await _answer(session, lambda: first)
        while (message := await _receive(session.wire))[0] != "end":
            if message[0] != "call":
                await _answer(session, partial(process, session.begin(message)))
            elif fixture is None or message[2] in ABOUT_WORK:
                session.report_work(*message[1:3])
            else:
                await fixture.call_in_the_loop(*message[1:])

    loop = event_loop()
    if _channel.settings["awaits_late_work"]:
        late_tasks.watch(loop)
    loop.run_until_complete(converse())
    # Out here no loop is running, so an exit handler may call `asyncio.run`.
    session.end()


async def _answer(session: Session, call: Callable[[], Any]) -> None:
    try:
        value = call()
        while is_async(value):
            if isinstance(value, AsyncGeneratorType):
                async for piece in value:
                    session.stream(piece)
                value = None
            else:
                value = await value
        session.reply(value)
    except Exception as error:
        session.fail(error)  # The loop lives on, in case the host tries the turn again.


async def _receive(wire: Wire) -> list[Any]:
    loop = asyncio.get_running_loop()
    while (message := wire.buffered()) is None:
        readable = asyncio.Event()
        loop.add_reader(wire.inbox, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(wire.inbox)
        wire.read()
    return message
