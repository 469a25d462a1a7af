"""Let an agent finish what its turns have left running, so that the checks see that too."""

import time

import anyio

from spec27_host.runtime.sessions.calling import AgentCaller

_MAX_SECONDS = 5.5
_POLL_SECONDS = 0.02
_UNFINISHED = (
    "The agent was still at work 5 s after its last reply, in a thread, a task, a timer or a "
    "query. Have it finish before it replies, or start lasting work as it loads."
)


async def wait_for(caller: AgentCaller) -> None:
    """Wait until the agent is idle. If that takes too long, note that the evidence is partial."""
    observation, world = caller.observation, caller.world
    deadline, was_busy = time.monotonic() + _MAX_SECONDS, False
    while caller.guest.is_idle:
        is_working = await caller.guest.call("late work", b"") == b"yes"
        is_working = is_working or (world is not None and await world.has_a_query_running())
        # A request has been seen already, but its answer may lead to another.
        is_asking = observation is not None and bool(observation.awaited())
        if not (is_working or is_asking or was_busy):
            return
        if time.monotonic() > deadline:
            if is_working and observation is not None:
                observation.traffic.findings.add_gap(_UNFINISHED)
            if is_working and world is not None:
                world.doubts.append(_UNFINISHED)
            return
        was_busy = is_working or is_asking  # There is a short pause between two steps of work.
        await anyio.sleep(_POLL_SECONDS)
