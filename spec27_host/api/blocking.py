"""`BlockingHost` and `BlockingConversation`: the host for code without `await`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from spec27_host.api.host import Host, local_host_of, open_session
from spec27_host.records.events import Listener
from spec27_host.records.transcript import Ending, Turn
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.ceiling import Ceiling
from spec27_host.runtime.loop_thread import LoopThread
from spec27_host.runtime.opening import Opening
from spec27_host.runtime.sessions.local_session import LocalSession


class BlockingHost:
    """A `Host` for code without `await`. Any thread may call it.

        with BlockingHost() as host, host.conversation(Agent("agent.py")) as chat:
            print(chat.send("Hello").reply)

    Use it in a `with` block, or call `close`. It takes the same arguments as `Host`. It runs an
    event loop in a thread of its own, and calls each `on_event` in that thread.
    """

    def __init__(
        self,
        *,
        max_conversations: int | None = None,
        ceiling: Ceiling | Mapping[str, Any] | None = None,
    ) -> None:
        self._host = Host(max_conversations=max_conversations, ceiling=ceiling)
        self._thread = LoopThread(local_host_of(self._host))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def live_conversations(self) -> int:
        """The number of conversations that are open."""
        return self._host.live_conversations

    @property
    def waiting_conversations(self) -> int:
        """The number of calls to `open` that wait because `max_conversations` are open."""
        return self._host.waiting_conversations

    def open(
        self,
        agent: Agent,
        *,
        context: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        on_event: Listener | None = None,
        given: Mapping[str, Any] | None = None,
    ) -> "BlockingConversation":
        """Start a sandbox, load the agent in it, and return the conversation.

        The caller must close the conversation. See `Host.open` for the keywords and the errors.
        """
        thread, opening = self._thread, Opening(agent, context, secrets, on_event, given)
        return BlockingConversation(thread, thread.call(open_session, self._host, opening))

    @contextmanager
    def conversation(
        self,
        agent: Agent,
        *,
        context: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        on_event: Listener | None = None,
        given: Mapping[str, Any] | None = None,
    ) -> Iterator["BlockingConversation"]:
        """Open a conversation for a `with` block, and close it at the end of the block.

        If the block raises, the conversation ends as `cancelled`. The keywords are those of `open`.
        """
        with self.open(
            agent, context=context, secrets=secrets, on_event=on_event, given=given
        ) as chat:
            yield chat

    def close(self) -> None:
        """End every open conversation as `cancelled`, and stop the host's thread."""
        self._thread.close()


class BlockingConversation:
    """A `Conversation` for code without `await`. `BlockingHost.open` returns one.

    Use it in a `with` block, or call `close`. `id` identifies the conversation, and `transcript`
    holds its turns so far.
    """

    def __init__(self, thread: LoopThread, session: LocalSession) -> None:
        self.id = session.id
        self.transcript = session.transcript
        self._thread = thread
        self._session = session

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._close(Ending.CANCELLED if error else Ending.FINISHED)

    def send(self, text: str) -> Turn:
        """Send the agent a message, and return the turn with its reply. See `Conversation.send`."""
        __tracebackhide__ = True  # For pytest.
        if self._thread.is_closed:
            self._session.log.require_live()
        return self._thread.call(self._session.send, text)

    def state(self) -> dict[str, Any] | None:
        """Return the state of the agent's fixture and services. See `Conversation.state`."""
        __tracebackhide__ = True
        if self._thread.is_closed:
            return self.transcript.state
        world = self._thread.call(self._session.read_world)
        return world.state if world else None

    def branch(self, turns: int | None = None, *, live: bool = False) -> "BlockingConversation":
        """Return a new conversation that continues from this one's first `turns` turns.

        The caller must close the branch. See `Conversation.branch`.
        """
        __tracebackhide__ = True
        thread = self._thread
        session = thread.call(lambda: thread.host.branch(self._session, turns, live=live))
        return BlockingConversation(thread, session)

    def close(self) -> None:
        """End the conversation, and wait until its processes and files are gone.

        It is safe to call this more than once.
        """
        self._close(Ending.FINISHED)

    def _close(self, ending: Ending) -> None:
        if not self._thread.is_closed:
            self._thread.call(self._session.close, ending)
