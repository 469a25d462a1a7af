"""`Host` and `Conversation`: the public face of a local host and its sessions."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, Self

from spec27_host.records.errors import ConfigError, Diverged
from spec27_host.records.events import Listener
from spec27_host.records.past import DIVERGED, Past
from spec27_host.records.traffic import TrafficPlan
from spec27_host.records.transcript import Ending, Turn
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.ceiling import Ceiling, ceiling_from
from spec27_host.runtime.local_host import LocalHost
from spec27_host.runtime.local_session import LocalSession


class Conversation:
    """Made by `Host.open`. Any task may send to it or close it; turns run one at a time."""

    def __init__(self, session: LocalSession) -> None:
        self.id = session.transcript.id
        self.transcript = session.transcript
        """Whole at every moment, however the conversation ends."""
        self._session = session

    async def send(self, text: str) -> Turn:
        """Run one turn.

        Raises a subclass of AgentError if the agent breaks the conversation, HostError if the
        host does, and ConversationEnded if it is over. Cancelling this ends the conversation.
        """
        return await self._session.send(text)

    async def state(self) -> dict[str, Any] | None:
        """What its fixture and services hold now, or held at its end. None without a `state()`.

        Raises HostError, and ends the conversation, if one of them fails.
        """
        return await self._session.state()

    async def branch(self, turns: int | None = None, *, live: bool = False) -> "Conversation":
        """A new conversation that stands where this one stood after its first `turns`, or all.

        It is rebuilt in a fresh sandbox from the traffic that was recorded. With `live`, those
        turns are played again for real. The caller must `aclose` the result.
        Raises Diverged if it comes out differently, and ConfigError if it is not safe to try.
        """
        return Conversation(await open_branch(self._session, turns, live=live))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error: object, *_: object) -> None:
        await self._session.close(Ending.CANCELLED if error else Ending.FINISHED)

    async def aclose(self) -> None:
        """End the conversation, and wait until nothing of it is left. Safe to repeat."""
        await self._session.close(Ending.FINISHED)


class Host:
    """Opens conversations, and sees that none outlives it.

    Use it with `async with`, or call `aclose`. It belongs to one event loop.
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
        if isinstance(ceiling, Mapping):
            ceiling = ceiling_from(ceiling)
        self._local = LocalHost(max_conversations, ceiling)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @property
    def live_conversations(self) -> int:
        return len(self._local.live)

    @property
    def waiting_conversations(self) -> int:
        """The opens that are waiting for one of `max_conversations`."""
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
        """Start a sandbox and load the agent in it. The caller must `aclose` the result.

        `context` fills in `spec27.context`, and `secrets` are variables for this conversation
        alone. `given` goes to the `setup` of the agent's fixture and services.
        Raises ConfigError, HostError, or AgentLoadError with the transcript.
        """
        return Conversation(
            await open_loaded(self._local, agent, context, secrets, on_event, given=given)
        )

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
        """`open`, then close at the end of the block: as `cancelled` if the block raises."""
        chat = await self.open(
            agent, context=context, secrets=secrets, on_event=on_event, given=given
        )
        try:
            yield chat
        except BaseException:
            await chat._session.close(Ending.CANCELLED)
            raise
        await chat.aclose()

    async def aclose(self) -> None:
        """End every conversation that is still open, as `cancelled`."""
        await self._local.aclose()


def local_host_of(host: Host) -> LocalHost:
    """For the rest of Spec27, which needs more of a user's host than is public."""
    return host._local


async def open_loaded(
    host: LocalHost,
    agent: Agent,
    context: Mapping[str, Any] | None,
    secrets: Mapping[str, str] | None = None,
    on_event: Listener | None = None,
    plan: TrafficPlan | None = None,
    given: Mapping[str, Any] | None = None,
    past: Past | None = None,
) -> LocalSession:
    """Open a session, and raise the error if its agent did not load."""
    if not isinstance(agent, Agent):
        raise ConfigError(f"Expected an Agent, as in Agent({str(agent)!r}).")
    session = await host.open(
        agent,
        context=context,
        secrets=secrets,
        on_event=on_event,
        plan=plan,
        given=given,
        may_branch=True,
        past=past,
    )
    return _if_loaded(session)


async def open_branch(
    parent: LocalSession, turns: int | None, *, live: bool, **changes: Any
) -> LocalSession:
    """`changes` replace the arguments that the parent was opened with.

    Raises Diverged, or the error that kept the branch from opening.
    """
    from spec27_host.runtime.rewinding import prepared

    if not live:
        await parent.wait_for_its_requests()
    await parent.state()  # So that the branch's can be compared with it.
    past = prepared(parent.past, turns, live=live, how_to_ask="pass live=True")
    return _if_loaded(await parent.reopen(past=past, **changes))


def _if_loaded(session: LocalSession) -> LocalSession:
    if session.transcript.reason == DIVERGED and (failure := session.transcript.error):
        error = Diverged(f"{failure.message}\n{failure.hint}")
        error.transcript = session.transcript
        raise error
    if session.load_error is not None:
        raise session.load_error
    return session
