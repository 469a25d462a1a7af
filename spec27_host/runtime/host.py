"""The host: it opens conversations, and sees that none outlives it."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

import anyio

from spec27_host.records.errors import ConfigError, HostError
from spec27_host.records.events import Listener
from spec27_host.records.transcript import Ending
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.ceiling import Ceiling
from spec27_host.runtime.conversation import Conversation
from spec27_host.runtime.pace import Pace
from spec27_host.runtime.request import Request
from spec27_host.runtime.warden import Warden
from spec27_host.warden.start import Started


class Host:
    """Use it with `async with`, or call `aclose`. It belongs to one event loop.

    With `max_conversations`, further opens wait, in order, until a conversation ends.
    `ceiling` is a Ceiling, or its keywords as a mapping.
    """

    def __init__(
        self,
        *,
        max_conversations: int | None = None,
        ceiling: Ceiling | Mapping[str, Any] | None = None,
    ) -> None:
        if max_conversations is not None and (
            not isinstance(max_conversations, int) or max_conversations < 1
        ):
            raise ConfigError(
                f"max_conversations must be 1 or more, or None, not {max_conversations!r}."
            )
        try:
            self._ceiling = Ceiling(**ceiling) if isinstance(ceiling, Mapping) else ceiling
        except TypeError as error:
            raise ConfigError(f"ceiling: {error}. See Ceiling for the keys.") from None
        self._early: Started | None = None
        """A warden that a command started while it was still importing."""
        self._slots = anyio.Semaphore(max_conversations or 2**62, fast_acquire=True)
        self._live: set[Conversation] = set()
        self._paces: dict[object, Pace] = {}
        self._warden: Warden | None = None
        self._closed = False
        self._terminal: str | None = None
        """Where `breakpoint()` may talk to a person. Only `spec27 try` has one."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @property
    def live_conversations(self) -> int:
        return len(self._live)

    @property
    def waiting_conversations(self) -> int:
        """The opens that are waiting for one of `max_conversations`."""
        return self._slots.statistics().tasks_waiting

    async def open(
        self,
        agent: Agent,
        *,
        context: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        on_event: Listener | None = None,
    ) -> Conversation:
        """Start a sandbox and load the agent in it. The caller must `aclose` the result.

        `context` fills in `spec27.context`, and `secrets` are variables for this conversation
        alone. Raises ConfigError, HostError, or AgentLoadError with the transcript.
        """
        if not isinstance(agent, Agent):
            raise ConfigError(f"Expected an Agent, as in Agent({str(agent)!r}).")
        if self._ceiling is not None:
            agent = self._ceiling._apply(agent)
        request = Request(agent, context, secrets, self._terminal)
        await self._slots.acquire()
        chat = Conversation(
            request, self._running_warden, self._pace(agent), on_event, self._forget
        )
        self._live.add(chat)
        await chat._open()
        return chat

    @asynccontextmanager
    async def conversation(
        self,
        agent: Agent,
        *,
        context: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        on_event: Listener | None = None,
    ) -> AsyncIterator[Conversation]:
        """`open`, then close at the end of the block: as `cancelled` if the block raises."""
        chat = await self.open(agent, context=context, secrets=secrets, on_event=on_event)
        try:
            yield chat
        except BaseException:
            await chat._close(Ending.CANCELLED)
            raise
        await chat.aclose()

    async def aclose(self) -> None:
        """End every conversation that is still open, as `cancelled`."""
        self._closed = True
        for chat in self._live:
            chat.transcript.ending = chat.transcript.ending or Ending.CANCELLED
        if self._warden is not None:
            await self._warden.aclose()
        with anyio.CancelScope(shield=True):
            for chat in list(self._live):
                await chat._close(Ending.CANCELLED)

    def _prepare(self, agent: Agent, count: int) -> None:
        """Start sandboxes ahead of need. None of the agent's own code runs until an open."""
        agent = self._ceiling._apply(agent) if self._ceiling else agent
        with suppress(OSError):  # The open will report it.
            self._running_warden().send(["prepare", count, Request(agent).recipe])

    def _pace(self, agent: Agent) -> Pace | None:
        if agent.rate_limit is None:
            return None
        return self._paces.setdefault((agent.path, agent.rate_limit), Pace(agent.rate_limit))

    def _running_warden(self) -> Warden:
        if self._closed:
            raise HostError("This host is closed. Open conversations inside its `with` block.")
        if self._warden is None or not self._warden.alive:
            self._warden = Warden(self._early or Started())
            self._early = None
        return self._warden

    def _forget(self, chat: Conversation) -> None:
        if chat in self._live:
            self._live.remove(chat)
            self._slots.release()
