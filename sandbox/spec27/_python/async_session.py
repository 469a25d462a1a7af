"""Serve an async agent: one loop and one task for all turns, running between them too."""

from __future__ import annotations

import asyncio
import warnings
from collections.abc import Callable
from functools import partial
from types import AsyncGeneratorType
from typing import Any

from spec27._python.session import Session, is_async
from spec27._python.wire import Wire


def serve_async(session: Session, process: Callable[[str], object], first: object) -> None:
    """Answer the remaining turns on an event loop, and then exit.

    `first` is what `process` returned for the turn that is under way.
    """
    event_loop().run_until_complete(_converse(session, process, first))
    # Out here no loop is running, so an exit handler may call `asyncio.run`.
    session.end()


def run_to_the_end(work: Any) -> object:
    """Await `work` on the loop that the agent will use, since what it makes may be bound to it."""
    return event_loop().run_until_complete(work)


def event_loop() -> asyncio.AbstractEventLoop:
    """Return the event loop that the agent set up while loading, or else a new loop.

    The agent's own loop must be reused, because its clients are bound to it.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            loop = asyncio.get_event_loop()
        if not loop.is_closed():
            return loop
    except RuntimeError:
        pass
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop


async def _converse(session: Session, process: Callable[[str], object], first: object) -> None:
    await _answer(session, lambda: first)
    while (message := await _receive(session.wire))[0] != "end":
        if session.fixture is not None and message[0] == "call":
            await session.fixture.call_in_the_loop(*message[1:])
        else:
            await _answer(session, partial(process, session.begin(message)))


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
