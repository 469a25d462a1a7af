"""Helpers for streams of bytes."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import anyio
from anyio.abc import ByteStream

from spec27_host.gateway.upstream import CONNECTION_ERRORS, reset_on_close


class PrefixedStream(ByteStream):
    """A stream that returns `data` first: the bytes already read to detect its protocol."""

    def __init__(self, stream: ByteStream, data: bytes) -> None:
        self._stream = stream
        self._data = data

    async def receive(self, max_bytes: int = 65536) -> bytes:
        if not self._data:
            return await self._stream.receive(max_bytes)
        data, self._data = self._data[:max_bytes], self._data[max_bytes:]
        return data

    async def send(self, item: bytes) -> None:
        await self._stream.send(item)

    async def send_eof(self) -> None:
        await self._stream.send_eof()

    async def aclose(self) -> None:
        await self._stream.aclose()

    @property
    def extra_attributes(self) -> Mapping[Any, Callable[[], Any]]:
        return self._stream.extra_attributes


async def relay(
    client: ByteStream, server: ByteStream, for_client: Callable[[bytes], bytes] = bytes
) -> None:
    """Copy bytes both ways until both sides have finished, or one breaks.

    `for_client` is applied to each piece that goes to the client.
    """

    async def pump(
        source: ByteStream, target: ByteStream, change: Callable[[bytes], bytes]
    ) -> None:
        try:
            async for piece in source:
                if changed := change(piece):
                    await target.send(changed)
            with suppress(NotImplementedError):  # TLS cannot be closed in one direction.
                await target.send_eof()
                return
        except CONNECTION_ERRORS:
            reset_on_close(target)
        group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        group.start_soon(pump, client, server, bytes)
        group.start_soon(pump, server, client, for_client)
