"""A model behind the four APIs. Asked about an order, it calls `look_up`, and then answers."""

import gzip
import json

from web import Web

ARGUMENTS = {"order": "A-17"}
TEXT = "It has shipped."


def halves(value):
    text = json.dumps(value)
    return text[:7], text[7:]


def chat(request, calls):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    head = {"id": "c", "created": 1, "model": "gpt-4o"}
    call = {"id": f"call{len(request['messages'])}", "type": "function"}
    finish = "tool_calls" if calls else "stop"
    if not request.get("stream"):
        function = {"name": "look_up", "arguments": json.dumps(ARGUMENTS)}
        said = {"tool_calls": [call | {"function": function}]} if calls else {"content": TEXT}
        choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", **said}}
        return head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    first, second = halves(ARGUMENTS)
    pieces = [call | {"function": {"name": "look_up", "arguments": first}}]
    pieces.append({"function": {"arguments": second}})
    deltas = [{"tool_calls": [{"index": 0, **piece}]} for piece in pieces]
    deltas = deltas if calls else [{"content": TEXT[:6]}, {"content": TEXT[6:]}]
    choices = [{"index": 0, "delta": {"role": "assistant", **delta}} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish})
    head["object"] = "chat.completion.chunk"
    events = [head | {"choices": [choice]} for choice in choices]
    if request.get("stream_options", {}).get("include_usage"):
        events.append(head | {"choices": [], "usage": usage})
    return [*events, "[DONE]"]


def responses(request, calls):
    item = {"type": "message", "role": "assistant"}
    item["content"] = [{"type": "output_text", "text": TEXT, "annotations": []}]
    if calls:
        item = {"type": "function_call", "name": "look_up", "arguments": json.dumps(ARGUMENTS)}
        item["call_id"] = f"call{len(request['input'])}"
    item |= {"id": "item", "status": "completed"}
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    response = {"id": "r", "object": "response", "created_at": 1, "model": "gpt-4o", "tools": []}
    response |= {"status": "completed", "output": [item], "usage": usage}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto"}
    if not request.get("stream"):
        return response
    events = [
        {"type": "response.created", "response": response | {"output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response},
    ]
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def messages(request, calls):
    message = {"id": "m", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
    usage = {"input_tokens": 70, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 10}
    tool = {"type": "tool_use", "id": "same", "name": "look_up"}
    stop = {"stop_reason": "tool_use" if calls else "end_turn"}
    if not request.get("stream"):
        block = tool | {"input": ARGUMENTS} if calls else {"type": "text", "text": TEXT}
        return message | stop | {"content": [block], "usage": usage | {"output_tokens": 10}}
    block = tool | {"input": {}} if calls else {"type": "text", "text": ""}
    deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves(ARGUMENTS)]
    deltas = deltas if calls else [{"type": "text_delta", "text": TEXT}]
    message |= {"content": [], "usage": usage | {"output_tokens": 1}}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 10}},
        {"type": "message_stop"},
    ]


def gemini(request, calls):
    part = {"functionCall": {"name": "look_up", "args": ARGUMENTS}} if calls else {"text": TEXT}
    candidate = {"content": {"role": "model", "parts": [part]}}
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 6, "thoughtsTokenCount": 4}
    last = {"modelVersion": "gemini-2.5-flash", "usageMetadata": usage}
    if not request.get("stream"):
        return last | {"candidates": [candidate | {"finishReason": "STOP"}]}
    end = {"content": {"role": "model", "parts": [{"text": ""}]}, "finishReason": "STOP"}
    first = {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 100}}
    return [first, last | {"candidates": [end]}]


class Provider(Web):
    compresses = False

    def script(self, http):
        request = json.loads(http.body)
        path = http.path.partition("?")[0]
        request.setdefault("stream", "streamGenerate" in path)
        apis = {"completions": chat, "responses": responses, "messages": messages}
        history = request.get("messages") or request.get("input") or request["contents"]
        answer = apis.get(path.rpartition("/")[2], gemini)(request, "Where" in str(history[-1]))
        if isinstance(answer, dict):
            body = json.dumps(answer).encode()
            encoding = {"Content_Encoding": "gzip"} if self.compresses else {}
            body = gzip.compress(body) if self.compresses else body
            return http.answer(body, Content_Type="application/json", **encoding)
        pieces = list(map(as_event, answer))
        http.start_stream(**({"Content_Encoding": "gzip"} if self.compresses else {}))
        for piece in [gzip.compress(b"".join(pieces))] if self.compresses else pieces:
            http.piece(piece)
        return http.piece()


def as_event(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


# An agent that needs no package, and reports nothing. It speaks chat completions.
PLAIN_AGENT = """
import json, os, time, urllib.request
messages = []

def post(**more):
    body = json.dumps({"model": "gpt-4o", "messages": messages, **more}).encode()
    headers = {"Authorization": f"Bearer {os.environ.get('MODEL_KEY')}"}
    request = urllib.request.Request(os.environ["URL"] + "/v1/chat/completions", body, headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]

def process(input):
    messages.append({"role": "user", "content": input})
    while True:
        messages.append(message := post())
        if not message.get("tool_calls"):
            return message["content"]
        for call in message["tool_calls"]:
            result = json.dumps({"status": "shipped"})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
"""
