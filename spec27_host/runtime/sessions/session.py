"""What the engine needs of a conversation, whether its sandbox is here or on a cluster's node."""

import math
from collections.abc import Mapping
from typing import Any, Protocol

from spec27_host.records.events import Listener
from spec27_host.records.past import Past
from spec27_host.records.state import WorldRecord
from spec27_host.records.traffic import Recorded, TrafficPlan
from spec27_host.records.transcript import Ending, Failure, Transcript, Turn
from spec27_host.runtime.agent import Agent


class Session(Protocol):
    """An open conversation with an agent."""

    transcript: Transcript
    """The turns so far, with secrets masked. It is valid however the conversation ends."""
    unmasked_turns: list[Turn]
    """The same turns with the secrets that the agent gave away, for checks. Never store these."""
    unmasked_world: WorldRecord | None
    """The world's last state, also unmasked. Never store it."""
    node: str | None
    """The node of the cluster that the sandbox is on, or None on a local host."""
    read_context: bool
    """Whether the agent read its context while loading, so that loading may depend on the case."""

    recorded: list[Recorded]
    """The HTTP exchanges to store, if the plan asked for them. Set when the session ends."""
    unused: list[Recorded]
    """The plan's recorded exchanges that the agent did not make. Set when the session ends."""

    @property
    def past(self) -> Past | None:
        """What a branch needs of this session, once it has ended and if it may branch.

        This is None if the session's node was lost.
        """

    @property
    def packed_traffic(self) -> bytes | None:
        """The answers to the agent's requests, to store with the result once the session ends."""

    def mask(self, text: str) -> str:
        """Mask this conversation's secrets."""

    async def send(self, text: str, seconds_left: float = math.inf) -> Turn:
        """Run one turn. `seconds_left` is the time that the whole conversation has left.

        Raises AgentError or HostError if the conversation breaks, and then it has its ending.
        """

    async def close(
        self, ending: Ending, reason: str | None = None, failure: Failure | None = None
    ) -> None:
        """End the session, unless it has ended already, and wait until its sandbox is gone."""


class SessionHost(Protocol):
    """Opens sessions, and makes sure that no session outlives it."""

    def prepare(self, agent: Agent, count: int) -> None:
        """Get ready for this many sessions. Raises ConfigError if the agent is not allowed."""

    async def open(
        self,
        agent: Agent,
        *,
        context: Mapping[str, Any] | None = None,
        given: Mapping[str, Any] | None = None,
        on_event: Listener | None = None,
        plan: TrafficPlan | None = None,
        may_branch: bool = False,
        past: Past | None = None,
    ) -> Session:
        """Start a sandbox and load the agent. If that fails, the session has ended already.

        With a `plan`, the agent is observed. With `may_branch`, an observed agent's traffic is
        kept. With a `past`, the session is a branch, which stands where that conversation stood.
        """

    async def aclose(self) -> None:
        """End every session that is still open, as `cancelled`."""
