"""For services that greet first, or answer one message with several."""

from __future__ import annotations

import asyncio
import queue
import time
from collections.abc import Callable, Generator
from inspect import iscoroutine, iscoroutinefunction
from typing import Any

_NOTHING = object()

# Yields how long to wait for a message, and is sent the message or _NOTHING.
_Steps = Generator[float, Any, list[Any]]


def gather_messages(receive: Callable[..., Any], *, quiet: float = 0.5, timeout: float = 30) -> Any:
    """Wait for a message, then for more until none has come for `quiet` seconds. Returns a list.

    `receive` is an async function, and then the result must be awaited. Or it is a plain one
    that takes `timeout=`, and raises TimeoutError or queue.Empty or returns None when that passes.
    Raises TimeoutError if the service has not spoken and fallen quiet within `timeout` seconds.
    """
    return _drive(receive, _steps(timeout, quiet, timeout, required=True))


def drop_greeting(
    receive: Callable[..., Any], *, wait: float = 2, quiet: float = 0.5, timeout: float = 30
) -> Any:
    """Like `gather_messages`, but a service that says nothing in `wait` seconds is no error."""
    return _drive(receive, _steps(wait, quiet, timeout, required=False))


def _steps(first: float, quiet: float, timeout: float, *, required: bool) -> _Steps:
    deadline = time.monotonic() + timeout
    messages: list[Any] = []
    while (message := (yield quiet if messages else first)) is not _NOTHING:
        messages.append(message)
        if time.monotonic() > deadline:
            raise TimeoutError(f"The service did not fall quiet in {timeout:g} s.")
    if required and not messages:
        raise TimeoutError(f"The service sent nothing in {timeout:g} s.")
    return messages


def _drive(receive: Callable[..., Any], steps: _Steps) -> Any:
    if iscoroutinefunction(receive):
        return _drive_async(receive, steps)
    message = None
    try:
        while True:
            seconds = steps.send(message)
            try:
                message = receive(timeout=seconds)
            except (TimeoutError, queue.Empty):
                message = None
            if iscoroutine(message):
                message.close()
                raise TypeError("receive returned a coroutine. Pass the async function itself.")
            message = _NOTHING if message is None else message
    except StopIteration as end:
        return end.value


async def _drive_async(receive: Callable[..., Any], steps: _Steps) -> Any:
    message = None
    try:
        while True:
            seconds = steps.send(message)
            try:
                message = await asyncio.wait_for(receive(), seconds)
            except asyncio.TimeoutError:
                message = _NOTHING
    except StopIteration as end:
        return end.value
