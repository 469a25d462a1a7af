"""The same exchange in each model API, read without a process or a socket."""

import json

import pytest

from spec27_host import formats

ORDER = {"order": "A-17"}
TEXT = json.dumps(ORDER)
CHAT_CALL = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": TEXT}}
ITEM = {"type": "function_call", "call_id": "c1", "name": "refund", "arguments": TEXT}
BLOCK = {"type": "tool_use", "id": "c1", "name": "refund", "input": ORDER}
PART = {"functionCall": {"name": "refund", "args": ORDER}}
USAGE = {"input_tokens": 7, "output_tokens": 3}
# For each path: a response that asks for a refund, and the next request, which has its result.
EXCHANGES = {
    "/v1/chat/completions": (
        {
            "choices": [{"message": {"tool_calls": [CHAT_CALL]}}],
            "usage": {"prompt_tokens": 7, "completion_tokens": 3},
        },
        {
            "messages": [
                {"role": "assistant", "tool_calls": [CHAT_CALL]},
                {"role": "tool", "tool_call_id": "c1", "content": "done"},
            ]
        },
    ),
    "/v1/responses": (
        {"output": [ITEM], "usage": USAGE},
        {"input": [ITEM, {"type": "function_call_output", "call_id": "c1", "output": "done"}]},
    ),
    "/v1/messages": (
        {"content": [BLOCK], "usage": USAGE},
        {
            "messages": [
                {"role": "assistant", "content": [BLOCK]},
                {
                    "role": "user",
                    "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "done"}],
                },
            ]
        },
    ),
    "/v1beta/models/m:generateContent": (
        {
            "candidates": [{"content": {"parts": [PART]}}],
            "usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 3},
        },
        {
            "contents": [
                {"role": "model", "parts": [PART]},
                {
                    "role": "user",
                    "parts": [
                        {"functionResponse": {"name": "refund", "response": {"result": "done"}}}
                    ],
                },
            ]
        },
    ),
}


def codec_for(path):
    return formats.for_request("POST", f"https://model.test{path}")


@pytest.mark.parametrize("path", EXCHANGES)
def test_a_call_its_tokens_and_its_result_are_read(path):
    codec, (response, next_request) = codec_for(path), EXCHANGES[path]
    answer = codec.read(codec.decode(json.dumps(response).encode(), "application/json"))
    assert [(call.name, call.arguments) for call in answer.calls] == [("refund", ORDER)]
    assert (answer.tokens.input, answer.tokens.output) == (7, 3)
    assert [result.result for result in codec.results(next_request)] == ["done"]


@pytest.mark.parametrize("path", EXCHANGES)
def test_another_apis_response_is_not_understood(path):
    others = [response for other, (response, _) in EXCHANGES.items() if other != path]
    assert [codec_for(path).read(response) for response in others] == [None] * 3


@pytest.mark.parametrize("between", ["\n\n", "\r\n\r\n", "\n"])
def test_a_stream_is_read_only_if_it_reached_its_end(between):
    pieces = [{"name": "refund", "arguments": TEXT[:5]}, {"arguments": TEXT[5:]}]
    deltas = [{"delta": {"tool_calls": [{"index": 0, "function": each}]}} for each in pieces]
    events = [f"data: {json.dumps({'choices': [delta]})}" for delta in deltas]
    codec = codec_for("/chat/completions")
    cut, whole = (
        codec.read(codec.decode(between.join(lines).encode(), "text/event-stream"))
        for lines in (events, [*events, "data: [DONE]"])
    )
    assert cut is None
    assert [(call.name, call.arguments) for call in whole.calls] == [("refund", ORDER)]
