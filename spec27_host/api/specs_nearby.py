"""Hide the specs in an agent's folder, and their files, when a program opens the agent itself."""

import time

from anyio import Lock, to_thread

from spec27_host.runs import answer_files
from spec27_host.runtime.agent import Agent, also_hiding, latest_release

_FRESH_SECONDS = 2  # A busy host would otherwise search the folder for each conversation.


class SpecsNearby:
    def __init__(self) -> None:
        self._recent: dict[Agent, Agent] = {}
        self._fresh_until = 0.0
        self._in_order = Lock(fast_acquire=True)  # Conversations open in the order of their calls.

    async def hidden_from(self, agent: Agent) -> Agent:
        async with self._in_order:
            if time.monotonic() > self._fresh_until:
                self._recent, self._fresh_until = {}, time.monotonic() + _FRESH_SECONDS
            if (found := self._recent.get(latest := latest_release(agent))) is None:
                files = await to_thread.run_sync(answer_files.around, latest)
                found = self._recent[latest] = also_hiding(latest, files) if files else agent
            return found
