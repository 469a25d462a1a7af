"""Wait for a store that is out of reach for a while."""

import time
from collections.abc import Callable
from typing import TypeVar

import anyio
from anyio import to_thread

from spec27_host.log import logger
from spec27_host.store.store import Store, Unavailable

T = TypeVar("T")

_PAUSE_SECONDS = 0.25


async def despite_an_outage(store: Store, call: Callable[[], T]) -> T:
    """Make a blocking call to the store in a thread, and retry it while the store is out.

    The call must be safe to repeat. Raises Unavailable once the store's deadline has passed.
    """
    began, has_failed = time.monotonic(), False
    while True:
        try:
            result = await to_thread.run_sync(call)
        except Unavailable as error:
            if not store.deadline.allows(began):
                raise
            if not has_failed:
                seconds = store.deadline.outage_seconds
                logger.warning("%s Trying again for up to %g s.", error, seconds)
            has_failed = True
            await anyio.sleep(_PAUSE_SECONDS)
        else:
            if has_failed:
                logger.warning("The store %s answers again.", store.name)
            return result
