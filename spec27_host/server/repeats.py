"""Make a form safe to send twice: the second request gets the first one's answer."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable

from starlette.types import Message, Send

_MOST_REMEMBERED = 10_000
_SEE_OTHER = 303


class Repeats:
    """Only a redirect is remembered, so a form that was refused can be sent again."""

    def __init__(self) -> None:
        self._answers: dict[bytes, tuple[float, asyncio.Future[list[Message]]]] = {}

    async def answer(
        self, request: bytes, seconds: float, handle: Callable[[Send], Awaitable[None]], send: Send
    ) -> None:
        """`request` is all that identifies it. Its answer stands for `seconds`."""
        key = hashlib.sha256(request).digest()
        until, earlier = self._answers.get(key, (0, None))
        messages: list[Message] = []
        if earlier is not None and (not earlier.done() or time.monotonic() < until):
            messages = await asyncio.shield(earlier)
        if not messages:
            messages = await self._handle(key, seconds, handle)
        for message in messages:
            await send(dict(message))

    async def _handle(
        self, key: bytes, seconds: float, handle: Callable[[Send], Awaitable[None]]
    ) -> list[Message]:
        messages: list[Message] = []
        done: asyncio.Future[list[Message]] = asyncio.get_running_loop().create_future()
        self._answers[key] = (0, done)

        async def keep(message: Message) -> None:
            messages.append(message)

        try:
            await handle(keep)
        finally:
            is_redirect = bool(messages) and messages[0].get("status") == _SEE_OTHER
            done.set_result(messages if is_redirect else [])
            self._answers[key] = (time.monotonic() + seconds, done)
            if len(self._answers) > _MOST_REMEMBERED:
                del self._answers[next(iter(self._answers))]
        return messages
