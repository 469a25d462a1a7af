"""What the engine needs of a conversation, whether its sandbox is here or on a cluster's node."""

from typing import Protocol

from spec27_host.records.conversation_log import ConversationLog
from spec27_host.records.traffic import KeptExchanges
from spec27_host.records.transcript import Ending, Failure, Turn
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.opening import Opening
from spec27_host.runtime.sessions.request import Request


class Session(Protocol):
    """An open conversation with an agent."""

    request: Request
    log: ConversationLog
    node: str | None
    """The node of the cluster that the sandbox is on, or None on a local host."""

    def kept_exchanges(self) -> KeptExchanges | None:
        """Return the traffic that a branch replays, or None if the agent is not observed."""

    def packed_traffic(self) -> bytes | None:
        """Return the answers to the agent's requests, to store with the result."""

    async def play(self, said: Turn, seconds_left: float) -> Turn:
        """Have the agent answer a turn, which is logged and returned masked.

        `seconds_left` is the time that the whole conversation has left.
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

    async def open(self, opening: Opening) -> Session:
        """Start a sandbox and load the agent. If that fails, the session has ended already."""

    async def aclose(self) -> None:
        """End every session that is still open, as `cancelled`."""
