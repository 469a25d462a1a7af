"""The one event loop on which an agent, its fixture or a service runs."""

import asyncio
import warnings


def event_loop() -> asyncio.AbstractEventLoop:
    """Return the event loop that the agent set up while loading, or else a new loop.

    The agent's own loop must be reused, because its clients are bound to it.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            loop = asyncio.get_event_loop()
        if not loop.is_closed():
            return loop
    except RuntimeError:
        pass
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop
