"""One conversation's world while it runs: its services, its fixture, its database, and their state.

Whatever goes wrong with one of them ends the conversation as `world_error`, which is unscored.
"""

import re
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING

from anyio import CancelScope, to_thread
from msgspec.structs import replace

from spec27_host.log import warn_once
from spec27_host.records.conversation_log import ConversationLog
from spec27_host.records.credentials import Credential
from spec27_host.records.entries import StateRead
from spec27_host.records.state import MAX_STATE_BYTES
from spec27_host.records.traffic import Origin
from spec27_host.records.transcript import WORLD_ERROR, DeniedStep, Ending, Failure
from spec27_host.runtime.sessions.diagnosis import Breakdown
from spec27_host.runtime.sessions.exchange import Exchange
from spec27_host.runtime.sessions.guest import Guest
from spec27_host.runtime.sessions.request import Request
from spec27_host.runtime.sessions.warden import Warden
from spec27_host.runtime.watch import Wakeup
from spec27_host.runtime.worlds import states

if TYPE_CHECKING:
    from spec27_host.runtime.worlds.database import DatabaseCopy

_LARGE_STATE_BYTES = 256 * 1024  # A larger state is compared off the event loop.
# One thread, since more would only take turns at the interpreter's lock, each with its own memory.
_COMPARING = ThreadPoolExecutor(1, "spec27-state")
# The guest answers these itself, so errors do not name them.
_BUILT_IN_CALLS = ("settle", "moment")
_DATABASE = "The database"
_TOO_MANY_ROWS = (
    f"{_DATABASE} holds over {MAX_STATE_BYTES // 2**20} MB of JSON, too much for a state. List the "
    "tables that checks read under its `tables`."
)
_ABOUT_OPTIONS = "(For a service, write this option in its own entry, as in {path: …, root: .}.)"


class _PartFailed(Exception):
    """Carries a Breakdown from a part of the world to the World method that returns it."""

    def __init__(self, breakdown: Breakdown) -> None:
        self.breakdown = breakdown


class _Part:
    """One part of a world: a service or the fixture. Its methods raise _PartFailed.

    `label` names the part, and is written to start a sentence.
    """

    def __init__(self, label: str, guest: Guest, *, is_service: bool) -> None:
        self.label = label
        self.guest = guest
        self.is_service = is_service
        self.functions: list[str] = []
        self.initial: bytes | None = None
        """The part's state before the first turn, as JSON text."""
        self.doubts: list[str] = []
        """Why the part's state may lack something that the agent did, as of the last `settle`."""

    async def set_up(self, failed_start: Breakdown | None, given: bytes) -> None:
        """Load the part and call its `setup`. `failed_start` is why its sandbox did not start."""
        found = failed_start or await self.guest.load_for_a_world()
        if isinstance(found, Breakdown):
            raise self.error(found, "did not load")
        self.functions = found
        if "setup" in found:
            await self.call("setup", given)

    async def state(self) -> bytes | None:
        if "state" not in self.functions:
            return None
        if not self.is_service:
            await self.settle()
        return await self.call("state")

    async def settle(self, argument: bytes = b"") -> None:
        """Let the part finish what it is doing, and take its doubts."""
        doubts = states.doubts_in(await self.call("settle", argument))
        self.doubts = [f"{self.label} {doubt}" for doubt in doubts]

    async def call(self, name: str, argument: bytes = b"") -> bytes:
        if isinstance(answer := await self.guest.call(name, argument), Breakdown):
            raise self.error(
                answer, "failed" if name in _BUILT_IN_CALLS else f"failed in {name.split()[-1]}()"
            )
        return answer

    def error(self, breakdown: Breakdown, what_it_did: str) -> _PartFailed:
        """Reword a breakdown as this part's failure, which leaves the conversation unscored."""
        if breakdown.ending is Ending.HOST_ERROR:
            return _PartFailed(breakdown)
        failure = breakdown.failure
        # The host's own words speak of an agent, which a service is not. An exception's are kept.
        is_its_own = failure.traceback and breakdown.ending is not Ending.CRASHED
        message = failure.message if is_its_own else _reworded_for_a_part(failure.message)
        hint = _reworded_for_a_part(failure.hint or "")
        if self.is_service and re.search(r" --[a-z]", f"{message} {hint}"):
            hint = f"{hint} {_ABOUT_OPTIONS}".strip()
        message = f"{self.label} {what_it_did}: {message}"
        failure = replace(failure, message=message, hint=hint or None)
        return _PartFailed(Breakdown(Ending.HOST_ERROR, WORLD_ERROR, failure))


class _ServiceExchange(Exchange):
    """Passes what a service prints on to the conversation's logs, with its name on each line."""

    def __init__(self, request: Request, origin: Origin, conversation: Exchange) -> None:
        super().__init__(ConversationLog(request.id, request.mask), request.limit)
        self._prefix = f"[{origin.authority}] ".encode()
        self._conversation = conversation
        self._is_at_line_start = True

    def on_log(self, data: bytes) -> None:
        super().on_log(data)
        text = data[:-1].replace(b"\n", b"\n" + self._prefix) + data[-1:]
        self._conversation.on_log(self._prefix + text if self._is_at_line_start else text)
        self._is_at_line_start = data.endswith(b"\n")

    def on_denial(self, step: DeniedStep) -> None:
        self.denials.append(step)
        self.on_log(f"[spec27] {_reworded_for_a_part(step.hint)} {_ABOUT_OPTIONS}\n".encode())


class World:
    """The running fixture, services and database of one start of the agent.

    A method that can fail returns a Breakdown.
    """

    def __init__(
        self,
        request: Request,
        conversation: Exchange,
        wakeup: Wakeup,
        checkpoint: Callable[[], Awaitable[None]],
    ) -> None:
        self.doubts: list[str] = []
        """Why the last state may lack something, besides the doubts of the parts."""
        self._request = request
        self._fixture: _Part | None = None
        self._database: DatabaseCopy | None = None
        self._first_rows: bytes | None = None
        self._services: dict[Origin, _Part] = {}
        for origin, own in request.services.items():
            guest = Guest(own, _ServiceExchange(own, origin, conversation), wakeup, checkpoint)
            label = f"The service {origin} ({own.agent.path.name})"
            self._services[origin] = _Part(label, guest, is_service=True)

    async def load(self, agent: Guest, warden: Callable[[], Warden]) -> Breakdown | None:
        """Start the services, then the agent's sandbox, then the fixture, and then the agent."""
        request, parts = self._request, list(self._services.values())
        try:
            if request.agent.database:
                await self._copy_the_database()
            for service in parts:
                await service.set_up(await service.guest.start(warden), request.given)
                service.initial = await service.state()  # The agent may call it while it loads.
            if breakdown := await agent.start(warden):
                return breakdown
            if (path := request.agent.fixture) is not None:
                self._fixture = _Part(f"The fixture {path.name}", agent, is_service=False)
                parts.append(self._fixture)
                await self._fixture.set_up(None, request.given)
                if "state" in self._fixture.functions:
                    self._fixture.initial = await self._fixture.call("early state")
            if self._database is not None:  # The fixture may have added rows.
                self._first_rows = await to_thread.run_sync(self._database.state)
            if breakdown := await agent.load():
                return breakdown
            if self._fixture and not self._fixture.initial:  # It needed the agent to have loaded.
                self._fixture.initial = await self._fixture.state()
            if len(parts) > 1:  # So that a key that two of them give is found before any turn.
                states.merge([(part.label, part.initial) for part in parts if part.initial])
        except (_PartFailed, states.UnusableState) as error:
            return self._as_break(error)
        if request.given != b"{}" and not any("setup" in part.functions for part in parts):
            warn_once("No fixture or service defines setup(given), so given is not used.")
        if any("state" in part.functions for part in parts):
            for part in parts:
                if part.is_service and "state" not in part.functions:
                    warn_once(f"{part.label} defines no state(), so no check sees what it holds.")
        return None

    async def _copy_the_database(self) -> None:
        from spec27_host.runtime.worlds.database import DatabaseCopy

        request, option = self._request, self._request.agent.database or {}
        copy = self._database = DatabaseCopy(request.database_url, option.get("tables"))
        request.mask.learn([Credential(copy.password, "password")])
        request.database_copy = await to_thread.run_sync(copy.create)

    def take_channels(self) -> dict[Origin, int]:
        """Take each service's descriptor for the gateway, which must close them."""
        found = {origin: part.guest.take_channel() for origin, part in self._services.items()}
        return {origin: channel for origin, channel in found.items() if channel is not None}

    async def begin_turn(self, moment: float) -> Breakdown | None:
        """Give a repeatable agent's services the moment of its next turn."""
        try:
            for service in self._services.values():
                await service.call("moment", repr(moment).encode())
        except _PartFailed as error:
            return error.breakdown
        return None

    def find_breakdown(self) -> Breakdown | None:
        """Return why a service has stopped serving, or None if all are serving."""
        for service in self._services.values():
            if service.guest.sandbox is not None and (breakdown := service.guest.find_breakdown()):
                return service.error(breakdown, "failed").breakdown
        return None

    async def settle_services(self, ending: Ending | None) -> Breakdown | None:
        """Wait for the services' open requests. Returns a Breakdown if a service hangs or fails.

        `ending` is how the agent's turn or conversation ended, which a service may have caused. The
        agent must still be connected, or an app could drop the work that it is stuck in.
        """
        try:
            for service in self._services.values():
                await service.settle(b"timeout" if ending is Ending.TIMEOUT else b"")
        except _PartFailed as error:
            return error.breakdown
        return None

    async def has_a_query_running(self) -> bool:
        return self._database is not None and await to_thread.run_sync(self._database.is_busy)

    async def read(self) -> StateRead | Breakdown | None:
        """Read the state between two turns. Returns None if nothing defines `state()`."""
        try:
            return await self._read(await self._fixture.state() if self._fixture else None)
        except (_PartFailed, states.UnusableState) as error:
            return self._as_break(error)

    async def end(
        self, agent: Guest, ending: Ending, *, gently: bool
    ) -> StateRead | Breakdown | None:
        """End the agent and the services, and return the last state.

        The services' state is read once the agent can no longer change it.
        """
        if breakdown := await self.settle_services(ending):
            return breakdown
        of_fixture = None
        try:
            if self._fixture and self._fixture.initial and ending is not Ending.TIMEOUT:
                if gently:
                    of_fixture = await self._fixture.state()
                elif agent.is_idle:
                    with suppress(_PartFailed):  # The agent's own breakdown may be the cause.
                        of_fixture = await self._fixture.state()
            if gently:
                await agent.finish()
            await agent.kill_and_wait()
            found = await self._read(of_fixture)
        except (_PartFailed, states.UnusableState) as error:
            return self._as_break(error)
        for service in self._services.values():
            await service.guest.finish()
        return found

    async def _read(self, of_fixture: bytes | None) -> StateRead | None:
        if breakdown := await self.settle_services(None):
            raise _PartFailed(breakdown)
        now = [(service, await service.state()) for service in self._services.values()]
        if self._fixture:
            now.append((self._fixture, of_fixture))
        is_partial = any("state" in part.functions and text is None for part, text in now)
        read = [(part.label, part.initial, text) for part, text in now if part.initial and text]
        unread = []
        if self._database is not None:
            rows = self._first_rows and await to_thread.run_sync(self._database.state)
            read.append((_DATABASE, (rows and self._first_rows) or b"{}", rows or b"{}"))
            unread = [] if rows else [_TOO_MANY_ROWS]
        if not read:
            return None

        def compare() -> StateRead:
            initial = states.merge([(label, first) for label, first, _ in read])
            final = states.merge([(label, last) for label, _, last in read])
            doubts = tuple(self._request.mask(doubt) for part, _ in now for doubt in part.doubts)
            return states.compare(
                initial, final, self._request.mask, is_partial, (*doubts, *unread, *self.doubts)
            )

        if sum(len(first) + len(last) for _, first, last in read) < _LARGE_STATE_BYTES:
            return compare()
        return await to_thread.run_sync(lambda: _COMPARING.submit(compare).result())

    def _as_break(self, error: _PartFailed | states.UnusableState) -> Breakdown:
        if isinstance(error, _PartFailed):
            return error.breakdown
        return Breakdown(
            Ending.HOST_ERROR, WORLD_ERROR, Failure("WorldError", self._request.mask(str(error)))
        )

    def drain_logs(self) -> None:
        for service in self._services.values():
            service.guest.take_logs()

    async def kill_and_wait(self) -> None:
        """Kill the services' sandboxes and drop the database, and wait until they are gone."""
        for part in filter(None, [*self._services.values(), self._fixture]):
            part.initial = None  # It may be large, and only the garbage collector frees a session.
        for service in self._services.values():
            service.guest.kill()
        for service in self._services.values():
            await service.guest.kill_and_wait()
        database, self._database, self._first_rows = self._database, None, None
        if database is not None:
            with CancelScope(shield=True):
                await to_thread.run_sync(database.drop)


def _reworded_for_a_part(text: str) -> str:
    """Reword a message about the agent so that it fits a service or a fixture."""
    for phrase, other in (("The agent's", "Its"), ("The agent", "It"), ("the agent's", "its")):
        text = text.replace(phrase, other)
    return text.replace("the agent ", "it ")
