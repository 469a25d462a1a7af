"""Join a conversation's messages into turns, each a user's message and all that answered it."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from spec27_host.formats.messages.events import (
    Event,
    Unreadable,
    events_of,
    instructions_in,
    is_a_message,
)
from spec27_host.formats.messages.text_calls import calls_written_in


@dataclass
class Call:
    """A logged tool call, with its result once that has been read."""

    name: str
    arguments: Any
    result: Any = None
    is_answered: bool = False
    ran: bool = False
    is_traced: bool = False
    """Whether a span of its own has been matched with it."""


@dataclass
class LoggedTurn:
    """One turn of a logged conversation.

    Consecutive messages from one speaker are joined. An agent's greeting has an empty `user`.
    """

    said: list[str] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)

    @property
    def user(self) -> str:
        return "\n".join(text for text in self.said if text)

    @property
    def reply(self) -> str | None:
        """The agent's text, or None if it wrote none."""
        return "\n".join(text for text in self.answers if text) if self.answers else None


class TurnBuilder:
    """Groups a conversation's events into turns, and pairs each tool result with its call."""

    def __init__(self) -> None:
        self.turns: list[LoggedTurn] = []
        self._unanswered: dict[tuple[str, str | None], deque[Call]] = defaultdict(deque)
        self.instructions: dict[str, None] = {}
        """The text of each system message, once."""
        self.doubt: str | None = None
        """Something in the messages that was not understood, and may hide a tool call."""
        self._call_ids: set[str | None] = set()
        self._last_kind = ""

    def add_instructions(self, messages: Iterable[Any]) -> None:
        self.instructions |= dict.fromkeys(filter(None, map(instructions_in, messages)))

    def add_run(self, id: str | None, name: str, arguments: Any, result: Any) -> None:
        """Add a tool that a trace shows running. A call that the messages have too counts once."""
        event = Event("call", id=id, name=name, value=arguments)
        calls = [call for turn in self.turns[-1:] for call in turn.calls if call.name == name]
        own = [call for call in calls if not call.is_traced]
        # Tools that are called together may run in any order.
        call = next((call for call in own if call.arguments == arguments), None)
        call = call or next((call for call in own if not call.ran), None)
        if call is None:
            waiting = self.waiting_for(event)  # A tool may run in the turn that approves it.
            if waiting is None or waiting.is_traced or waiting.name != name:
                self.add(event)
                waiting = self.turns[-1].calls[-1]
            call = waiting
        call.ran = call.is_traced = True
        if result is not None and not call.is_answered:
            call.result, call.is_answered = result, True

    def add(self, event: Event) -> None:
        self.doubt = self.doubt or event.doubt
        if event.kind == "result":
            self._add_result(event)
        elif event.kind == "user":
            if not self.turns or self.turns[-1].answers or self.turns[-1].calls:
                self.turns.append(LoggedTurn())
            self.turns[-1].said.append(event.text)
        else:
            if not self.turns:
                self.turns.append(LoggedTurn())
            if event.kind == "agent":
                self.turns[-1].answers.append(event.text)
            else:
                self._add_call(event)
        self._last_kind = event.kind

    def _add_result(self, event: Event) -> None:
        """Attach a result to its call, adding a missing call if the result names its tool."""
        call = self.waiting_for(event)
        # A result with a known id and no waiting call is a repeat of an earlier result.
        is_repeated = event.id in self._call_ids or (
            event.id is None and any(c.is_traced for turn in self.turns[-1:] for c in turn.calls)
        )
        if call is None and not is_repeated:
            if event.name:
                self.add(Event("call", id=event.id, name=event.name))
                call = self.turns[-1].calls[-1]
            else:
                self.doubt = "a tool's result without its call"
        if call is not None:
            call.result, call.is_answered, call.ran = event.value, True, True

    def _add_call(self, event: Event) -> None:
        call = Call(event.name or "", event.value, ran=event.is_hosted)
        self.turns[-1].calls.append(call)
        self._call_ids.add(event.id)
        keys = (("id", event.id), ("name", event.name), ("any", None))
        # Ids repeat, so a new round of calls takes the place of any that were left unanswered.
        if self._last_kind in ("user", "result"):
            for key in keys:
                self._unanswered.pop(key, None)
        for key in keys:
            self._unanswered[key].append(call)

    def waiting_for(self, event: Event) -> Call | None:
        """Return the first call without a result that has the event's id, or else its name."""
        keys = [key for key in (("id", event.id), ("name", event.name)) if key[1]]
        for key in keys or [("any", None)]:
            waiting = self._unanswered.get(key, deque())
            while waiting and waiting[0].is_answered:
                waiting.popleft()
            if waiting:
                return waiting[0]
        return None


def is_a_list_of_messages(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_a_message, value))


def events_in(messages: Iterable[Any]) -> list[Event]:
    """Return the events of all messages. Raises Unreadable, with the number of the bad message."""
    events: list[Event] = []
    for number, message in enumerate(messages, 1):
        try:
            for event in events_of(message):
                events += calls_written_in(event) if event.kind == "agent" else [event]
        except Unreadable as error:
            raise Unreadable(f"Message {number} cannot be read. {error}") from None
    return events


def build_turns(messages: Iterable[Any]) -> TurnBuilder:
    """Return a builder that holds the turns of these messages. Raises Unreadable."""
    builder, messages = TurnBuilder(), list(messages)
    builder.add_instructions(messages)
    for event in events_in(messages):
        builder.add(event)
    return builder
