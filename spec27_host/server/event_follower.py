"""A run's events, read from the store as it grows.

Conversations overlap, so a reader's place is more than one number. Each event's stream id says all
that has been sent: `persisted:CONVERSATION:NUMBER`, as in AgentClash, for the furthest
conversation, and then `;POSITION=ID:NUMBER` for each earlier one that is not yet finished.
"""

import re
from contextlib import suppress
from typing import NamedTuple

from spec27_host.agentclash.events import EventMaker, TurnEvent
from spec27_host.records.progress import progress_of
from spec27_host.records.results import Result
from spec27_host.records.transcript import NODE_LOST
from spec27_host.store import browsing, waits
from spec27_host.store.store import NotFound, Store

_PAGE_SIZE = 200
_MAX_UNFINISHED_IN_AN_ID = 100
_ID_CHARACTERS = 4  # Enough to tell a conversation from one that has replaced it.
_FURTHEST = re.compile(r"persisted:([0-9a-f-]{36}):(\d{1,9})")
_UNFINISHED = re.compile(r";(\d{1,9})=([0-9a-f]*):(\d{1,9})")
_START_AGAIN = re.compile(r";from=(\d{1,9})")


class _Sent(NamedTuple):
    """How many of a conversation's events have been sent."""

    conversation_id: str = ""
    events: int = 0


class Follower:
    """Reads a run's events for one client.

    It continues after `last_event_id` if it recognizes that id, and otherwise from the start.
    """

    def __init__(self, store: Store, run_id: str, last_event_id: str = "") -> None:
        self.is_over = False
        self._store = store
        self._run_id = run_id
        self._position = -1
        self._furthest = _Sent()
        self._unfinished: dict[int, _Sent] = {}
        """The positions up to the furthest that may have more to send."""
        with suppress(NotFound):
            self._resume_from(last_event_id)

    def news(self) -> list[tuple[str, TurnEvent]]:
        """Return the events that have not been sent yet, each with its stream id."""
        # The status is read first: if the run has ended, the reads below see all of it.
        has_ended = self._store.run(self._run_id).status != "running"
        waiting = waits.waiting(self._store, self._run_id)
        events: list[tuple[str, TurnEvent]] = []
        page = browsing.at_positions(self._store, self._run_id, sorted(self._unfinished))
        if has_ended:
            self._unfinished = {position: self._unfinished[position] for position, _ in page}
        while True:
            for position, result in page:
                if result.ending is None and (wait := waiting.get(result.id)):
                    result.waits = [wait]
                events += self._unsent(position, result, has_ended)
            if len(events) >= _PAGE_SIZE:
                break
            page = browsing.page(
                self._store, self._run_id, browsing.Filters(), _PAGE_SIZE, after=self._position
            )
            if not page:
                break
        self.is_over = has_ended and not events
        return events

    def _unsent(
        self, position: int, result: Result, has_ended: bool
    ) -> list[tuple[str, TurnEvent]]:
        """Return one conversation's unsent events, and mark them as sent."""
        if position > self._position:
            # Conversations are not stored in order, so one may yet appear in a gap.
            first = position if has_ended else self._position + 1
            self._unfinished |= dict.fromkeys(range(first, position + 1), _Sent())
            self._position = position
        sent = self._unfinished[position]
        count = sent.events if result.id.startswith(sent.conversation_id) else 0
        self._mark_sent(position, _Sent(result.id, count))
        maker = EventMaker(self._run_id, result.id)
        all_events = [event for each in progress_of(result) for event in maker.events_of(each)]
        found = []
        for number, event in enumerate(all_events[count:], count + 1):
            self._mark_sent(position, _Sent(result.id, number))
            found.append((self._stream_id(), event))
        if has_ended or (result.ending is not None and result.reason != NODE_LOST):
            del self._unfinished[position]
        return found

    def _mark_sent(self, position: int, sent: _Sent) -> None:
        self._unfinished[position] = sent
        if position == self._position:
            self._furthest = sent

    def _stream_id(self) -> str:
        furthest = "persisted:{}:{}".format(*self._furthest)
        if len(self._unfinished) > _MAX_UNFINISHED_IN_AN_ID:
            # Too long for a header. A reader who comes back gets some events twice, and loses none.
            return f"{furthest};from={next(iter(self._unfinished))}"
        return furthest + "".join(
            f";{position}={sent.conversation_id[:_ID_CHARACTERS]}:{sent.events}"
            for position, sent in self._unfinished.items()
            if position != self._position
        )

    def _resume_from(self, stream_id: str) -> None:
        if not (furthest := _FURTHEST.match(stream_id)):
            return
        position = browsing.position_of(self._store, self._run_id, furthest[1])
        if again := _START_AGAIN.search(stream_id):
            self._position = min(position, int(again[1])) - 1
            return
        earlier = _UNFINISHED.findall(stream_id)[:_MAX_UNFINISHED_IN_AN_ID]
        for at, name, count in sorted((int(at), name, int(count)) for at, name, count in earlier):
            if at < position:
                self._unfinished[at] = _Sent(name, count)
        self._position = position
        self._mark_sent(position, _Sent(furthest[1], int(furthest[2])))
