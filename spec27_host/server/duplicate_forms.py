"""Make a form safe to send twice, by giving the second request the first request's response."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from starlette.types import Message, Send

_MAX_REMEMBERED = 10_000
_SEE_OTHER = 303


@dataclass
class _Form:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    response: list[Message] = field(default_factory=list)
    expires_at: float = 0


class FormDeduplicator:
    """Remembers the responses to recent forms.

    Only a redirect is remembered, so a form that was refused can be sent again.
    """

    def __init__(self) -> None:
        self._forms: dict[bytes, _Form] = {}

    async def respond(
        self, identity: bytes, seconds: float, handle: Callable[[Send], Awaitable[None]], send: Send
    ) -> None:
        """Send the response to a form, calling `handle` only if the form is not a duplicate.

        Forms with the same `identity` are duplicates while the first is being handled, and for
        `seconds` afterwards.
        """
        form = self._forms.setdefault(hashlib.sha256(identity).digest(), _Form())
        if len(self._forms) > _MAX_REMEMBERED:
            del self._forms[next(iter(self._forms))]
        messages: list[Message] = []

        async def keep(message: Message) -> None:
            messages.append(message)

        async with form.lock:
            if time.monotonic() < form.expires_at:
                messages = form.response
            else:
                await handle(keep)
                if messages and messages[0]["status"] == _SEE_OTHER:
                    form.response, form.expires_at = messages, time.monotonic() + seconds
        for message in messages:
            await send(dict(message))
