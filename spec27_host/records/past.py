"""All that is needed to rebuild a conversation in a fresh sandbox. None of it is masked."""

import msgspec
from msgspec.structs import replace

from spec27_host.records.state import WorldRecord
from spec27_host.records.traffic import Recorded
from spec27_host.records.transcript import Turn

DIVERGED = "diverged"
NOT_REWINDABLE = "not_rewindable"
"""Reasons of a `host_error`: a branch's replay differed, or was not safe to try."""
BACKTRACKED = "backtracked"
"""The reason of a conversation that the user abandoned for one of its branches."""


class PastTurn(msgspec.Struct):
    """An answered turn, which a branch plays again."""

    message: str
    reply: str
    shown: Turn
    """The turn as the transcript has it, with secrets masked."""
    unmasked: Turn


class Past(msgspec.Struct, kw_only=True):
    """A conversation's answered turns, with the traffic, times and state that the agent saw."""

    id: str
    """The id of the conversation's transcript."""
    conversation_id: str
    """The id that the agent was given, which every branch keeps."""
    turns: list[PastTurn]
    traffic: list[Recorded] | None = None
    """The agent's requests with their answers. None if the agent was not observed."""
    service_requests: list[Recorded] = []
    clock: list[float] = []
    """The times that a `repeatable` agent was given, as in `Transcript.clock`."""
    states: dict[int, WorldRecord] = {}
    """The world's states, keyed by the number of turns after which each was read."""
    first_state: WorldRecord | None = None
    """A record that holds the state before the first turn. Every record that was read does."""
    gaps: list[str] = []
    """Why the gateway saw only part of the traffic."""
    obstacle: str | None = None
    """Why a replay is unsafe: it could repeat a side effect, or meet state that has changed."""
    is_live: bool = False
    """Whether the turns are to be played again with the real network, despite any obstacle."""
    is_loose: bool = False
    """Whether the agent may have been edited, so that its requests and replies may differ."""

    @property
    def is_exact(self) -> bool:
        """Whether a replay must prove to be the same, so that the past's record stays true."""
        return not (self.is_live or self.is_loose)

    def until(self, turns: int) -> "Past":
        """Return a copy that has only the first `turns` turns."""
        return replace(
            self,
            turns=self.turns[:turns],
            traffic=self.traffic and [each for each in self.traffic if each.turn < turns],
            service_requests=[each for each in self.service_requests if each.turn < turns],
            clock=self.clock[: turns + 1],
            states={count: state for count, state in self.states.items() if count <= turns},
        )
