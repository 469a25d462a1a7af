"""Read OpenTelemetry's GenAI spans, as OTLP or as an SDK's exporter writes them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from spec27_host.formats.fields import get, items, parsed, text
from spec27_host.formats.offers import offered_in
from spec27_host.records.transcript import Usage

_INDEXED = re.compile(r"gen_ai\.(prompt|completion)\.(\d{1,6})\.(.+)")
_INDEXED_CALL = re.compile(r"tool_calls\.(\d{1,6})\.(id|name|arguments)")
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_MODEL_OPERATIONS = ("chat", "generate_content", "text_completion")


class Span(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The parts of a span that an import uses. Times are seconds since 1970, or 0 if unknown."""

    trace: str
    conversation: str | None = None
    kind: str | None = None
    """`model`, `agent` or `tool`. None for a span that only says which conversation a trace is."""
    started: float = 0
    ended: float = 0
    inputs: list[Any] = []
    outputs: list[Any] = []
    usage: Usage | None = None
    offered_tools: list[str] | None = None
    """The names of the tools that the span defines, if it defines any."""
    tool: dict[str, Any] = {}


def spans_in(record: Any) -> list[Span] | None:
    """Return the spans in a record, or None if it is neither a span nor a batch of spans."""
    if not isinstance(record, dict):
        return None
    if "resourceSpans" in record or "resource_spans" in record:
        resources = items(record, "resourceSpans") + items(record, "resource_spans")
        scopes = [s for r in resources for k in ("scopeSpans", "scope_spans") for s in items(r, k)]
        return [_span(span) for scope in scopes for span in items(scope, "spans")]
    if "scopeSpans" in record or "scope_spans" in record:
        return spans_in({"resourceSpans": [record]})
    is_a_span = _trace_of(record) and record.keys() & {"attributes", "spanId", "span_id", "context"}
    has_gen_ai = any(key.startswith("gen_ai.") for key in _attributes(record))
    return [_span(record)] if has_gen_ai or (is_a_span and "messages" not in record) else None


def _span(raw: dict[str, Any]) -> Span:
    attributes = _attributes(raw)
    for event in items(raw, "events"):  # The content may be in an event instead of in the span.
        if event.get("name") == "gen_ai.client.inference.operation.details":
            attributes |= _attributes(event)
    conversation = attributes.get("gen_ai.conversation.id") or attributes.get("session.id")
    span = Span(
        trace=_trace_of(raw),
        conversation=str(conversation) if conversation else None,
        started=_time(raw, "start"),
        ended=_time(raw, "end"),
    )
    if definitions := attributes.get("gen_ai.tool.definitions"):
        span.offered_tools = [name for name, _ in offered_in({"tools": parsed(definitions)}, None)]
    operation = attributes.get("gen_ai.operation.name")
    if operation == "execute_tool" or (not operation and "gen_ai.tool.name" in attributes):
        keys = ("name", "call.id", "call.arguments", "call.result")
        span.tool = {
            k.removeprefix("call."): parsed(attributes.get(f"gen_ai.tool.{k}")) for k in keys
        }
        span.kind = "tool" if text(span.tool, "name") else None
        return span
    span.inputs, span.outputs = _messages(raw, attributes)
    if operation == "invoke_agent":
        span.kind = "agent" if span.inputs else None
    elif operation in _MODEL_OPERATIONS or (span.inputs and operation != "embeddings"):
        span.kind, span.usage = "model", _usage(attributes)
    return span


def _messages(raw: dict[str, Any], attributes: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    """Return a span's input and output messages, from the current form or the two older ones."""
    inputs, outputs = (parsed(attributes.get(f"gen_ai.{k}.messages")) for k in ("input", "output"))
    if inputs or outputs:
        # Each output is another choice, and the agent used the first.
        return _as_list(inputs), _as_list(outputs)[:1]
    inputs, outputs = _indexed(attributes, "prompt"), _indexed(attributes, "completion")
    for event in items(raw, "events"):
        body = {key: parsed(value) for key, value in _attributes(event).items()}
        if found := _MESSAGE_EVENT.fullmatch(text(event, "name")):
            inputs.append({"role": found[1], **body, "content": _attributes(event).get("content")})
        elif event.get("name") == "gen_ai.choice":
            message = body.get("message")
            said = message if isinstance(message, dict) else {"content": message}
            outputs.append({"role": "assistant", "content": None, **said})
    return inputs, outputs[:1]


def _indexed(attributes: dict[str, Any], side: str) -> list[Any]:
    """Collect the messages that are spread over attributes such as `gen_ai.prompt.0.role`."""
    messages: dict[int, dict[str, Any]] = {}
    calls: dict[int, dict[int, dict[str, Any]]] = {}
    for key, value in attributes.items():
        if (found := _INDEXED.fullmatch(key)) and found[1] == side:
            role = "user" if side == "prompt" else "assistant"
            message = messages.setdefault(int(found[2]), {"role": role, "content": None})
            if call := _INDEXED_CALL.fullmatch(found[3]):
                calls.setdefault(int(found[2]), {}).setdefault(int(call[1]), {})[call[2]] = value
            else:
                message[found[3]] = value
    return [
        message | {"tool_calls": [call for _, call in sorted(calls.get(number, {}).items())]}
        for number, message in sorted(messages.items())
    ]


def _usage(attributes: dict[str, Any]) -> Usage | None:
    for names in (("input", "output"), ("prompt", "completion")):
        counts = [str(attributes.get(f"gen_ai.usage.{name}_tokens")) for name in names]
        if all(re.fullmatch(r"[0-9]{1,12}", count) for count in counts):
            return Usage(1, int(counts[0]), int(counts[1]))
    return None


def _attributes(holder: dict[str, Any]) -> dict[str, Any]:
    found = holder.get("attributes")
    return dict(found) if isinstance(found, dict) else dict(_pairs(found))


def _pairs(listed: Any) -> Iterator[tuple[str, Any]]:
    return ((text(pair, "key"), _value(pair.get("value"))) for pair in items(listed))


def _value(wrapped: Any) -> Any:
    """Unwrap an OTLP value, which is held in an object that names its type."""
    if not isinstance(wrapped, dict):
        return wrapped
    kind, value = next(iter(wrapped.items()), ("", None))
    if kind.startswith("array"):
        return list(map(_value, items(value, "values")))
    if kind.startswith("kvlist"):
        return dict(_pairs(get(value, "values")))
    is_a_whole_number = kind.startswith("int") and re.fullmatch(r"-?[0-9]{1,19}", str(value))
    return int(str(value)) if is_a_whole_number else value


def _trace_of(raw: dict[str, Any]) -> str:
    found = raw.get("traceId") or raw.get("trace_id") or get(raw, "context", "trace_id")
    return str(found or "")


def _time(raw: dict[str, Any], which: str) -> float:
    """Return a span's "start" or "end" time in seconds since 1970, or 0 if it has none."""
    value = (
        raw.get(f"{which}TimeUnixNano")
        or raw.get(f"{which}_time_unix_nano")
        or raw.get(f"{which}_time")
    )
    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"[0-9]{1,20}", str(value)):
            return int(str(value)) / 1e9
        return datetime.fromisoformat(str(value)).timestamp()
    return 0


def _as_list(messages: Any) -> list[Any]:
    """Return the messages as a list.

    JSON that an exporter cut short stays text. It is kept as one item, so that it is reported.
    """
    if isinstance(messages, list):
        return messages
    return [messages] if messages else []
