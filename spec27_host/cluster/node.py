"""The host on one node, as a Ray actor. It returns its errors, since Ray logs what is raised."""

import asyncio
import logging
import os
import re
import subprocess
import tempfile
from typing import Any

import msgspec

from spec27_host.cluster.parcel import Parcel, unpack
from spec27_host.log import logger
from spec27_host.records import errors
from spec27_host.records.past import BACKTRACKED, Past
from spec27_host.records.state import WorldRecord
from spec27_host.records.traffic import Recorded, TrafficPlan
from spec27_host.records.transcript import Ending, Failure, Transcript, Turn
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.local_host import LocalHost
from spec27_host.runtime.local_session import LocalSession


class Report(msgspec.Struct, kw_only=True, omit_defaults=True):
    transcript: Transcript | None = None
    """With only the turns since the last report."""
    unmasked_turns: list[Turn] = []
    """The same turns, if a secret was masked in them."""
    unmasked_world: WorldRecord | None = None
    read_context: bool = False
    recorded: list[Recorded] = []
    unused: list[Recorded] = []
    past: Past | None = None
    packed_traffic: bytes | None = None
    error: tuple[str, str] | None = None
    """Its class's name, and its message."""
    wants_turn: bool = False
    """Whether it waits for the rate limit, and so for `proceed`."""
    warnings: list[str] = []


class _Held:
    """An open session, and how much of it the run has been told."""

    session: LocalSession

    def __init__(self) -> None:
        self.told = 0
        self.asked, self.granted = asyncio.Event(), asyncio.Event()
        self.sending: asyncio.Task[object] | None = None

    async def wait_for_permission(self) -> float:
        """The session's pace. The run keeps the rate limit, since it spans the nodes."""
        self.asked.set()
        await self.granted.wait()
        self.granted.clear()
        return 0


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.unsent: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.unsent.append(record.getMessage())


class Node:
    def __init__(self) -> None:
        self._host = LocalHost()
        self._agents: dict[int, Agent] = {}
        self._held: dict[str, _Held] = {}
        self._root = os.path.realpath(tempfile.mkdtemp(prefix="spec27-sent-"))
        self._copies = re.compile(re.escape(os.fsencode(self._root)) + rb"/\d+(-\d+)?")
        # Ray kills this process outright when its run dies, and the files may hold keys.
        self._janitor = subprocess.Popen(
            ["sh", "-c", 'read _; rm -rf "$0"', self._root],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        self._warnings = _Warnings()
        logger.addHandler(self._warnings)

    async def version(self) -> str:
        from importlib.metadata import version

        return version("spec27-host")

    async def install(self, number: int, parcel: Parcel) -> bytes:
        try:
            self._agents[number] = await asyncio.to_thread(unpack, parcel, f"{self._root}/{number}")
        except (errors.ConfigError, OSError) as error:
            return self._encode(Report(error=("ConfigError", str(error))))
        return self._encode(Report())

    async def open(
        self,
        number: int,
        context: dict[str, Any],
        given: bytes,
        plan: TrafficPlan | None,
        past: bytes,
        may_branch: bool,
    ) -> bytes:
        agent, held = self._agents[number], _Held()
        pace = held.wait_for_permission if agent.rate_limit else None
        try:
            held.session = await self._host.open(
                agent,
                context=context,
                given=msgspec.json.decode(given),
                plan=plan,
                pace=pace,
                may_branch=may_branch,
                past=msgspec.json.decode(past, type=Past | None),
            )
        except errors.Spec27Error as error:
            return self._encode(Report(transcript=error.transcript, error=_named(error)))
        self._held[held.session.id] = held
        return self._report(held)

    async def send(self, name: str, text: str, seconds_left: float) -> bytes:
        held = self._held[name]
        held.sending = asyncio.create_task(held.session.send(text, seconds_left))
        return await self._next(held)

    async def proceed(self, name: str) -> bytes:
        self._held[name].granted.set()
        return await self._next(self._held[name])

    async def close(
        self, name: str, ending: Ending, reason: str | None, failure: Failure | None
    ) -> bytes:
        if (held := self._held.pop(name, None)) is None:
            return self._encode(Report())
        if held.sending is not None and held.sending.cancel():
            await asyncio.wait([held.sending])
        await held.session.close(ending, reason, failure)
        return self._report(held)

    async def shut_down(self) -> None:
        await self._host.aclose()
        await asyncio.to_thread(self._janitor.communicate)

    async def _next(self, held: _Held) -> bytes:
        assert held.sending is not None
        asked: asyncio.Task[object] = asyncio.create_task(held.asked.wait())
        await asyncio.wait([held.sending, asked], return_when=asyncio.FIRST_COMPLETED)
        asked.cancel()
        held.asked.clear()
        if not held.sending.done():
            return self._encode(Report(wants_turn=True))
        if held.sending.cancelled():
            return self._encode(Report())  # `close` reports the rest.
        return self._report(held, held.sending.exception())

    def _report(self, held: _Held, error: BaseException | None = None) -> bytes:
        whole = held.session.transcript
        turns, unmasked = whole.turns[held.told :], held.session.unmasked_turns[held.told :]
        held.told = len(whole.turns)
        if whole.ending is not None:
            self._held.pop(whole.id, None)
        report = Report(
            transcript=msgspec.structs.replace(whole, turns=turns),
            unmasked_turns=[] if unmasked == turns else unmasked,
            unmasked_world=held.session.unmasked_world,
            read_context=held.session.read_context,
            recorded=held.session.recorded,
            unused=held.session.unused,
            past=held.session.past if whole.reason == BACKTRACKED else None,
            packed_traffic=held.session.packed_traffic,
            error=None if error is None else _named(error),
        )
        return self._encode(report)

    def _encode(self, report: Report) -> bytes:
        report.warnings, self._warnings.unsent = self._warnings.unsent, []
        # Errors and logs name the files where their author has them.
        return self._copies.sub(b"", msgspec.json.encode(report))


def _named(error: BaseException) -> tuple[str, str]:
    is_ours = isinstance(error, errors.Spec27Error)
    return type(error).__name__ if is_ours else "HostError", str(error)
