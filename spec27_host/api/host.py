"""The public `Host` and `Conversation`, which wrap a LocalHost and its sessions."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, Self

from spec27_host.api.specs_nearby import SpecsNearby
from spec27_host.records.errors import ConfigError
from spec27_host.records.events import Listener
from spec27_host.records.transcript import Ending, Turn
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.ceiling import Ceiling, ceiling_from
from spec27_host.runtime.opening import Opening
from spec27_host.runtime.sessions.local_host import LocalHost
from spec27_host.runtime.sessions.local_session import LocalSession


class Conversation:
    """One conversation with an agent, which runs in a sandbox of its own.

    `Host.open` returns a Conversation. Use it with `async with`, or call `aclose`. Any task may
    send to it or close it, and its turns run one at a time.
    """

    def __init__(self, host: LocalHost, session: LocalSession) -> None:
        self.id = session.id
        self.transcript = session.transcript
        """The turns so far, with secrets masked. It is valid however the conversation ends."""
        self._host = host
        self._session = session

    async def send(self, text: str) -> Turn:
        """Send the agent a message, and return the turn with its reply.

        Raises a subclass of AgentError if the agent raises, crashes, times out or exceeds a limit,
        and HostError if the host fails. Either error ends the conversation, and so does cancelling
        this call. Raises ConversationEnded if the conversation has already ended.
        """
        return await self._session.send(text)

    async def state(self) -> dict[str, Any] | None:
        """Return the state of the agent's fixture and services, as their `state()` gives it.

        Once the conversation has ended, this is its last state. Returns None if nothing defines
        `state()`. If the fixture or a service fails, this raises HostError and ends the
        conversation.
        """
        world = await self._session.read_world()
        return world.state if world else None

    async def branch(self, turns: int | None = None, *, live: bool = False) -> "Conversation":
        """Return a new conversation that continues from this one's first `turns` turns.

        Without `turns`, the branch keeps every answered turn. The kept turns are replayed in a
        fresh sandbox, and the agent's requests get the answers that were recorded. With `live`, the
        requests are sent again, with their real side effects. The caller must close the branch.

        Raises Diverged if the replay comes out differently, and ConfigError if a replay would not
        be safe.
        """
        return Conversation(self._host, await self._host.branch(self._session, turns, live=live))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error: object, *_: object) -> None:
        await self._session.close(Ending.CANCELLED if error else Ending.FINISHED)

    async def aclose(self) -> None:
        """End the conversation, and wait until its processes and files are gone.

        It is safe to call this more than once.
        """
        await self._session.close(Ending.FINISHED)


class Host:
    """Opens conversations with agents, each in its own sandbox, and ends them when it closes.

        async with Host() as host, host.conversation(Agent("agent.py")) as chat:
            print((await chat.send("Hello")).reply)

    Use it with `async with`, or call `aclose`. It runs on asyncio or trio, and belongs to one event
    loop. For code without `await`, use `BlockingHost`.

    `max_conversations` limits how many conversations are open at once. Further calls to `open`
    wait, in order, until a conversation ends. `ceiling` limits what any agent may ask for. It is a
    `Ceiling`, or a mapping of that class's keywords.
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
        if isinstance(ceiling, Mapping):
            ceiling = ceiling_from(ceiling)
        self._local = LocalHost(max_conversations, ceiling)
        self._specs = SpecsNearby()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @property
    def live_conversations(self) -> int:
        """The number of conversations that are open."""
        return len(self._local.live)

    @property
    def waiting_conversations(self) -> int:
        """The number of calls to `open` that wait because `max_conversations` are open."""
        return self._local.waiting

    async def open(
        self,
        agent: Agent,
        *,
        context: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        on_event: Listener | None = None,
        given: Mapping[str, Any] | None = None,
    ) -> Conversation:
        """Start a sandbox, load the agent in it, and return the conversation.

        The caller must close the conversation. `Host.conversation` does that for you.

        `context` fills in the agent's `spec27.context`. `secrets` maps names to values, which
        become environment variables of this conversation alone and are masked in its transcript.
        `on_event` is a plain or async function that is called with each `Event`. `given` is passed
        to the `setup` functions of the agent's fixture and services.

        Raises AgentLoadError, which has the transcript, if the agent does not load. Raises
        ConfigError if an argument or an option cannot be used, and HostError if the host fails.
        """
        opening = Opening(agent, context, secrets, on_event, given)
        return Conversation(self._local, await open_session(self, opening))

    @asynccontextmanager
    async def conversation(
        self,
        agent: Agent,
        *,
        context: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        on_event: Listener | None = None,
        given: Mapping[str, Any] | None = None,
    ) -> AsyncIterator[Conversation]:
        """Open a conversation for an `async with` block, and close it at the end of the block.

        If the block raises, the conversation ends as `cancelled`. The keywords are those of `open`.
        """
        async with await self.open(
            agent, context=context, secrets=secrets, on_event=on_event, given=given
        ) as chat:
            yield chat

    async def aclose(self) -> None:
        """End every conversation that is still open, as `cancelled`."""
        await self._local.aclose()


def local_host_of(host: Host) -> LocalHost:
    """Return the LocalHost behind a Host, for the parts of Spec27 that need more than is public."""
    return host._local


async def open_session(host: Host, opening: Opening) -> LocalSession:
    agent = await host._specs.hidden_from(opening.agent)
    return await host._local.open_loaded(replace(opening, agent=agent))
