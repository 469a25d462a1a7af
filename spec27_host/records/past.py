"""All that is needed to rebuild a conversation in a fresh sandbox. None of it is masked."""

import msgspec
from msgspec.structs import replace

from spec27_host.records.state import WorldRecord
from spec27_host.records.traffic import Recorded
from spec27_host.records.transcript import Turn

DIVERGED = "diverged"
NOT_REWINDABLE = "not_rewindable"
"""Reasons for a host's error: a branch came out differently, or could not safely be tried."""
BACKTRACKED = "backtracked"
"""The reason why a conversation was left for a branch of it."""


class PastTurn(msgspec.Struct):
    message: str
    reply: str
    shown: Turn
    """As the transcript has it."""
    unmasked: Turn


class Past(msgspec.Struct, kw_only=True):
    """A conversation's answered turns, and what the agent met in them."""

    id: str
    """Its transcript's."""
    conversation_id: str
    """The id that the agent was given, which every branch keeps."""
    turns: list[PastTurn]
    traffic: list[Recorded] | None = None
    """None if the agent was not observed."""
    service_requests: list[Recorded] = []
    clock: list[float] = []
    """As in the transcript."""
    states: dict[int, WorldRecord] = {}
    """By the number of turns after which each was read."""
    first_state: WorldRecord | None = None
    """Any one that was read, since each holds the state before the first turn too."""
    gaps: list[str] = []
    obstacle: str | None = None
    """Why a replay could repeat a side effect, or meet a state that has moved on."""
    is_live: bool = False
    """Whether the turns are to be played again with the real network, despite any obstacle."""
    is_loose: bool = False
    """Whether the agent may have been edited, so that its requests and replies may differ."""

    def until(self, turns: int) -> "Past":
        """Only its first turns."""
        return replace(
            self,
            turns=self.turns[:turns],
            traffic=self.traffic and [each for each in self.traffic if each.turn < turns],
            service_requests=[each for each in self.service_requests if each.turn < turns],
            clock=self.clock[: turns + 1],
            states={count: state for count, state in self.states.items() if count <= turns},
        )
