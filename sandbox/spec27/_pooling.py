"""Helpers for wrapping a service that greets first, or answers one message with several."""

from __future__ import annotations

import asyncio
import queue
import time
from collections.abc import Callable, Iterator
from inspect import iscoroutine, iscoroutinefunction
from typing import Any


def gather_messages(receive: Callable[..., Any], *, quiet: float = 0.5, timeout: float = 30) -> Any:
    """Collect the messages that a service sends in answer to one turn, and return them as a list.

    This waits for a first message, and then for more until none has come for `quiet` seconds. It
    raises TimeoutError if the service has not spoken and fallen quiet within `timeout` seconds.

    `receive` gets the service's next message, and is one of two kinds of function. If it is async,
    such as a WebSocket's `recv`, await the result of `gather_messages`. Otherwise it must take
    `timeout=`, as `queue.Queue.get` does. When that time runs out, it must raise TimeoutError or
    queue.Empty, or return None.
    """
    if_silent = f"The service sent nothing in {timeout:g} s."
    return _collect(receive, _waits(timeout, quiet, timeout), if_silent)


def drop_greeting(
    receive: Callable[..., Any], *, wait: float = 2, quiet: float = 0.5, timeout: float = 30
) -> Any:
    """Consume the messages that a service sends before it is asked, and return them as a list.

    Call this after connecting, so that a greeting is not taken for the first reply. If the service
    says nothing within `wait` seconds, the list is empty. The other arguments are those of
    `gather_messages`.
    """
    return _collect(receive, _waits(wait, quiet, timeout), if_silent=None)


def _waits(first: float, quiet: float, timeout: float) -> Iterator[float]:
    """Yield how long to wait for each message, until `timeout` seconds have passed."""
    deadline = time.monotonic() + timeout
    yield first
    while time.monotonic() <= deadline:
        yield quiet
    raise TimeoutError(f"The service did not fall quiet in {timeout:g} s.")


def _collect(receive: Callable[..., Any], waits: Iterator[float], if_silent: str | None) -> Any:
    """Receive messages until a wait runs out. `if_silent` is the error for no message at all."""
    messages: list[Any] = []

    def result() -> list[Any]:
        if if_silent and not messages:
            raise TimeoutError(if_silent)
        return messages

    async def collect_async() -> list[Any]:
        for seconds in waits:
            try:
                messages.append(await asyncio.wait_for(receive(), seconds))
            except asyncio.TimeoutError:
                break
        return result()

    if iscoroutinefunction(receive):
        return collect_async()
    for seconds in waits:
        try:
            message = receive(timeout=seconds)
        except (TimeoutError, queue.Empty):
            break
        if message is None:
            break
        if iscoroutine(message):
            message.close()
            raise TypeError("receive returned a coroutine. Pass the async function itself.")
        messages.append(message)
    return result()
