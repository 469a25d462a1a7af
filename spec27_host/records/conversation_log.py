"""The one record of a conversation, from which its transcript, events and branches are made."""

import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from spec27_host.records.credentials import found_in
from spec27_host.records.entries import (
    Answered,
    Branched,
    Described,
    Ended,
    Entry,
    Found,
    Missed,
    Ran,
    Remains,
    Said,
    Seeded,
    StateRead,
    Timed,
    Waited,
)
from spec27_host.records.errors import ConversationEnded
from spec27_host.records.events import Event
from spec27_host.records.masked_records import masked_json, masked_record, masked_step, masked_turn
from spec27_host.records.masking import Masker
from spec27_host.records.repeats import Expander, Shortener
from spec27_host.records.state import WorldRecord
from spec27_host.records.transcript import AnyStep, ModelStep, Transcript, Turn, tool_calls_among

_DESCRIBED = (
    *("reports_tools", "isolation", "view", "gaps", "unreached", "replayed", "instructions"),
    "framework_tools",
)
# Once this many events wait for the listener, new text joins the last event, up to the size below.
_BACKLOG_EVENTS = 64
_MAX_JOINED_CHARACTERS = 16_384


class ConversationLog:
    """A list of entries that only grows, with views of it that `append` keeps up to date.

    The entries hold the secrets that the agent gave away, for checks and branches to see. They are
    never stored. What may leave is `transcript` and `events`, in which the secrets are masked.

    Prints, errors and a model's requests are shortened, and half of a secret would not be
    recognised. So those are masked before they are shortened, and enter the log masked. When a
    credential turns up later, the views are masked again.
    """

    def __init__(self, id: str, mask: Masker, *, has_listener: bool = False) -> None:
        self.mask = mask
        self.has_listener = has_listener
        self.entries: list[Entry] = []
        self.transcript = Transcript(id=id, reports_tools=False)
        self.events: deque[Event] = deque()
        """The events that the listener has yet to be given."""
        self.turns: list[Turn] = []
        self.states: dict[int, WorldRecord] = {}
        """The states that were read between turns, by the number of turns before each."""
        self.last_state: WorldRecord | None = None
        self.described = Described(reports_tools=False)
        self._masked_credentials = len(mask.credentials)
        self._shortener: Shortener | None = None

    def append(self, entry: Entry) -> None:
        self.entries.append(entry)
        transcript = self.transcript
        match entry:
            case Said(turn) if self.has_listener:
                self.show("turn_started", self.mask(turn.user))
            case Answered(turn, is_shared):
                shown = masked_turn(turn, self.mask)
                if is_shared:
                    transcript.shared_turns += 1
                    self._shortener = None
                else:
                    self.show("turn_finished", shown.reply or "", shown)
                self.turns.append(turn)
                transcript.turns.append(shown)
            case Missed():
                for turns in (self.turns, transcript.turns):
                    turns[-1] = replace(turns[-1], mismatch=True)
            case Ran(index, asked, result) if asked in self.turns[index].steps:
                steps = self.turns[index].steps.copy()
                steps[steps.index(asked)] = replace(asked, result=result, ran=True)
                turn = replace(self.turns[index], steps=steps, tool_calls=tool_calls_among(steps))
                self.turns[index], transcript.turns[index] = turn, masked_turn(turn, self.mask)
            case Described():
                self.described = entry
                for name in _DESCRIBED:
                    setattr(transcript, name, getattr(entry, name))
            case Branched(parent_id):
                transcript.branched_from = parent_id
            case Timed(moment):
                transcript.clock.append(moment)
            case Waited(waits):
                transcript.clock_waits += waits
            case Seeded(seed):
                transcript.seed = seed
            case Found(credentials):
                self.mask.learn(credentials)
                self._mask_again(Masker([], credentials))
            case StateRead(world, is_last=True):
                self.last_state, transcript.world = world, entry.shown
            case StateRead(world):
                self.states[len(self.turns)] = world
            case Ended(ending, reason, failure):
                if failure is not None:
                    self.mask.learn(found_in(f"{failure.message}\n{failure.traceback}"))
                transcript.ending, transcript.reason = ending, reason
                transcript.error = failure and masked_record(failure, self.mask)
            case Remains(logs, steps, scratch):
                transcript.logs += logs
                transcript.steps += [masked_step(step, self.mask) for step in steps]
                transcript.scratch = scratch
        known = self.mask.credentials
        if len(known) > self._masked_credentials and isinstance(entry, Answered | Ended | Remains):
            new, self._masked_credentials = known[self._masked_credentials :], len(known)
            self.append(Found(new))

    def shortened(self, request: Any) -> Any:
        """Return a request to a model as its step holds it: masked, and without what it repeats."""
        if self._shortener is None:
            self._shortener = Shortener()
            for earlier in self.transcript.model_requests():
                self._shortener.shorten(earlier)
        return self._shortener.shorten(masked_json(self.mask, request))

    def _mask_again(self, new: Masker) -> None:
        """Mask new credentials in all that has been logged."""
        transcript, expander, shortener = self.transcript, Expander(), Shortener()

        def requests_masked(steps: list[AnyStep]) -> list[AnyStep]:
            return [
                replace(s, request=shortener.shorten(masked_json(new, expander.expand(s.request))))
                if isinstance(s, ModelStep)
                else s
                for s in steps
            ]

        for index, turn in enumerate(self.turns):
            turn = replace(masked_record(turn, new), steps=requests_masked(turn.steps))
            self.turns[index], transcript.turns[index] = turn, masked_turn(turn, self.mask)
        transcript.steps = [masked_step(step, new) for step in requests_masked(transcript.steps)]
        transcript.logs, transcript.gaps = new(transcript.logs), list(map(new, transcript.gaps))
        transcript.error = transcript.error and masked_record(transcript.error, new)
        self._shortener = shortener

    def extend(self, *entries: Entry) -> None:
        for entry in entries:
            self.append(entry)

    def end(self, ended: Ended) -> bool:
        """End the conversation, unless it is over already. Returns whether this call ended it."""
        is_first = self.transcript.ending is None
        if is_first:
            self.append(ended)
        return is_first

    def require_live(self) -> None:
        """Raise ConversationEnded if the conversation has ended."""
        if (ending := self.transcript.ending) is not None:
            error = ConversationEnded(f"This conversation is over ({ending}). Open another.")
            error.transcript = self.transcript
            raise error

    def moment_of(self, turn: int, recorded: Iterator[float]) -> float:
        """Return the Unix time that a repeatable agent sees in a turn. Turn -1 is its load.

        A new turn gets the next of the `recorded` times, or else the present.
        """
        while len(clock := self.transcript.clock) <= turn + 1:
            # No two turns may have one time, since it also seeds their ids.
            now = round(max(time.time(), clock[-1] + 0.001 if clock else 0), 3)
            self.append(Timed(next(recorded, None) or now))
        return clock[turn + 1]

    def show(self, kind: Any, text: str = "", turn: Turn | None = None) -> None:
        """Queue an event, whose text is masked already, if there is a listener.

        A print or a piece of a reply gets no entry, because its turn's entry will hold it.
        """
        if not self.has_listener:
            return
        index, id = len(self.turns), self.transcript.id
        if len(self.events) >= _BACKLOG_EVENTS and kind in ("log", "piece"):
            last = self.events[-1]
            if (last.type, last.index) == (kind, index) and len(last.text) < _MAX_JOINED_CHARACTERS:
                text = self.events.pop().text + text
        self.events.append(Event(type=kind, conversation_id=id, index=index, text=text, turn=turn))

    @property
    def has_lost_secrets(self) -> bool:
        """Whether the transcript lacks a secret that the agent gave away."""
        pairs = zip(self.turns, self.transcript.turns, strict=True)
        return self.last_state != self.transcript.world or any(
            own is not shown and replace(own, user=shown.user) != shown for own, shown in pairs
        )
