"""Find the messages in what a log keeps of a request and of its response."""

from typing import Any

from spec27_host import formats
from spec27_host.authoring.importing.spans import Span
from spec27_host.formats.fields import get, items, parsed, result_in, text
from spec27_host.formats.messages.conversation import is_a_list_of_messages
from spec27_host.formats.messages.events import Unreadable, is_a_message, plain_message
from spec27_host.formats.offers import offered_in
from spec27_host.records.transcript import Usage

MESSAGE_KEYS = ("messages", "conversations", "conversation", "input", "contents", "history")
_QUESTION_KEYS = ("instruction", "input", "prompt", "question", "query", "message")
_ANSWER_KEYS = ("output", "content", "text", "output_text", "response", "answer", "result")
_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction", "preamble")


def listed_messages(request: Any) -> list[Any] | None:
    """Return the list of messages that a request is or has. It may be JSON text."""
    for value in (request, *(parsed(get(request, key)) for key in MESSAGE_KEYS)):
        if isinstance(value, list) and len(value) == 1 and is_a_list_of_messages(value[0]):
            value = value[0]  # LangChain logs a batch of one.
        if isinstance(value, list) and is_a_list_of_messages(plain := list(map(_unpaired, value))):
            return plain
    return None


def _unpaired(message: Any) -> Any:
    """Turn LangChain's pair of a role and a text into a message."""
    is_a_pair = isinstance(message, list) and len(message) == 2
    if is_a_pair and message[0] in ("user", "human", "assistant", "ai", "system"):
        return {"role": message[0], "content": message[1]}
    return message


def asked_in(request: Any) -> list[Any]:
    """Return a request's messages, its system prompt first. A plain question is the user's."""
    if (messages := listed_messages(request)) is None:
        if is_a_message(request):
            return [request]
        texts = [text(request, key) for key in _QUESTION_KEYS]
        question = request if isinstance(request, str) else "\n\n".join(filter(None, texts))
        # Alpaca's form has earlier turns as pairs of a question and its answer.
        history = get(request, "history") if isinstance(get(request, "history"), list) else []
        pairs = [pair for pair in history if isinstance(pair, list) and len(pair) == 2]
        said = [each for pair in pairs for each in zip(("user", "assistant"), pair, strict=True)]
        turns = [*said, ("user", question)] if question else []
        messages = [{"role": role, "content": content} for role, content in turns]
    system = [get(request, key, "parts") or get(request, key) for key in _SYSTEM_KEYS]
    prompts = [{"role": "system", "content": each} for each in system if each and messages]
    return [*prompts, *messages]


def add_request(span: Span, request: Any) -> None:
    """Give a span the messages and the tools of a request."""
    request = parsed(request)
    messages = asked_in(request)
    # Langfuse lists a LangChain model's tools as messages.
    listed = [m for m in messages if text(m, "role") == "tool" and get(m, "content", "function")]
    span.inputs = [m for m in messages if m not in listed] if listed else messages
    tools = {key: parsed(get(request, key)) for key in ("tools", "functions", "toolConfig")}
    add_tools(span, tools if any(tools.values()) else {"tools": [m["content"] for m in listed]})


def add_tools(span: Span, request: Any) -> None:
    if any(get(request, key) for key in ("tools", "functions", "toolConfig")):
        span.offered_tools = [name for name, _ in offered_in(request, None)]


def add_response(span: Span, written: Any) -> None:
    """Give a span the messages and the usage of a response. Raises Unreadable."""
    response = parsed(written)
    response = get(response, "body") or response
    if isinstance(response, str) and response.startswith(("data:", "event:")):
        response = formats.decode(formats.CODECS, response.encode(errors="replace"))[1] or [
            response
        ]
    elif isinstance(response, list) and not is_a_list_of_messages(response):
        streams = (codec.assemble(response) for codec in formats.CODECS)
        response = next(filter(None, streams), response)
    if codec := formats.for_response(response):
        first = [each for each in codec.answers(response) or () if each.get("content") != []]
        span.outputs = first[: len(first) - max(0, len(items(response, "choices")) - 1)]
        span.outputs = span.outputs[:1] if items(response, "candidates") else span.outputs
        if answer := codec.read(response):
            span.usage = span.usage or (answer.tokens and Usage(1, *answer.tokens))
            span.doubt = span.doubt or answer.doubt
    else:
        span.outputs = _answers_in(response, written)


def _answers_in(response: Any, written: Any) -> list[Any]:
    """Return the messages of a response that is in no model API's form."""
    generation = get(response, "generations", 0, 0) or get(response, "generations", 0)
    for each in (response, get(generation, "message"), get(response, "message")):
        if is_a_message(each):
            return [each]
    if (
        messages := listed_messages(response) or listed_messages(get(response, "output"))
    ) is not None:
        return messages
    if isinstance(written, str) and not get(response, "tool_calls"):
        return [{"role": "assistant", "content": written}]
    if not response or get(response, "error"):
        return []
    if get(response, "tool_calls") or isinstance(get(response, "content"), list):
        return [response | {"role": "assistant"}]
    for content in (get(generation, "text"), *(get(response, key) for key in _ANSWER_KEYS)):
        if isinstance(content, str):
            return [{"role": "assistant", "content": content}]
    raise Unreadable("Its response is in no known form. Add the reply to its messages instead.")


def add_payloads(span: Span, given: Any, answered: Any) -> None:
    """Give a tracer's span its input and its output, which are read as its kind says."""
    if span.kind == "tool":
        result = parsed(answered)
        result = (
            result["output"] if isinstance(result, dict) and [*result] == ["output"] else result
        )
        if is_a_message(result):
            message = plain_message(result)
            result, span.call_id = message.get("content"), message.get("tool_call_id")
        span.arguments, span.result = parsed(given), result_in(result)
    elif span.kind != "other":
        add_request(span, given)
        try:
            add_response(span, answered)
        except Unreadable as error:
            # This matters only if no other span of the trace shows the same messages.
            span.outputs, span.problem = [], str(error)
