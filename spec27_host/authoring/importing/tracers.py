"""Read the exports of Langfuse and LangSmith as spans."""

from collections.abc import Iterator
from typing import Any, Literal

from spec27_host.authoring.importing.payloads import add_payloads, add_tools
from spec27_host.authoring.importing.spans import Span, conversation_in, seconds_of, usage_in
from spec27_host.formats.fields import get, items, parsed, text
from spec27_host.specs.tables import normal_name

_KINDS: dict[str, Literal["model", "agent", "tool"]] = {
    **dict.fromkeys(("llm", "generation"), "model"),
    **dict.fromkeys(("agent", "chain"), "agent"),
    "tool": "tool",
}


def kind_named(name: str) -> Literal["model", "agent", "tool", "other"]:
    """Return the kind of a span, from a tracer's word for it."""
    return _KINDS.get(name.lower(), "other")


def spans_in(record: Any) -> list[Span] | None:
    """Return the spans in a record of either tracer, or None if the record is something else."""
    if not isinstance(record, dict):
        return None
    if "run_type" in record:
        return list(_of_a_run(record, None))
    keys = _with_plain_keys(record)
    if items(record, "traces"):  # A session.
        session = conversation_in(record) or text(record, "id") or None
        return [span for trace in items(record, "traces") for span in _of_a_trace(trace, session)]
    is_a_row_of_traces = {"timestamp", "input", "id"} <= keys.keys() and "bookmarked" in keys
    if "observations" in record or is_a_row_of_traces:
        return list(_of_a_trace(record, None))
    if {"trace_id", "type", "start_time"} <= keys.keys():
        return [_of_an_observation(record, None, "")]
    return None


def _of_a_run(run: dict[str, Any], parent: Span | None) -> Iterator[Span]:
    """Yield a span for a run of LangSmith's, and for each run within it."""
    extra = parsed(run.get("extra"))
    metadata = get(extra, "metadata") or run.get("metadata")
    span = Span(
        trace=str(run.get("trace_id") or (parent and parent.trace) or run.get("id") or ""),
        id=text(run, "id"),
        conversation=conversation_in(metadata),  # Its own session_id is that of its project.
        kind=kind_named(text(run, "run_type")),
        name=text(run, "name"),
        started=seconds_of(run.get("start_time")),
        ended=seconds_of(run.get("end_time")),
        usage=usage_in(run, get(metadata, "usage_metadata"), get(run, "outputs", "usage_metadata")),
    )
    add_payloads(span, run.get("inputs"), run.get("outputs"))
    add_tools(span, get(extra, "invocation_params"))
    yield span
    for child in items(run, "child_runs"):
        yield from _of_a_run(child, span)


def _of_a_trace(record: dict[str, Any], session: str | None) -> Iterator[Span]:
    """Yield a span for a trace of Langfuse's, and for each of its observations."""
    trace = record["trace"] if isinstance(record.get("trace"), dict) else record
    listed = parsed(record.get("observations") or trace.get("observations"))
    span = Span(
        trace=text(trace, "id") or text(listed, 0, "traceId"),
        id=text(trace, "id"),
        conversation=conversation_in(trace, trace.get("metadata")) or session,
        kind="agent",
        started=seconds_of(trace.get("timestamp")),
    )
    add_payloads(span, trace.get("input"), trace.get("output"))
    observations = [
        _of_an_observation(each, span.conversation, span.trace) for each in items(listed)
    ]
    if not observations and listed != []:
        span.doubt = "a trace that was exported without its observations"
    span.started = min(filter(None, [span.started, *(o.started for o in observations)]), default=0)
    span.ended = max((each.ended for each in observations), default=0)
    yield from (span, *observations)


def _of_an_observation(record: dict[str, Any], session: str | None, trace: str) -> Span:
    fields = _with_plain_keys(record)
    is_the_root = fields.get("is_root_observation") or fields.get("parent_observation_id", 1) in (
        None,
        "",
    )
    kind = kind_named(text(fields, "type"))
    span = Span(
        trace=trace or text(fields, "trace_id"),
        id=text(fields, "id"),
        conversation=conversation_in(fields) or session,
        kind="agent" if kind == "other" and is_the_root and not trace else kind,
        name=text(fields, "name"),
        started=seconds_of(fields.get("start_time")),
        ended=seconds_of(fields.get("end_time")),
        usage=usage_in(fields.get("usage_details"), fields.get("usage")),
    )
    add_payloads(span, fields.get("input"), fields.get("output"))
    return span


def _with_plain_keys(record: dict[str, Any]) -> dict[str, Any]:
    """Langfuse's API has `traceId` where its files have `trace_id`."""
    return {normal_name(key): value for key, value in record.items()}
