"""One conversation's world while it runs: its services, its fixture, its database, and their state.

Whatever goes wrong with one of them ends the conversation as `world_error`, which is unscored.
"""

from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING

from anyio import CancelScope, to_thread

from spec27_host.log import warn_once
from spec27_host.records.credentials import Credential
from spec27_host.records.entries import StateRead
from spec27_host.records.state import MAX_STATE_BYTES
from spec27_host.records.traffic import Origin, Recorded
from spec27_host.records.transcript import WORLD_ERROR, Ending, Failure
from spec27_host.runtime.sessions.diagnosis import Breakdown
from spec27_host.runtime.sessions.exchange import Exchange
from spec27_host.runtime.sessions.guest import Guest
from spec27_host.runtime.sessions.request import Request
from spec27_host.runtime.sessions.warden import Warden
from spec27_host.runtime.watch import Wakeup
from spec27_host.runtime.worlds import states, strays
from spec27_host.runtime.worlds.part import Part, PartFailed, ServiceExchange

if TYPE_CHECKING:
    from spec27_host.runtime.worlds.database import DatabaseCopy

_LARGE_STATE_BYTES = 256 * 1024  # A larger state is compared off the event loop.
# One thread, since more would only take turns at the interpreter's lock, each with its own memory.
_COMPARING = ThreadPoolExecutor(1, "spec27-state")
_DATABASE = "The database"
_TOO_MANY_ROWS = (
    f"{_DATABASE} holds over {MAX_STATE_BYTES // 2**20} MB of JSON, too much for a state. List the "
    "tables that checks read under its `tables`."
)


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
        self._fixture: Part | None = None
        self._database: DatabaseCopy | None = None
        self._first_rows: bytes | None = None
        self._services: dict[Origin, Part] = {}
        for origin, own in request.services.items():
            guest = Guest(own, ServiceExchange(own, origin, conversation), wakeup, checkpoint)
            label = f"The service {origin} ({own.agent.path.name})"
            self._services[origin] = part = Part(label, guest, is_service=True)
            part.is_cut_off = own.agent.network != "open" and not own.agent.allow_hosts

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
                self._fixture = Part(f"The fixture {path.name}", agent, is_service=False)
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
        except (PartFailed, states.UnusableState) as error:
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
        except PartFailed as error:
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
        except PartFailed as error:
            return error.breakdown
        return None

    async def has_a_query_running(self) -> bool:
        return self._database is not None and await to_thread.run_sync(self._database.is_busy)

    async def snapshot(self) -> list[bytes | None] | None:
        """Return the state of each part as it is now, to compare. None if a part has failed."""
        with suppress(PartFailed, states.UnusableState):
            if not await self.settle_services(None):
                parts = filter(None, [*self._services.values(), self._fixture])
                rows = await to_thread.run_sync(self._database.state) if self._database else None
                return [rows, *[await part.state() for part in parts]]
        return None

    async def read(self) -> StateRead | Breakdown | None:
        """Read the state between two turns. Returns None if nothing defines `state()`."""
        try:
            return await self._read(await self._fixture.state() if self._fixture else None)
        except (PartFailed, states.UnusableState) as error:
            return self._as_break(error)

    async def end(
        self, agent: Guest, ending: Ending, real: Callable[[], list[Recorded]], *, gently: bool
    ) -> StateRead | Breakdown | None:
        """End the agent and the services, and return the last state.

        The services' state is read once the agent can no longer change it. `real` returns the
        agent's requests to real servers.
        """
        if breakdown := await self.settle_services(ending):
            return breakdown
        of_fixture = None
        try:
            if self._fixture and self._fixture.initial and ending is not Ending.TIMEOUT:
                if gently:
                    of_fixture = await self._fixture.state()
                elif agent.is_idle:
                    with suppress(PartFailed):  # The agent's own breakdown may be the cause.
                        of_fixture = await self._fixture.state()
            if gently:
                await agent.finish()
            await agent.kill_and_wait()
            found = await self._read(of_fixture, strays.among(real()) if self._services else ())
        except (PartFailed, states.UnusableState) as error:
            return self._as_break(error)
        for service in self._services.values():
            await service.guest.finish()
        return found

    async def _read(
        self, of_fixture: bytes | None, real: Sequence[Recorded] = ()
    ) -> StateRead | None:
        if breakdown := await self.settle_services(None):
            raise PartFailed(breakdown)
        now = [(service, await service.state()) for service in self._services.values()]
        for origin, (service, text) in zip(self._services, now, strict=True):
            if real and text and (doubt := await strays.doubt_about(service, origin, text, real)):
                service.doubts.append(doubt)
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

    def _as_break(self, error: PartFailed | states.UnusableState) -> Breakdown:
        if isinstance(error, PartFailed):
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
