"""Rebuild a conversation from its spans, each of which repeats the messages before it."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import msgspec
from msgspec.structs import replace

from spec27_host.authoring.importing.spans import Span
from spec27_host.formats.messages.conversation import TurnBuilder, events_in
from spec27_host.formats.messages.events import Event, Unreadable
from spec27_host.records.transcript import Usage

_NO_CONTENT = (
    "A span lacks its messages, which are recorded only on request. Turn that on where the agent "
    "runs. OpenTelemetry's own instrumentations need OTEL_SEMCONV_STABILITY_OPT_IN="
    "gen_ai_latest_experimental and OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only."
)


@dataclass
class TurnTotals:
    """The time and the tokens that the spans of one turn took."""

    started: float
    """0 if one of the turn's spans has no times."""
    ended: float
    usage: Usage | None
    """None if one of the turn's model calls has no count of tokens."""


def rebuild(spans: list[Span]) -> tuple[TurnBuilder, dict[int, TurnTotals]]:
    """Return the turns that the spans show, and each turn's totals. Raises Unreadable.

    `spans` must be in order of their start.
    """
    builder = TurnBuilder()
    totals: dict[int, TurnTotals] = {}
    history: list[Event] = []
    seen: set[object] = set()
    for span in _chosen(spans):
        builder.doubt = builder.doubt or span.doubt
        uncounted = set()
        if span.kind == "tool":
            builder.add_run(span.call_id, span.name, span.arguments, span.result)
        elif span.inputs:
            builder.add_instructions(span.inputs)
            asked, answered = _events_of(span)
            seen.update(map(_identity, history))
            if not span.started and _begins_with(history[:-1], asked + answered):
                continue  # With no times to go by, a later record may come first.
            for event in _new_part(asked, history, seen):
                builder.add(event)
                if event.kind in ("agent", "call"):  # No span shows the call that gave this.
                    uncounted.add(len(builder.turns) - 1)
            for event in answered:
                builder.add(event)
            history = asked + answered
        if span.kind != "other":
            turn = len(builder.turns) - 1
            _add_to_totals(totals.setdefault(turn, TurnTotals(span.started, 0, Usage())), span)
        for turn in uncounted & totals.keys():
            totals[turn].usage = None
    return builder, totals


def _chosen(spans: list[Span]) -> Iterator[Span]:
    """Yield the spans that count. Those that do not speak to the user have lost their messages."""
    first = {span.trace: number for number, span in reversed(list(enumerate(spans)))}
    for _, group in groupby(sorted(spans, key=lambda s: first[s.trace]), lambda s: s.trace):
        trace = list(group)
        # A model that a tool calls, such as another agent, does not speak to the user.
        outer = _outside(trace, "tool")
        models = [span for span in outer if span.kind == "model"]
        speakers = models
        if not (models and all(map(_has_messages, models))):
            # An agent's span repeats the spans of its model calls, which have more detail.
            agents = [span for span in outer if span.kind == "agent" and span.inputs]
            speakers = _outside(agents, "agent")
            if problem := next(filter(None, (span.problem for span in speakers or models)), None):
                raise Unreadable(problem)
            if models and not speakers:
                raise Unreadable(_NO_CONTENT)
        speaking, has_models = set(map(id, speakers)), any(s.kind == "model" for s in trace)
        # An agent's span may begin in the same instant as a span within it.
        for span in sorted(trace, key=lambda s: (s.started, s.kind != "agent")):
            if id(span) not in speaking:
                silent = replace(span, inputs=[], outputs=[])
                yield replace(silent, kind="other", doubt=None) if span.kind == "agent" else silent
            else:
                is_counted_within = span.kind == "agent" and has_models
                yield replace(span, usage=Usage()) if is_counted_within else span


def _outside(spans: list[Span], kind: str) -> list[Span]:
    """Return the spans that did not begin while a span of this kind was under way."""
    outer, end = [], 0.0
    for span in sorted(spans, key=lambda span: (span.started, -span.ended)):
        if span.started >= end:
            outer.append(span)
        end = max(end, span.ended) if span.kind == kind else end
    return outer


def _has_messages(span: Span) -> bool:
    lacks_its_answer = span.usage and span.usage.output_tokens and not span.outputs
    return bool(span.inputs) and not (span.problem or lacks_its_answer)


def _events_of(span: Span) -> tuple[list[Event], list[Event]]:
    """Return the events that a span was given, and those that it added."""
    asked, answered = _without_blanks(span.inputs), _without_blanks(span.outputs)
    if span.kind == "agent" and _begins_with(answered, asked):  # A graph gives its whole state.
        answered = answered[len(asked) :]
    return asked, answered


def _without_blanks(messages: list[Any]) -> list[Event]:
    """Leave out the empty text beside a call, which one record has and its repeat does not."""
    events = events_in(messages)
    has_calls = any(event.kind == "call" for event in events)
    return [e for e in events if e.kind != "agent" or e.text.strip() or e.doubt or not has_calls]


def links_of(span: Span) -> tuple[str, str]:
    """Return a digest of the conversation before a span's newest input, and one of it afterwards.

    A span continues another if its first digest is the other's second. Raises Unreadable.
    """
    asked, answered = _events_of(span)
    known = max((n for n, e in enumerate(asked, 1) if e.kind in ("agent", "call")), default=0)

    def digest(events: list[Event]) -> str:
        said = [(_identity(event), event.value) for event in events if event.kind != "result"]
        return hashlib.sha256(msgspec.json.encode(said, order="sorted")).hexdigest() if said else ""

    return digest(asked[:known]), digest(asked + answered)


def _begins_with(events: list[Event], start: list[Event]) -> bool:
    if len(start) > len(events):
        return False
    return list(map(_identity, events[: len(start)])) == list(map(_identity, start))


def _new_part(asked: list[Event], history: list[Event], seen: set[object]) -> list[Event]:
    """Return the events that a model request adds to the conversation.

    `history` has the events of the previous call, and `seen` the identities of all earlier events.
    """
    if _begins_with(asked, history):
        return asked[len(history) :]
    # The agent has shortened its history, or keeps none. What follows its last known event is new.
    known = [n for n, e in enumerate(asked) if e.kind in ("agent", "call") and _identity(e) in seen]
    return asked[known[-1] + 1 :] if known else asked


def _identity(event: Event) -> object:
    """Return the parts of an event that stay the same when a later request repeats it."""
    return event.kind, event.text.strip(), event.name if event.kind == "call" else None


def _add_to_totals(totals: TurnTotals, span: Span) -> None:
    totals.started = totals.started if span.ended else 0
    totals.ended = max(totals.ended, span.ended)
    if span.kind == "tool" or totals.usage is None:
        return
    if span.usage is None:
        totals.usage = None
    else:
        totals.usage.add(span.usage)
