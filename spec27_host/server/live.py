"""Conversations that clients hold open."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from spec27_host.records.errors import AgentError, ConversationEnded
from spec27_host.records.events import Event, Listener
from spec27_host.records.state import WorldRecord
from spec27_host.records.transcript import Ending, Turn
from spec27_host.runs.stored_chat import Opening
from spec27_host.runtime.host import open_branch, open_loaded
from spec27_host.runtime.local_host import LocalHost
from spec27_host.runtime.local_session import LocalSession
from spec27_host.server.errors import Refusal
from spec27_host.server.metrics import Metrics
from spec27_host.server.quotas import Quota, Tokens, over_quota
from spec27_host.server.request_log import log_a_bad_ending
from spec27_host.store.store import NotFound


@dataclass
class Held:
    workspace: str
    opening: Opening
    chat: LocalSession = field(init=False)
    users: int = 0
    used_at: float = field(default_factory=time.monotonic)
    listener: Listener | None = None
    """Of the turn that is under way, if its reply is streamed."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    by_a_page: bool = False
    replays_live: list[Turn] = field(default_factory=list)
    """The turns that opening it plays again for real, which use about as many tokens again."""
    pending: str | None = None
    """The masked message that a page has sent, while `turn` waits for the agent's reply."""
    turn: asyncio.Task[None] | None = None
    run_id: str | None = None
    """Once it has been stored."""
    world: WorldRecord | None = None
    """The state after the latest turn that a page sent."""

    def hear(self, event: Event) -> None:
        if self.listener is not None:
            self.listener(event)


class LiveConversations:
    """One that has ended can be read until it is as idle again, or makes way for newer ones."""

    def __init__(
        self,
        host: LocalHost,
        most: int,
        idle: float,
        quotas: Mapping[str, Quota],
        tokens: Tokens,
        metrics: Metrics,
    ) -> None:
        self.counts: Counter[str] = Counter()
        """By workspace, with those that are opening."""
        self.turns_under_way = 0
        self._host = host
        self._most = most
        self._idle = idle
        self._quotas = quotas
        self._tokens = tokens
        self._metrics = metrics
        self._held: dict[str, Held] = {}
        self._ended: dict[str, dict[str, None]] = {workspace: {} for workspace in quotas}
        """The ids of each workspace's, oldest first."""
        self._janitor: asyncio.Task[None] | None = None
        self._is_stopped = False

    async def open(
        self, workspace: str, opening: Opening, *, by_a_page: bool = False
    ) -> LocalSession:
        held = Held(workspace, opening, by_a_page=by_a_page)
        _, agent, context, given, plan, past, _ = opening
        held.replays_live = [turn.shown for turn in past.turns] if past and past.is_live else []
        return await self._hold(
            held,
            lambda: open_loaded(self._host, agent, context, None, held.hear, plan, given, past),
        )

    async def branch(
        self, workspace: str, name: str, turns: int | None, *, live: bool
    ) -> LocalSession:
        with self.use(workspace, name) as parent:
            held = Held(workspace, parent.opening)
            held.replays_live = parent.chat.transcript.turns[:turns] if live else []
            return await self._hold(
                held, lambda: open_branch(parent.chat, turns, live=live, on_event=held.hear)
            )

    def _count_tokens(self, workspace: str, turns: list[Turn]) -> None:
        self._tokens.add(workspace, sum(turn.usage.tokens for turn in turns if turn.usage))

    async def _hold(
        self, held: Held, open_it: Callable[[], Awaitable[LocalSession]]
    ) -> LocalSession:
        workspace = held.workspace
        await self._tokens.require_some(workspace)
        quota = self._quotas[workspace].conversations
        if quota is not None and self.counts[workspace] >= quota:
            raise over_quota("too_many_conversations", workspace, f"{quota} live conversations", 1)
        if self.counts.total() >= self._most:
            message = f"{self._most} conversations are live, the limit. Close one, or try later."
            raise Refusal(429, "too_many_conversations", message, {"Retry-After": "1"})
        self.counts[workspace] += 1
        self._count_tokens(workspace, held.replays_live)
        try:
            held.chat = await open_it()
        except BaseException:
            self.counts[workspace] -= 1
            raise
        self._held[held.chat.id], held.used_at = held, time.monotonic()
        self._janitor = self._janitor or asyncio.create_task(self._close_idle())
        return held.chat

    def of_pages(self, workspace: str) -> list[Held]:
        """The chats that people began, newest first."""
        return [
            h for h in reversed(self._held.values()) if h.by_a_page and h.workspace == workspace
        ]

    def find(self, workspace: str, name: str) -> Held:
        held = self._held.get(name)
        if held is None or held.workspace != workspace:
            raise NotFound(f"There is no live conversation {name[:200]}. It may have been idle.")
        return held

    @contextmanager
    def use(self, workspace: str, name: str) -> Iterator[Held]:
        held = self.find(workspace, name)
        held.users += 1
        try:
            yield held
        finally:
            held.users, held.used_at = held.users - 1, time.monotonic()
            self._note_if_ended(held)

    async def send(
        self, workspace: str, name: str, message: str, listener: Listener | None = None
    ) -> Turn:
        """The turn, which has no reply if the agent broke the conversation."""
        with self.use(workspace, name) as held:
            self.turns_under_way += 1
            try:
                async with held.lock:
                    return await self._send(held, message, listener)
            finally:
                self.turns_under_way -= 1

    async def _send(self, held: Held, message: str, listener: Listener | None) -> Turn:
        await self._tokens.require_some(held.workspace)
        turns, held.listener = held.chat.transcript.turns, listener
        before = len(turns)
        try:
            with suppress(AgentError):
                await held.chat.send(message)
        except ConversationEnded:
            if self._is_stopped:
                message = "The server has shut down, which ended this conversation."
                raise Refusal(503, "shutting_down", message) from None
            raise
        finally:
            held.listener = None
            for turn in turns[before:]:
                self._metrics.count_a_turn(turn)
            self._count_tokens(held.workspace, turns[before:])
        return turns[-1]

    def _note_if_ended(self, held: Held) -> None:
        chat, ended = held.chat, self._ended[held.workspace]
        if chat.transcript.ending is None or chat.id in ended or chat.id not in self._held:
            return
        ended[chat.id] = None
        self.counts[held.workspace] -= 1
        self._metrics.count_an_ending(chat.transcript)
        log_a_bad_ending(held.workspace, chat.transcript)
        if len(ended) > 3 * self._most:
            self._forget(self._held[next(iter(ended))])

    def forget_stored(self, run_id: str) -> None:
        """When a stored chat's run is deleted, its text must not stay readable here."""
        for held in [each for each in self._held.values() if each.run_id == run_id]:
            self._forget(held)

    def _forget(self, held: Held) -> None:
        self._held.pop(held.chat.id, None)
        self._ended[held.workspace].pop(held.chat.id, None)

    async def _close_idle(self) -> None:
        while True:
            await asyncio.sleep(min(1, self._idle / 4))
            for name, held in list(self._held.items()):
                is_idle = not held.users and time.monotonic() - held.used_at >= self._idle
                if is_idle and name in self._ended[held.workspace]:
                    self._forget(held)
                elif is_idle and name in self._held:
                    with self.use(held.workspace, name):
                        await held.chat.close(Ending.CANCELLED, "idle")

    def stop(self) -> None:
        self._is_stopped = True
        if self._janitor is not None:
            self._janitor.cancel()
