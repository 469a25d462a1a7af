"""Rebuild a conversation from its spans, each of which repeats the messages before it."""

from collections.abc import Iterable
from dataclasses import dataclass

from spec27_host.importing.spans import Span
from spec27_host.messages.conversation import TurnBuilder, events_in
from spec27_host.messages.events import Event, Unreadable
from spec27_host.records.transcript import Usage

_NO_CONTENT = (
    "A span lacks its messages, which are recorded only on request. Turn that on where the agent "
    "runs, for instance with OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT."
)


@dataclass
class Spent:
    """What the spans of one turn took."""

    started: float
    ended: float
    usage: Usage | None
    """None if one of its calls has no count."""


def rebuild(spans: Iterable[Span]) -> tuple[TurnBuilder, dict[int, Spent]]:
    """`spans` are in order of their start. Also gives each turn's figures. Raises Unreadable."""
    builder = TurnBuilder()
    spent: dict[int, Spent] = {}
    history: list[Event] = []
    said: set[object] = set()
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
            for event in [*_new_part(asked, history, said), *answered]:
                builder.add(event)
                said.add(_gist(event))
            history = asked + answered
        _count(spent.setdefault(len(builder.turns) - 1, Spent(span.started, 0, Usage())), span)
    return builder, spent


def _new_part(asked: list[Event], history: list[Event], said: set[object]) -> list[Event]:
    """What a request adds to the messages of the call before it. `said` has all earlier ones."""
    if list(map(_gist, asked[: len(history)])) == list(map(_gist, history)):
        return asked[len(history) :]
    # The agent has shortened its history, or keeps none. What follows its last known words is new.
    known = [n for n, e in enumerate(asked) if e.kind in ("agent", "call") and _gist(e) in said]
    return asked[known[-1] + 1 :] if known else asked


def _gist(event: Event) -> object:
    """What stays the same when a message is repeated in a later request."""
    return event.kind, event.text.strip(), event.name


def _add_tool(builder: TurnBuilder, span: Span) -> None:
    """A call that the model's messages show too counts once."""
    tool = span.tool
    call = Event(
        "call", id=tool["id"] and str(tool["id"]), name=tool["name"], value=tool["arguments"]
    )
    if builder.waiting_for(call) is None:
        builder.add(call)
    if tool["result"] is not None:
        builder.add(call._replace(kind="result", value=tool["result"]))


def _count(spent: Spent, span: Span) -> None:
    spent.ended = max(spent.ended, span.ended)
    if span.kind == "tool" or spent.usage is None:
        return
    if span.usage is None:
        spent.usage = None
    else:
        spent.usage.add(span.usage)
