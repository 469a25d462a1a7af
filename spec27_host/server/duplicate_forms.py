"""Make a form safe to send twice, by giving the second request the first request's response."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable

from starlette.types import Message, Send

_MAX_REMEMBERED = 10_000
_SEE_OTHER = 303


class FormDeduplicator:
    """Remembers the responses to recent forms.

    Only a redirect is remembered, so a form that was refused can be sent again.
    """

    def __init__(self) -> None:
        self._responses: dict[bytes, tuple[float, asyncio.Future[list[Message]]]] = {}

    async def respond(
        self, identity: bytes, seconds: float, handle: Callable[[Send], Awaitable[None]], send: Send
    ) -> None:
        """Send the response to a form, calling `handle` only if the form is not a duplicate.

        Forms with the same `identity` are duplicates while the first is being handled, and for
        `seconds` afterwards.
        """
        key = hashlib.sha256(identity).digest()
        expires_at, earlier = self._responses.get(key, (0, None))
        messages: list[Message] = []
        if earlier is not None and (not earlier.done() or time.monotonic() < expires_at):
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
        self._responses[key] = (0, done)

        async def keep(message: Message) -> None:
            messages.append(message)

        try:
            await handle(keep)
        finally:
            is_redirect = bool(messages) and messages[0].get("status") == _SEE_OTHER
            done.set_result(messages if is_redirect else [])
            self._responses[key] = (time.monotonic() + seconds, done)
            if len(self._responses) > _MAX_REMEMBERED:
                del self._responses[next(iter(self._responses))]
        return messages
