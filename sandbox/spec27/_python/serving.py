"""The guest's main loop: load the agent or the service, and answer the host until the end."""

from __future__ import annotations

from spec27 import _channel, _context
from spec27._python import loader
from spec27._python.session import ABOUT_WORK, Session, is_async
from spec27._python.wire import Wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spec27._python.layout import Layout
    from spec27._world.fixture import Fixture


def serve(layout: Layout, inbox: int, outbox: int, channel: int | None = None) -> None:
    """Serve one conversation. A `channel` brings a service's requests, or a terminal."""
    session, fixture = Session(Wire(inbox, outbox)), None
    try:
        name, settings = session.wire.receive()
        session.take_settings(settings)
        _channel.descriptor = channel
        if channel is not None and settings["serves"]:
            from spec27._world.service import Service

            Service(session, channel, settings).run(layout)
        if name == "fixture":
            from spec27._world.fixture import Fixture

            fixture = Fixture(session, layout, settings)
            fixture.load()
            _next_agent_message(session, fixture)  # This one says to load the agent.
            fixture.make_way_for_the_agent()
        process = loader.load(layout)
        _context.on_read = None
        if settings["awaits_late_work"]:
            from spec27._python import late_work

            late_work.note_lasting_work()
        session.answer("loaded")
    except BaseException as error:
        session.fail(error)
        session.wire.receive()
        session.end()
    while True:  # After a failure, the host may try the turn again.
        text = session.begin(_next_agent_message(session, fixture))
        try:
            if is_async(value := process(text)):
                from spec27._python.async_session import serve_async

                serve_async(session, fixture, process, value)
            session.reply(value)
        except BaseException as error:
            session.fail(error)


def _next_agent_message(session: Session, fixture: Fixture | None) -> list[Any]:
    """Return the host's next message for the agent, and answer any for the fixture first."""
    while (message := session.wire.receive())[0] == "call":
        if fixture is None or message[2] in ABOUT_WORK:
            session.report_work(*message[1:3])
        else:
            fixture.call(*message[1:])
    if message[0] == "end":
        session.end()
    return message
