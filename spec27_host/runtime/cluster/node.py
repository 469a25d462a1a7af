"""The host on one node, as a Ray actor. It returns its errors, since Ray logs what is raised."""

import asyncio
import logging
import os
import re
import subprocess
import sys
import tempfile
from logging.handlers import BufferingHandler
from typing import Any

import msgspec

from spec27_host.log import logger
from spec27_host.records import errors
from spec27_host.records.entries import Ended, Entry
from spec27_host.records.past import BACKTRACKED, Past
from spec27_host.records.traffic import KeptExchanges, Played, TrafficPlan
from spec27_host.records.transcript import Turn
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.cluster.bundle import AgentBundle, unpack
from spec27_host.runtime.opening import Opening
from spec27_host.runtime.sessions.local_host import LocalHost
from spec27_host.runtime.sessions.local_session import LocalSession


class Report(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A node's answer to a call: what has changed in the session, and any error or warnings."""

    entries: list[Entry] = []
    """What has been added to the session's log since the last report."""
    played: Played | None = None
    """At the end, what the conversation's recording needs."""
    kept: KeptExchanges | None = None
    packed_traffic: bytes | None = None
    error: tuple[str, str] | None = None
    """The name of the error's class, and its message."""
    waits_for_rate_limit: bool = False
    """Whether the session waits for the rate limit. The run calls `proceed` to let it go on."""
    warnings: list[str] = []


class _OpenSession:
    """An open session. This stands in for its recording and its rate limit, which the run has."""

    session: LocalSession

    def __init__(self, plan: TrafficPlan | None) -> None:
        self.reported_entries = 0
        self.played: Played | None = None
        self._plan = plan
        self.asked, self.granted = asyncio.Event(), asyncio.Event()
        self.sending: asyncio.Task[object] | None = None

    def plan(self, agent: Agent, *, continues: bool) -> TrafficPlan:
        return self._plan or TrafficPlan()

    def add(self, played: Played, *, continues: bool) -> None:
        self.played = played

    async def wait_for_permission(self) -> float:
        """Wait until the run allows the next message. This is the session's `RateLimiter`.

        The run enforces the rate limit, because the limit spans all the nodes.
        """
        self.asked.set()
        await self.granted.wait()
        self.granted.clear()
        return 0


class Node:
    """Runs sessions on one machine. Most of its methods return an encoded `Report`."""

    def __init__(self) -> None:
        self._host = LocalHost()
        self._agents: dict[int, Agent] = {}
        self._sessions: dict[str, _OpenSession] = {}
        self._root = os.path.realpath(tempfile.mkdtemp(prefix="spec27-sent-"))
        self._copy_prefix = re.compile(re.escape(os.fsencode(self._root)) + rb"/\d+(-\d+)?")
        # Ray kills this process outright when its run dies, and the files may hold keys. This
        # shell removes them once its input closes, which happens however this process ends.
        self._cleaner = subprocess.Popen(
            ["sh", "-c", 'read _; rm -rf "$0"', self._root],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        self._warnings = BufferingHandler(capacity=sys.maxsize)
        """Holds the node's warnings, which go to the run with the next report."""
        self._warnings.setLevel(logging.WARNING)
        logger.addHandler(self._warnings)

    async def version(self) -> str:
        from importlib.metadata import version

        return version("spec27-host")

    async def install(self, number: int, bundle: AgentBundle) -> bytes:
        """Unpack an agent's files, and keep the agent under `number`."""
        try:
            self._agents[number] = await asyncio.to_thread(unpack, bundle, f"{self._root}/{number}")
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
    ) -> bytes:
        agent, entry = self._agents[number], _OpenSession(plan)
        opening = Opening(
            agent,
            context,
            given=msgspec.json.decode(given),
            faults=plan.faults if plan else (),
            injection=plan.injection if plan else None,
            recording=entry if plan else None,
            past=msgspec.json.decode(past, type=Past | None),
        )
        rate_limiter = entry.wait_for_permission if agent.rate_limit else None
        try:
            entry.session = await self._host.open(opening, rate_limiter)
        except errors.Spec27Error as error:
            return self._encode(Report(error=_name_and_message(error)))
        self._sessions[entry.session.id] = entry
        return self._report(entry)

    async def play(self, session_id: str, said: Turn, seconds_left: float) -> bytes:
        entry = self._sessions[session_id]
        entry.sending = asyncio.create_task(entry.session.play(said, seconds_left))
        return await self._wait_for_turn(entry)

    async def proceed(self, session_id: str) -> bytes:
        """Let a session that waits for the rate limit send its message."""
        entry = self._sessions[session_id]
        entry.granted.set()
        return await self._wait_for_turn(entry)

    async def close(self, session_id: str, ended: Ended) -> bytes:
        if (entry := self._sessions.pop(session_id, None)) is None:
            return self._encode(Report())
        if entry.sending is not None and entry.sending.cancel():
            await asyncio.wait([entry.sending])
        await entry.session.close(ended.ending, ended.reason, ended.failure)
        return self._report(entry)

    async def shut_down(self) -> None:
        await self._host.aclose()
        await asyncio.to_thread(self._cleaner.communicate)

    async def _wait_for_turn(self, entry: _OpenSession) -> bytes:
        """Wait until the turn ends or stops for the rate limit, and report which."""
        assert entry.sending is not None
        asked: asyncio.Task[object] = asyncio.create_task(entry.asked.wait())
        await asyncio.wait([entry.sending, asked], return_when=asyncio.FIRST_COMPLETED)
        asked.cancel()
        entry.asked.clear()
        if not entry.sending.done():
            return self._encode(Report(waits_for_rate_limit=True))
        if entry.sending.cancelled():
            return self._encode(Report())  # `close` reports the rest.
        return self._report(entry, entry.sending.exception())

    def _report(self, entry: _OpenSession, error: BaseException | None = None) -> bytes:
        session = entry.session
        report = Report(entries=session.log.entries[entry.reported_entries :])
        entry.reported_entries = len(session.log.entries)
        report.error = _name_and_message(error) if error else None
        if session.transcript.ending is not None:
            self._sessions.pop(session.id, None)
            report.played, report.packed_traffic = entry.played, session.packed_traffic()
        if session.transcript.reason == BACKTRACKED:
            report.kept = session.kept_exchanges()
        return self._encode(report)

    def _encode(self, report: Report) -> bytes:
        records, self._warnings.buffer = self._warnings.buffer, []
        report.warnings = [record.getMessage() for record in records]
        # Strip the folder of the copies, so that errors and logs show the user's own paths.
        return self._copy_prefix.sub(b"", msgspec.json.encode(report))


def _name_and_message(error: BaseException) -> tuple[str, str]:
    """Return an error as `Report.error` holds it. An error that is not ours becomes HostError."""
    name = type(error).__name__ if isinstance(error, errors.Spec27Error) else "HostError"
    return name, str(error)
