"""The host for code without `await`: an event loop in a thread of its own."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self, TypeVar

from spec27_host.records.errors import HostError, Spec27Error
from spec27_host.records.events import Listener
from spec27_host.records.transcript import Ending, Turn
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.ceiling import Ceiling
from spec27_host.runtime.conversation import Conversation
from spec27_host.runtime.host import Host

T = TypeVar("T")


class BlockingHost:
    """Like `Host`, from any thread. `on_event` is called in the host's thread."""

    def __init__(
        self,
        *,
        max_conversations: int | None = None,
        ceiling: Ceiling | Mapping[str, Any] | None = None,
    ) -> None:
        self._host = Host(max_conversations=max_conversations, ceiling=ceiling)
        self._loop = asyncio.new_event_loop()
        self._guard = threading.Lock()
        self._closed = False
        # A daemon, so that a forgotten `close` cannot hang the exit. The warden then cleans up.
        self._thread = threading.Thread(target=self._serve, name="spec27-host", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def live_conversations(self) -> int:
        return self._host.live_conversations

    @property
    def waiting_conversations(self) -> int:
        return self._host.waiting_conversations

    def open(
        self,
        agent: Agent,
        *,
        context: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        on_event: Listener | None = None,
    ) -> "BlockingConversation":
        chat = self._call(
            lambda: self._host.open(agent, context=context, secrets=secrets, on_event=on_event)
        )
        return BlockingConversation(self, chat)

    @contextmanager
    def conversation(
        self,
        agent: Agent,
        *,
        context: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        on_event: Listener | None = None,
    ) -> Iterator["BlockingConversation"]:
        with self.open(agent, context=context, secrets=secrets, on_event=on_event) as chat:
            yield chat

    def close(self) -> None:
        self._refuse_own_thread()
        with self._guard:
            if not self._closed:
                self._closed = True
                self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def _serve(self) -> None:
        loop = self._loop
        loop.run_forever()
        loop.run_until_complete(self._host.aclose())
        # Calls from other threads must get their errors before the loop stops.
        while tasks := asyncio.all_tasks(loop):
            loop.run_until_complete(asyncio.wait(tasks))
        loop.close()

    def _call(self, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
        self._refuse_own_thread()
        with self._guard:
            if self._closed:
                raise HostError("This host is closed. Use it inside its `with` block.")
            future = asyncio.run_coroutine_threadsafe(start(), self._loop)
        try:
            return future.result()
        except Spec27Error as error:
            __tracebackhide__ = True
            raise error.with_traceback(None) from None  # The loop's frames tell the caller nothing.
        finally:
            future.cancel()  # On Ctrl-C, the call must not go on unseen.

    def _refuse_own_thread(self) -> None:
        if threading.current_thread() is self._thread:
            raise HostError("on_event cannot call the host: it would wait for itself.")


class BlockingConversation:
    """Made by `BlockingHost.open`. Like `Conversation`, with `close` for `aclose`."""

    def __init__(self, host: BlockingHost, chat: Conversation) -> None:
        self.id = chat.id
        self.transcript = chat.transcript
        self._host = host
        self._chat = chat

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._close(Ending.CANCELLED if error else Ending.FINISHED)

    def send(self, text: str) -> Turn:
        __tracebackhide__ = True  # For pytest.
        if self._host._closed:
            self._chat._require_live()
        return self._host._call(lambda: self._chat.send(text))

    def close(self) -> None:
        self._close(Ending.FINISHED)

    def _close(self, ending: Ending, reason: str | None = None) -> None:
        if not self._host._closed:
            self._host._call(lambda: self._chat._close(ending, reason))
