"""All that is needed to rebuild a conversation in a fresh sandbox. None of it is masked."""

from enum import Enum, auto

import msgspec
from msgspec.structs import replace

from spec27_host.records.state import WorldRecord
from spec27_host.records.traffic import Recorded, StandIn
from spec27_host.records.transcript import Turn, Wait

DIVERGED = "diverged"
NOT_REWINDABLE = "not_rewindable"
"""Reasons of a `host_error`: a branch's replay differed, or was not safe to try."""
BACKTRACKED = "backtracked"
"""The reason of a conversation that the user abandoned for one of its branches."""


class Mode(Enum):
    """How a branch plays the turns of its past again."""

    EXACT = auto()
    """The agent gets the same responses as before, and must do just what it did."""
    LIVE = auto()
    """The agent's requests are sent again, whatever their side effects. Its replies must agree."""
    EDITED = auto()
    """The agent may have been edited. It gets the nearest stored responses, and may differ."""
    EDITED_AND_LIVE = auto()

    @property
    def is_live(self) -> bool:
        return self in (Mode.LIVE, Mode.EDITED_AND_LIVE)

    @property
    def is_edited(self) -> bool:
        return self in (Mode.EDITED, Mode.EDITED_AND_LIVE)


class Past(msgspec.Struct, kw_only=True):
    """A conversation's answered turns, with the traffic, times and state that the agent saw."""

    id: str
    """The id of the conversation's transcript."""
    conversation_id: str
    """The id that the agent was given, which every branch keeps."""
    turns: list[Turn]
    traffic: list[Recorded] | None = None
    """The agent's requests with their answers. None if the agent was not observed."""
    later_traffic: list[Recorded] = []
    """The requests of the turns that a branch does not keep."""
    service_requests: list[Recorded] = []
    clock: list[float] = []
    """The times that a `repeatable` agent was given, as in `Transcript.clock`."""
    waits: list[Wait] = []
    seed: str | None = None
    stand_ins: list[StandIn] = []
    """Those of `traffic`, if it comes from the store."""
    states: dict[int, WorldRecord] = {}
    """The world's states, keyed by the number of turns after which each was read."""
    first_state: WorldRecord | None = None
    """A record that holds the state before the first turn. Every record that was read does."""
    gaps: list[str] = []
    """Why the gateway saw only part of the traffic."""
    hint_for_a_miss: str = ""
    """If no answers were ever stored, what to do when a turn makes a request."""
    obstacle: str | None = None
    """Why a replay is unsafe: it could repeat a side effect, or meet state that has changed."""
    mode: Mode = Mode.EXACT

    def until(self, turns: int) -> "Past":
        """Return a copy that has only the first `turns` turns."""
        return replace(
            self,
            turns=self.turns[:turns],
            traffic=self.traffic and [each for each in self.traffic if each.turn < turns],
            later_traffic=[
                *self.later_traffic,
                *(e for e in self.traffic or [] if e.turn >= turns),
            ],
            service_requests=[each for each in self.service_requests if each.turn < turns],
            clock=self.clock[: turns + 1],
            waits=[wait for wait in self.waits if wait[0] in self.clock[: turns + 1]],
            states={count: state for count, state in self.states.items() if count <= turns},
        )
