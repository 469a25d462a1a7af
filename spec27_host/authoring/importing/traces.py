"""Rebuild a conversation from its spans, each of which repeats the messages before it."""

from collections.abc import Iterable
from dataclasses import dataclass

from spec27_host.authoring.importing.spans import Span
from spec27_host.formats.messages.conversation import TurnBuilder, events_in
from spec27_host.formats.messages.events import Event, Unreadable
from spec27_host.records.transcript import Usage

_NO_CONTENT = (
    "A span lacks its messages, which are recorded only on request. Turn that on where the agent "
    "runs, for instance with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT."
)


@dataclass
class TurnTotals:
    """The time and the tokens that the spans of one turn took."""

    started: float
    ended: float
    usage: Usage | None
    """None if one of the turn's model calls has no count of tokens."""


def rebuild(spans: Iterable[Span]) -> tuple[TurnBuilder, dict[int, TurnTotals]]:
    """Return the turns that the spans show, and each turn's totals. Raises Unreadable.

    `spans` must be in order of their start.
    """
    builder = TurnBuilder()
    totals: dict[int, TurnTotals] = {}
    history: list[Event] = []
    seen: set[object] = set()
    tools_end: dict[str, float] = {}
    for span in spans:
        # A model that a tool calls, such as another agent, does not speak to the user.
        is_inside_a_tool = span.started < tools_end.get(span.trace, 0)
        if span.kind == "tool":
            _add_tool(builder, span)
            tools_end[span.trace] = max(tools_end.get(span.trace, 0), span.ended)
        elif not is_inside_a_tool:
            if not span.inputs or (span.usage and span.usage.output_tokens and not span.outputs):
                raise Unreadable(_NO_CONTENT)
            asked, answered = list(events_in(span.inputs)), list(events_in(span.outputs))
            for event in [*_new_part(asked, history, seen), *answered]:
                builder.add(event)
                seen.add(_identity(event))
            history = asked + answered
        turn = len(builder.turns) - 1
        _add_to_totals(totals.setdefault(turn, TurnTotals(span.started, 0, Usage())), span)
    return builder, totals


def _new_part(asked: list[Event], history: list[Event], seen: set[object]) -> list[Event]:
    """Return the events that a model request adds to the conversation.

    `history` has the events of the previous call, and `seen` the identities of all earlier events.
    """
    if list(map(_identity, asked[: len(history)])) == list(map(_identity, history)):
        return asked[len(history) :]
    # The agent has shortened its history, or keeps none. What follows its last known event is new.
    known = [n for n, e in enumerate(asked) if e.kind in ("agent", "call") and _identity(e) in seen]
    return asked[known[-1] + 1 :] if known else asked


def _identity(event: Event) -> object:
    """Return the parts of an event that stay the same when a later request repeats it."""
    return event.kind, event.text.strip(), event.name


def _add_tool(builder: TurnBuilder, span: Span) -> None:
    """Add a tool span's call and result. A call that the model's messages show too counts once."""
    tool = span.tool
    call = Event(
        "call", id=tool["id"] and str(tool["id"]), name=tool["name"], value=tool["arguments"]
    )
    if builder.waiting_for(call) is None:
        builder.add(call)
    if tool["result"] is not None:
        builder.add(call._replace(kind="result", value=tool["result"]))


def _add_to_totals(totals: TurnTotals, span: Span) -> None:
    totals.ended = max(totals.ended, span.ended)
    if span.kind == "tool" or totals.usage is None:
        return
    if span.usage is None:
        totals.usage = None
    else:
        totals.usage.add(span.usage)
