"""Conversations that clients hold open."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from spec27_host.records.transcript import Ending
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.host import open_branch, open_loaded
from spec27_host.runtime.local_host import LocalHost
from spec27_host.runtime.local_session import LocalSession
from spec27_host.server.errors import Refusal
from spec27_host.store.store import NotFound


class _Held:
    def __init__(self, chat: LocalSession, workspace: str) -> None:
        self.chat = chat
        self.workspace = workspace
        self.users = 0
        self.used_at = time.monotonic()


class LiveConversations:
    """One that has ended can be read until it is as idle again, or makes way for newer ones."""

    def __init__(self, host: LocalHost, most: int, idle: float) -> None:
        self._host = host
        self._most = most
        self._idle = idle
        self._held: dict[str, _Held] = {}
        self._opening = 0
        self._janitor: asyncio.Task[None] | None = None

    @property
    def count(self) -> int:
        return self._opening + sum(h.chat.transcript.ending is None for h in self._held.values())

    async def open(
        self, workspace: str, agent: Agent, context: Mapping[str, Any], given: Mapping[str, Any]
    ) -> LocalSession:
        return await self._hold(
            workspace, lambda: open_loaded(self._host, agent, context, given=given)
        )

    async def branch(
        self, workspace: str, name: str, turns: int | None, *, live: bool
    ) -> LocalSession:
        with self.use(workspace, name) as parent:
            return await self._hold(workspace, lambda: open_branch(parent, turns, live=live))

    async def _hold(
        self, workspace: str, opening: Callable[[], Awaitable[LocalSession]]
    ) -> LocalSession:
        if self.count >= self._most:
            message = f"{self._most} conversations are live, the limit. Close one, or try later."
            raise Refusal(429, "too_many_conversations", message, {"Retry-After": "1"})
        self._opening += 1
        try:
            chat = await opening()
        finally:
            self._opening -= 1
        self._held[chat.id] = _Held(chat, workspace)
        if len(self._held) > 4 * self._most:
            del self._held[next(k for k, h in self._held.items() if h.chat.transcript.ending)]
        self._janitor = self._janitor or asyncio.create_task(self._close_idle())
        return chat

    @contextmanager
    def use(self, workspace: str, name: str) -> Iterator[LocalSession]:
        held = self._held.get(name)
        if held is None or held.workspace != workspace:
            raise NotFound(f"There is no live conversation {name}.")
        held.users += 1
        try:
            yield held.chat
        finally:
            held.users, held.used_at = held.users - 1, time.monotonic()

    async def _close_idle(self) -> None:
        while True:
            await asyncio.sleep(min(1, self._idle / 4))
            for name, held in list(self._held.items()):
                if held.users or time.monotonic() - held.used_at < self._idle:
                    continue
                if held.chat.transcript.ending is None:
                    await held.chat.close(Ending.CANCELLED, "idle")
                    held.used_at = time.monotonic()
                else:
                    self._held.pop(name, None)

    def stop(self) -> None:
        if self._janitor is not None:
            self._janitor.cancel()
