"""Live conversations: those that a client of the API or a chat page holds open."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from msgspec import structs

from spec27_host.records.errors import AgentError, ConversationEnded, Spec27Error
from spec27_host.records.events import Event, Listener
from spec27_host.records.state import BEFORE_THE_LAST_TURN, WorldRecord
from spec27_host.records.transcript import Ending, Transcript, Turn
from spec27_host.reports.text import counted
from spec27_host.runs.stored_chat import Source
from spec27_host.runtime.opening import Opening
from spec27_host.runtime.sessions.local_host import LocalHost
from spec27_host.runtime.sessions.local_session import LocalSession
from spec27_host.server.errors import Refusal
from spec27_host.server.metrics import Metrics
from spec27_host.server.quotas import Limits, TokenMeter, over_quota
from spec27_host.server.request_log import log_a_bad_ending
from spec27_host.store.store import NotFound


@dataclass
class LiveConversation:
    """A live conversation's session, and what the server keeps about it."""

    workspace: str
    name: str
    """The agent's name, as it is shown."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The agent's options as its spec gives them, without the paths that the server hides."""
    note: str | None = None
    """What has changed in the spec, if the conversation continues a stored one."""
    source: Source | None = None
    """The spec and the case that a page's chat starts from."""
    chat: LocalSession = field(init=False)
    active_requests: int = 0
    used_at: float = field(default_factory=time.monotonic)
    listener: Listener | None = None
    """Receives the events of the turn that is under way, if its reply is streamed."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    from_a_page: bool = False
    pending: str | None = None
    """The masked message that a page has sent, while `turn` waits for the agent's reply."""
    turn: asyncio.Task[None] | None = None
    run_id: str | None = None
    """The id of the conversation's run, once the conversation has been stored."""
    world: WorldRecord | None = None
    """The state of a page's chat, as it was opened or after its latest reply."""

    @property
    def transcript(self) -> Transcript:
        """The transcript so far. If the last state could not be read, it has the one before."""
        last = (transcript := self.chat.transcript).world
        if self.world is None or (last is not None and not last.is_partial):
            return transcript
        world = self.world
        if transcript.turns and transcript.turns[-1].reply is None:
            world = structs.replace(world, doubts=(*world.doubts, BEFORE_THE_LAST_TURN))
        return structs.replace(transcript, world=world)

    @property
    def may_yet_be_stored(self) -> bool:
        return self.from_a_page and self.run_id is None and bool(self.chat.transcript.turns)

    async def read_world(self) -> None:
        if self.from_a_page:
            with suppress(Spec27Error):  # The transcript says how it ended.
                if self.chat.transcript.ending is None:
                    self.world = await self.chat.read_world()

    def forward_event(self, event: Event) -> None:
        if self.listener is not None:
            self.listener(event)


class LiveConversations:
    """Opens live conversations within the quotas, plays their turns, and closes idle ones.

    A conversation that has ended stays readable until it has been idle for the idle timeout again,
    or until its workspace has too many ended conversations. A page's chat stays for longer, since
    its page offers to store it.
    """

    def __init__(
        self, host: LocalHost, limits: Limits, tokens: TokenMeter, metrics: Metrics
    ) -> None:
        self.counts: Counter[str] = Counter()
        """The number of live conversations in each workspace, including those still opening."""
        self.turns_under_way = 0
        self._host = host
        self._limits = limits
        self._tokens = tokens
        self._metrics = metrics
        self._by_id: dict[str, LiveConversation] = {}
        self._ended: dict[str, dict[str, None]] = defaultdict(dict)
        """The ids of each workspace's ended conversations, oldest first."""
        self._idle_closer: asyncio.Task[None] | None = None
        self._is_stopped = False

    async def open(self, conversation: LiveConversation, opening: Opening) -> LocalSession:
        opening, past = replace(opening, on_event=conversation.forward_event), opening.past
        paid_again = past.turns if past and past.mode.is_live else []
        return await self._open(conversation, paid_again, lambda: self._host.open_loaded(opening))

    async def branch(
        self, workspace: str, name: str, turns: int | None, *, live: bool
    ) -> LocalSession:
        with self.use(workspace, name) as parent:
            new = LiveConversation(workspace, parent.name, parent.options, parent.note)
            return await self._open(
                new,
                parent.chat.transcript.turns[:turns] if live else [],
                lambda: self._host.branch(
                    parent.chat, turns, live=live, on_event=new.forward_event
                ),
            )

    def _count_tokens(self, workspace: str, turns: list[Turn]) -> None:
        self._tokens.add(workspace, sum(turn.usage.tokens for turn in turns if turn.usage))

    async def _open(
        self,
        conversation: LiveConversation,
        paid_again: list[Turn],
        open_session: Callable[[], Awaitable[LocalSession]],
    ) -> LocalSession:
        """Check the limits, open the session, and start tracking it.

        `paid_again` are the turns that it plays again for real, so that their tokens count again.
        """
        workspace = conversation.workspace
        await self._tokens.require_quota_left(workspace)
        quota = self._limits.quotas[workspace].conversations
        if quota is not None and self.counts[workspace] >= quota:
            limit = counted(quota, "live conversation")
            raise over_quota("too_many_conversations", workspace, limit, 1)
        if self.counts.total() >= self._limits.conversations:
            limit = counted(self._limits.conversations, "live conversation")
            message = f"The server has reached its limit of {limit}. Close one, or try later."
            raise Refusal(429, "too_many_conversations", message, {"Retry-After": "1"})
        self.counts[workspace] += 1
        self._count_tokens(workspace, paid_again)
        try:
            conversation.chat = await open_session()
        except BaseException:
            self.counts[workspace] -= 1
            raise
        self._by_id[conversation.chat.id] = conversation
        self._idle_closer = self._idle_closer or asyncio.create_task(self._close_idle())
        with self.use(workspace, conversation.chat.id):
            await conversation.read_world()
        return conversation.chat

    def opened_from_pages(self, workspace: str) -> list[LiveConversation]:
        """Return a workspace's conversations that were opened from a page, newest first."""
        newest_first = reversed(self._by_id.values())
        return [each for each in newest_first if each.from_a_page and each.workspace == workspace]

    def closes_at(self, conversation: LiveConversation) -> float:
        """Return when a conversation will be closed unless it is used, in seconds since 1970."""
        return time.time() + conversation.used_at + self._limits.idle_timeout - time.monotonic()

    def find(self, workspace: str, name: str) -> LiveConversation:
        conversation = self._by_id.get(name)
        if conversation is None or conversation.workspace != workspace:
            raise NotFound(
                f"There is no live conversation {name[:200]}. "
                "It may have been closed because it was idle."
            )
        return conversation

    @contextmanager
    def use(self, workspace: str, name: str) -> Iterator[LiveConversation]:
        """Find a conversation, and keep it from counting as idle during the block."""
        conversation = self.find(workspace, name)
        conversation.active_requests += 1
        try:
            yield conversation
        finally:
            conversation.active_requests -= 1
            conversation.used_at = time.monotonic()
            self._note_if_ended(conversation)

    async def send(
        self, workspace: str, name: str, message: str, listener: Listener | None = None
    ) -> Turn:
        """Play a turn and return it. It has no reply if the agent broke the conversation."""
        with self.use(workspace, name) as conversation:
            self.turns_under_way += 1
            try:
                async with conversation.lock:
                    turn = await self._send(conversation, message, listener)
                    await conversation.read_world()
                    return turn
            finally:
                self.turns_under_way -= 1

    async def _send(
        self, conversation: LiveConversation, message: str, listener: Listener | None
    ) -> Turn:
        await self._tokens.require_quota_left(conversation.workspace)
        conversation.listener = listener
        turns = conversation.chat.transcript.turns
        before = len(turns)
        try:
            with suppress(AgentError):
                await conversation.chat.send(message)
        except ConversationEnded:
            if self._is_stopped:
                message = "The server has shut down, which ended this conversation."
                raise Refusal(503, "shutting_down", message) from None
            raise
        finally:
            conversation.listener = None
            for turn in turns[before:]:
                self._metrics.count_a_turn(turn)
            self._count_tokens(conversation.workspace, turns[before:])
        return turns[-1]

    def _note_if_ended(self, conversation: LiveConversation) -> None:
        """If a conversation has just ended, stop counting it as live, and report its ending."""
        chat, ended = conversation.chat, self._ended[conversation.workspace]
        if chat.transcript.ending is None or chat.id in ended or chat.id not in self._by_id:
            return
        ended[chat.id] = None
        self.counts[conversation.workspace] -= 1
        self._metrics.count_an_ending(chat.transcript)
        log_a_bad_ending(conversation.workspace, chat.transcript)
        if len(ended) > 3 * self._limits.conversations:
            oldest_first = (self._by_id[name] for name in ended)
            self._forget(min(oldest_first, key=lambda each: each.may_yet_be_stored))

    def forget_stored(self, run_id: str) -> None:
        """Forget the conversation of a deleted run, so that its text cannot be read here."""
        for conversation in [each for each in self._by_id.values() if each.run_id == run_id]:
            self._forget(conversation)

    def _forget(self, conversation: LiveConversation) -> None:
        self._by_id.pop(conversation.chat.id, None)
        self._ended[conversation.workspace].pop(conversation.chat.id, None)

    async def _close_idle(self) -> None:
        while True:
            await asyncio.sleep(min(1, self._limits.idle_timeout / 4))
            for name, conversation in list(self._by_id.items()):
                is_idle = (
                    not conversation.active_requests
                    and time.monotonic() - conversation.used_at >= self._limits.idle_timeout
                )
                if is_idle and name in self._ended[conversation.workspace]:
                    if not conversation.may_yet_be_stored:
                        self._forget(conversation)
                elif is_idle and name in self._by_id:
                    with self.use(conversation.workspace, name):
                        await conversation.chat.close(Ending.CANCELLED, "idle")

    def stop(self) -> None:
        self._is_stopped = True
        if self._idle_closer is not None:
            self._idle_closer.cancel()
