"""Helpers for wrapping a service that greets first, or answers one message with several."""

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
    """Collect the messages that a service sends in answer to one turn, and return them as a list.

    This waits for a first message, and then for more until none has come for `quiet` seconds. It
    raises TimeoutError if the service has not spoken and fallen quiet within `timeout` seconds.

    `receive` gets the service's next message, and is one of two kinds of function. If it is async,
    such as a WebSocket's `recv`, await the result of `gather_messages`. Otherwise it must take
    `timeout=`, as `queue.Queue.get` does. When that time runs out, it must raise TimeoutError or
    queue.Empty, or return None.
    """
    return _drive(receive, _steps(timeout, quiet, timeout, required=True))


def drop_greeting(
    receive: Callable[..., Any], *, wait: float = 2, quiet: float = 0.5, timeout: float = 30
) -> Any:
    """Consume the messages that a service sends before it is asked, and return them as a list.

    Call this after connecting, so that a greeting is not taken for the first reply. If the service
    says nothing within `wait` seconds, the list is empty. The other arguments are those of
    `gather_messages`.
    """
    return _drive(receive, _steps(wait, quiet, timeout, required=False))


def _steps(first: float, quiet: float, timeout: float, *, required: bool) -> _Steps:
    """Decide how long to wait for each message, with no I/O, for both sync and async callers."""
    deadline = time.monotonic() + timeout
    messages: list[Any] = []
    while True:
        message = yield quiet if messages else first
        if message is _NOTHING:
            break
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
