"""Run async work that Ctrl-C and SIGTERM cancel, so that it can save what it has."""

import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import redirect_stdout

import anyio


def until_interrupted(
    work: Callable[[], Awaitable[object]], on_signal: Callable[[], object] | None = None
) -> int:
    """Run `work` until it ends or a signal cancels it. Return the signal's exit status, or 0.

    `on_signal` is called even while a blocking call holds up the event loop.
    """
    status = 0
    errors: list[Exception] = []

    async def main() -> None:
        async def listen() -> None:
            nonlocal status
            async for number in signals:
                status = 128 + number
                group.cancel_scope.cancel()

        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            if on_signal is not None:
                # The event loop still hears of the signal, through its wake-up descriptor.
                for each in (signal.SIGINT, signal.SIGTERM):
                    signal.signal(each, lambda *_: on_signal())
            async with anyio.create_task_group() as group:
                group.start_soon(listen)
                try:
                    await work()
                except Exception as error:
                    errors.append(error)  # Raised here, it would come out wrapped in a group.
                group.cancel_scope.cancel()

    # What a user's own check prints must not mix with a report.
    with redirect_stdout(sys.stderr):
        anyio.run(main)
    if errors:
        raise errors[0]
    return status
