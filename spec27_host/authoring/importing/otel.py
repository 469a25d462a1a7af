"""Read OpenTelemetry spans, as OTLP, Tempo, Jaeger or an SDK's exporter writes them.

Their attributes may follow OpenTelemetry's GenAI conventions, OpenInference's or Langfuse's.
"""

import re
from collections.abc import Iterator
from typing import Any

from spec27_host.authoring.importing.payloads import add_payloads, add_tools
from spec27_host.authoring.importing.spans import Span, conversation_in, seconds_of, usage_in
from spec27_host.authoring.importing.tracers import kind_named
from spec27_host.formats.fields import count, get, items, parsed, result_in, text

BATCH_KEYS = ("resourceSpans", "resource_spans", "batches")
SCOPE_KEYS = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_KINDS = {"execute_tool": "tool", "invoke_agent": "agent"}
_KINDS |= dict.fromkeys(("chat", "generate_content", "text_completion"), "model")
_TOOL_NAME = re.compile(r"tool_?(call)?\.name$", re.I)
# OpenInference repeats the name of each list's items before their fields.
_ITEM_NAME = re.compile(r"(?<=\d\.)(message|tool_call|message_content|tool)\.")
_MAX_KEY_PARTS = 12


def spans_in(record: Any) -> list[Span] | None:
    """Return the spans in a record, or None if it is neither a span nor a batch of spans."""
    if not isinstance(record, dict):
        return None
    for key in ("trace", "result"):  # The newer APIs of Tempo and Jaeger wrap their answer.
        if any(get(record, key, inner) for inner in BATCH_KEYS):
            return spans_in(record[key])
    is_a_trace = "spans" in record and bool(
        record.keys() & {"traceID", "scope", "instrumentationLibrary"}
    )
    if is_a_trace:
        return list(map(_span, items(record, "spans")))
    if record.keys() & {*BATCH_KEYS, *SCOPE_KEYS}:
        resources = [record, *(each for key in BATCH_KEYS for each in items(record, key))]
        scopes = [scope for each in resources for key in SCOPE_KEYS for scope in items(each, key)]
        return [_span(span) for scope in scopes for span in items(scope, "spans")]
    marks = {"attributes", "spanId", "span_id", "spanID", "context"}
    is_a_span = _trace_of(record) and record.keys() & marks and "messages" not in record
    has_gen_ai = any(key.startswith("gen_ai.") for key in _attributes(record))
    return [_span(record)] if has_gen_ai or is_a_span else None


def _span(raw: dict[str, Any]) -> Span:
    attributes, events = _attributes(raw), _events(raw)
    for name, fields in events:  # The content may be in an event instead of in the span.
        if name == "gen_ai.client.inference.operation.details":
            attributes |= fields
    named = attributes.get("gen_ai.conversation.id") or attributes.get("session.id")
    started, ended = _times(raw)
    span = Span(
        trace=_trace_of(raw),
        id=str(raw.get("spanId") or raw.get("spanID") or get(raw, "context", "span_id") or ""),
        conversation=str(named) if named else conversation_in(attributes.get("metadata")),
        name=text(raw, "name") or text(raw, "operationName"),
        started=started,
        ended=ended,
    )
    if "openinference.span.kind" in attributes:
        _read_open_inference(span, attributes)
    elif fields := _under("langfuse.observation", attributes):
        span.kind, span.usage = (
            kind_named(text(fields, "type")),
            usage_in(fields.get("usage_details")),
        )
        add_payloads(span, fields.get("input"), fields.get("output"))
    else:
        _read_gen_ai(span, attributes, events)
    if span.kind == "other":
        _note_an_unknown_tool(span, attributes)
    return span


def _read_open_inference(span: Span, attributes: dict[str, Any]) -> None:
    span.kind = kind_named(text(attributes, "openinference.span.kind"))
    span.name = text(attributes, "tool.name") or span.name
    llm = _under("llm", attributes)
    span.usage = usage_in(llm.get("token_count"))
    add_payloads(span, attributes.get("input.value"), attributes.get("output.value"))
    if span.kind == "model" and items(llm, "input_messages"):
        span.inputs = _with_contents(items(llm, "input_messages"))
    if span.kind == "model" and items(llm, "output_messages"):
        span.outputs, span.problem = _with_contents(items(llm, "output_messages")), None
    add_tools(span, {"tools": [parsed(tool.get("json_schema")) for tool in items(llm, "tools")]})


def _with_contents(messages: list[dict[str, Any]]) -> list[Any]:
    """Give OpenInference's messages the usual names for their fields."""
    plain = []
    for message in messages:
        own = {key: value for key, value in message.items() if not key.startswith("function_call")}
        call = {"name": message.get("function_call_name")}
        call["arguments"] = message.get("function_call_arguments_json")
        content = message.get("contents") or message.get("content")
        plain.append(own | {"content": content, "function_call": call})
    return plain


def _read_gen_ai(
    span: Span, attributes: dict[str, Any], events: list[tuple[str, dict[str, Any]]]
) -> None:
    fields = _under("gen_ai", attributes)
    operation = text(fields, "operation", "name")
    inputs, outputs = _messages(fields, events)
    inputs = inputs or _as_list(parsed(attributes.get("pydantic_ai.all_messages")))
    guessed = "tool" if text(fields, "tool", "name") else "model" if inputs else "other"
    span.kind = _KINDS.get(operation, "other") if operation else guessed  # type: ignore[assignment]
    if span.kind == "tool":
        call = get(fields, "tool", "call")
        span.name = text(fields, "tool", "name") or span.name.removeprefix("execute_tool ")
        span.call_id = text(call, "id") or None
        span.arguments = parsed(get(call, "arguments") or get(inputs, 0, "content"))
        span.result = result_in(parsed(get(call, "result") or get(outputs, 0, "content")))
    elif span.kind != "other":
        if inputs and (system := parsed(fields.get("system_instructions"))):
            inputs.insert(0, {"role": "system", "content": system})
        # Each output of a model is another choice, and the agent used the first.
        span.inputs, span.outputs = inputs, outputs[:1] if span.kind == "model" else outputs
        span.usage = usage_in(fields.get("usage"))
    defined = parsed(get(fields, "tool", "definitions") or get(fields, "agent", "tools"))
    tools = [{"name": tool} if isinstance(tool, str) else tool for tool in _as_list(defined)]
    add_tools(span, {"tools": tools})


def _messages(
    fields: dict[str, Any], events: list[tuple[str, dict[str, Any]]]
) -> tuple[list[Any], list[Any]]:
    """Return a span's input and output messages, from the current form or the two older ones."""
    inputs, outputs = (_as_list(parsed(get(fields, k, "messages"))) for k in ("input", "output"))
    if inputs or outputs:
        return inputs, outputs
    inputs = [{"role": "user", "content": None} | each for each in items(fields, "prompt")]
    outputs = [
        {"role": "assistant", "content": None} | each for each in items(fields, "completion")
    ]
    for name, body in events:
        data = {key: parsed(value) for key, value in body.items()}
        if found := _MESSAGE_EVENT.fullmatch(name):
            inputs.append({"role": found[1], **data, "content": _content(body.get("content"))})
        elif name == "gen_ai.choice":
            message = data.get("message")
            is_whole = isinstance(message, dict) and message.keys() & {"content", "tool_calls"}
            said = message if is_whole else {"content": _content(body.get("message"))}
            outputs.append({"role": "assistant", "content": None, **(said or {})})
    return inputs, outputs


def _content(written: Any) -> Any:
    """Return an event's content. Strands writes its parts as JSON, and other JSON is text."""
    parts, marks = parsed(written), {"text", "type", "toolUse", "toolResult", "reasoningContent"}
    return parts if any(part.keys() & marks for part in items(parts)) else written


def _note_an_unknown_tool(span: Span, attributes: dict[str, Any]) -> None:
    """Doubt a span that says it is a tool's, in the words of some other convention."""
    for key, value in attributes.items():
        is_its_kind = key.endswith((".kind", ".type")) and str(value).lower() == "tool"
        if is_its_kind or _TOOL_NAME.search(key):
            span.doubt = f"a span with the attribute {key[:60]}"


def _under(prefix: str, attributes: dict[str, Any]) -> dict[str, Any]:
    """Nest the attributes that have a prefix. Keys such as `prompt.0.role` make a list."""
    tree: dict[str, Any] = {}
    for key, value in attributes.items():
        if not key.startswith(f"{prefix}."):
            continue
        *path, last = _ITEM_NAME.sub("", key.removeprefix(f"{prefix}.")).split(".", _MAX_KEY_PARTS)
        place = tree
        for part in path:
            if not isinstance(place.get(part), dict):
                place[part] = {}
            place = place[part]
        place.setdefault(last, value)
    return {key: _with_lists(value) for key, value in tree.items()}


def _with_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if value and all(re.fullmatch("[0-9]{1,6}", key) for key in value):
        return [_with_lists(value[key]) for key in sorted(value, key=int)]
    return {key: _with_lists(item) for key, item in value.items()}


def _events(raw: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Return the name and the attributes of each event. Jaeger calls them logs."""
    logs = [dict(_pairs(log.get("fields"))) for log in items(raw, "logs")]
    events = [(text(event, "name"), _attributes(event)) for event in items(raw, "events")]
    return events + [(str(log.pop("event", "")), log) for log in logs]


def _attributes(holder: dict[str, Any]) -> dict[str, Any]:
    found = holder.get("attributes") or ("spanID" in holder and holder.get("tags"))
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
    keys = ("traceId", "trace_id", "traceID")
    return str(next(filter(None, map(raw.get, keys)), get(raw, "context", "trace_id")) or "")


def _times(raw: dict[str, Any]) -> tuple[float, float]:
    """Return a span's start and end in seconds since 1970. One that it lacks is 0."""
    if isinstance(microseconds := raw.get("startTime"), int):  # Jaeger's.
        return microseconds / 1e6, (microseconds + count(raw, "duration")) / 1e6

    def time(which: str) -> float:
        nanoseconds = str(raw.get(f"{which}TimeUnixNano") or raw.get(f"{which}_time_unix_nano"))
        is_a_count = re.fullmatch(r"[0-9]{1,20}", nanoseconds)
        return int(nanoseconds) / 1e9 if is_a_count else seconds_of(raw.get(f"{which}_time"))

    return time("start"), time("end")


def _as_list(messages: Any) -> list[Any]:
    """Return the messages as a list.

    JSON that an exporter cut short stays text. It is kept as one item, so that it is reported.
    """
    if isinstance(messages, list):
        return messages
    return [messages] if messages else []
