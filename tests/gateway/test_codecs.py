"""The same exchange in each model API, read without a process or a socket."""

import base64
import json
import struct
import zlib

import genai_prices
import pytest

from spec27_host.gateway import reading, steps
from spec27_host.gateway.bodies import Budget
from spec27_host.gateway.exchange import Exchange
from spec27_host.gateway.findings import Findings
from spec27_host.gateway.rules import Rules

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


USE = {"toolUse": {"toolUseId": "c1", "name": "refund", "input": ORDER}}
RESULT = {"toolResult": {"toolUseId": "c1", "content": [{"text": "done"}]}}
CHAT, CHATS_RESULT = EXCHANGES["/v1/chat/completions"]
ANTHROPIC, GEMINI = "/v1/messages", "/v1beta/models/m:generateContent"
OLLAMAS_CALL = {"function": {"name": "refund", "arguments": ORDER}}
OLLAMA = {
    "message": {"tool_calls": [OLLAMAS_CALL]},
    "done": True,
    "prompt_eval_count": 7,
    "eval_count": 3,
}
EXCHANGES |= {
    "/model/us.amazon.nova-pro-v1%3A0/converse": (
        {"output": {"message": {"content": [USE]}}, "usage": {"inputTokens": 7, "outputTokens": 3}},
        {
            "messages": [
                {"role": "assistant", "content": [USE]},
                {"role": "user", "content": [RESULT]},
            ]
        },
    ),
    "/model/anthropic.claude/invoke": EXCHANGES[ANTHROPIC],
    "/api/chat": (
        OLLAMA,
        {"messages": [{"role": "tool", "tool_name": "refund", "content": "done"}]},
    ),
    "/v2/chat": (
        {
            "message": {"tool_calls": [CHAT_CALL]},
            "finish_reason": "TOOL_CALL",
            "usage": {"tokens": USAGE},
        },
        CHATS_RESULT,
    ),
    "/v1/chat": (
        {"generation_id": "g", "finish_reason": "COMPLETE", "meta": {"tokens": USAGE}}
        | {"tool_calls": [{"name": "refund", "parameters": ORDER}]},
        {"prompt": "", "tool_results": [{"call": {"name": "refund"}, "outputs": "done"}]},
    ),
    "/ml/v1/text/chat": (CHAT, CHATS_RESULT),
    "/v1/responses/compact": EXCHANGES["/v1/responses"],
}
ASKING = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "contents": []}


def exchange(path, response, request=ASKING, method="POST", server="model.test", **fields):
    """Read an exchange. A response is JSON data, or the bytes of a stream."""
    made = Exchange(method, f"https://{server}{path}", [], Budget(), kept_bytes=0)
    made.request.add(request if isinstance(request, bytes) else json.dumps(request).encode())
    made.read_request()
    made.status = 200
    made.add_to_response(
        response if isinstance(response, bytes) else json.dumps(response).encode(), 0
    )
    made.end("complete")
    vars(made).update(fields)
    return reading.read(made)


def calls(found):
    return [(call.name, call.arguments) for call in found.calls]


def events(*values):
    return "".join(f"data: {json.dumps(value)}\n\n" for value in values).encode()


def aws_events(*values):
    stream = b""
    for value in values:
        header, body = b"\x0b:event-type\x07\x00\x01x", json.dumps(value).encode()
        frame = struct.pack(">II", len(header) + len(body) + 16, len(header))
        frame += zlib.crc32(frame).to_bytes(4) + header + body
        stream += frame + zlib.crc32(frame).to_bytes(4)
    return stream


def deltas(*fragments):
    pieces = [{"choices": [{"delta": {"tool_calls": [each]}}]} for each in fragments]
    return events(*pieces) + b"data: [DONE]"


@pytest.mark.parametrize("path", EXCHANGES)
def test_a_call_its_tokens_and_its_result_are_read(path):
    response, next_request = EXCHANGES[path]
    asked, answered = (
        exchange(path, response),
        exchange(path, response, {"model": "m"} | next_request),
    )
    assert (calls(asked), asked.gap) == ([("refund", ORDER)], None)
    assert (asked.step.usage.input_tokens, asked.step.usage.output_tokens) == (7, 3)
    assert [(step.result, step.ran) for step in steps.tool_steps([asked, answered])] == [
        ("done", True),
        (None, False),
    ]


@pytest.mark.parametrize("path", list(EXCHANGES)[:5])
def test_another_apis_response_is_not_understood(path):
    others = [EXCHANGES[other][0] for other in list(EXCHANGES)[:5] if other != path]
    assert all(exchange(path, response).gap for response in others)


HALVES = TEXT[:5], TEXT[5:]
BLOCKS = [
    {"type": "message_start", "message": {"content": [], "usage": USAGE}},
    {"type": "content_block_start", "index": 0, "content_block": BLOCK | {"input": {}}},
    *({"type": "content_block_delta", "index": 0, "delta": {"partial_json": h}} for h in HALVES),
    {"type": "message_stop"},
]
STREAMS = {
    "/chat/completions": deltas(
        {"index": 0, "function": {"name": "refund", "arguments": HALVES[0]}},
        {"index": 0, "function": {"name": "refund", "arguments": HALVES[1]}},
    ),
    "/v1/messages": events(*BLOCKS),
    "/model/m/converse-stream": aws_events(
        {"contentBlockIndex": 0, "delta": {"text": "Well"}},
        {"contentBlockIndex": 1, "start": {"toolUse": {"toolUseId": "c1", "name": "refund"}}},
        *({"contentBlockIndex": 1, "delta": {"toolUse": {"input": half}}} for half in HALVES),
        {"stopReason": "tool_use"},
    ),
    "/model/m/invoke-with-response-stream": aws_events(
        *({"bytes": base64.b64encode(json.dumps(each).encode()).decode()} for each in BLOCKS)
    ),
    "/api/chat": f"{json.dumps(OLLAMA | {'done': False})}\n{json.dumps({'done': True})}".encode(),
    "/v2/chat": events(
        {"type": "tool-call-start", "delta": {"message": {"tool_calls": CHAT_CALL}}},
        {"type": "message-end", "delta": {"finish_reason": "TOOL_CALL"}},
    ),
}


@pytest.mark.parametrize("path", STREAMS)
def test_a_stream_is_read_only_if_it_reached_its_end(path):
    whole, cut = exchange(path, STREAMS[path]), exchange(path, STREAMS[path][:-12])
    assert (calls(whole), whole.gap) == ([("refund", ORDER)], None)
    assert cut.gap and not cut.calls


@pytest.mark.parametrize("between", [b"\r\n\r\n", b"\n"])
def test_the_line_ends_of_a_stream_do_not_matter(between):
    stream = STREAMS["/chat/completions"].replace(b"\n\n", between)
    assert calls(exchange("/chat/completions", stream)) == [("refund", ORDER)]


def test_streamed_calls_with_nothing_but_their_content_to_tell_them_apart():
    def fragment(name, arguments):
        return {"index": 0, "function": {"name": name, "arguments": arguments}}

    stream = deltas(fragment("look_up", ORDER), fragment("refund", TEXT), fragment("refund", "{}"))
    found = exchange("/chat/completions", stream)
    assert (calls(found), found.gap) == (
        [("look_up", ORDER), ("refund", ORDER), ("refund", {})],
        None,
    )
    joined = deltas(fragment("refund", TEXT), fragment(None, TEXT))
    assert "arguments of refund that are not JSON" in exchange("/chat/completions", joined).gap


def chat(message, usage=CHAT["usage"], **choice):
    return {"choices": [{"message": message, **choice}], "usage": usage}


@pytest.mark.parametrize(
    ("path", "response", "words"),
    [
        (ANTHROPIC, {"content": [{"type": "action"}], "usage": USAGE}, "kind action"),
        (ANTHROPIC, {"content": [], "usage": USAGE | {"extra_tokens": 9}}, "usage extra_tokens"),
        (
            ANTHROPIC,
            events(*BLOCKS[:2], BLOCKS[2] | {"delta": {"type": "new"}}, BLOCKS[-1]),
            "kind new",
        ),
        (
            ANTHROPIC,
            events(*BLOCKS[:2]) + b"data: {oops\n\n" + events(BLOCKS[-1]),
            "not read whole",
        ),
        ("/v1/responses", {"output": [{"type": "mcp_approval_request"}]}, "mcp_approval_request"),
        (GEMINI, {"candidates": [{"content": {"parts": [{"newPart": {}}]}}]}, "kind newPart"),
        ("/chat/completions", chat({"content": "", "x_tool_calls": [1]}), "field x_tool_calls"),
        ("/chat/completions", chat({"content": "Hi"}, finish_reason="tool_calls"), "stopped for"),
        ("/predict", {"generated": "Hi"}, "not read whole"),
    ],
)
def test_what_a_codec_does_not_understand_is_a_gap(path, response, words):
    assert words in exchange(path, response).gap


@pytest.mark.parametrize(
    ("path", "sent", "is_a_gap"),
    [
        ("/x", {"model": "m", "prompt": "Hi"}, True),
        ("/x", {"inputs": "Hi", "parameters": {}}, True),
        ("/x", b'{"model": "m", "messages": [],}', True),
        ("/v1/messages/batches", {}, True),
        ("/agents/a/agentAliases/b/sessions/c/text", {}, True),
        ("/v1/messages/count_tokens", ASKING, False),
        ("/v1/moderations", {"model": "m", "input": "Hi"}, False),
        ("/crm/notes", {"messages": ASKING["messages"]}, False),
        ("/cars", {"model": "Civic"}, False),
        ("/v1/chat", {"message": "Hi", "tools": []}, True),
        ("/v1/chat", {"message": "Hi", "session_id": "1"}, False),
    ],
)
def test_a_request_that_looks_like_a_call_is_a_gap_unless_it_is_read(path, sent, is_a_gap):
    assert bool(exchange(path, {"ok": True}, sent).gap) == is_a_gap


def test_zero_tokens_beside_a_reply_are_no_count_and_a_total_is_trusted():
    def usage(**counts):
        return exchange("/chat/completions", chat({"content": "Hi"}, counts)).step.usage

    assert usage(prompt_tokens=0, completion_tokens=0, total_tokens=0) is None
    assert usage(prompt_tokens=7, completion_tokens=3, new_tokens=9, total_tokens=19).tokens == 19
    assert usage(total_tokens=19).tokens == 19


def test_anthropics_calls_from_code_and_its_iterations():
    called = BLOCK | {"caller": {"type": "code_execution_20260120"}}
    message = {"content": [called], "usage": {"input_tokens": 0, "output_tokens": 0}}
    found = exchange(ANTHROPIC, events({"type": "message_start", "message": message}, BLOCKS[-1]))
    assert (calls(found), found.gap, found.step.usage.tokens) == ([("refund", ORDER)], None, 0)
    advice = {
        "type": "advisor_message",
        "model": "claude-opus-4-1",
        "input_tokens": 1000,
        "output_tokens": 0,
    }
    usage = USAGE | {"iterations": [USAGE | {"type": "message"}, advice]}
    found = exchange(ANTHROPIC, {"model": "claude-haiku-4-5", "content": [], "usage": usage})
    own, advisers = (
        listed("claude-haiku-4-5", **USAGE),
        listed("claude-opus-4-1", input_tokens=1000),
    )
    assert (found.step.usage.tokens, found.step.usage.cost) == (1010, pytest.approx(own + advisers))


def gemini(*parts, **more):
    return events(
        {"candidates": [{"content": {"parts": parts}, **more}]},
        {"candidates": [{"finishReason": "STOP"}]},
    )


SEARCH = {"queries": ["x"]}
PATCH = {"type": "delete_file", "path": "a"}


@pytest.mark.parametrize(
    ("path", "response", "wanted"),
    [
        (
            GEMINI,
            gemini({"toolCall": {"toolType": "GOOGLE_SEARCH_WEB", "args": SEARCH}}),
            ("google_search", SEARCH, True),
        ),
        (
            GEMINI,
            gemini(groundingMetadata={"webSearchQueries": ["x"]}),
            ("google_search", SEARCH, True),
        ),
        (
            GEMINI,
            gemini({"executableCode": {"code": "1"}}),
            ("code_execution", {"code": "1"}, True),
        ),
        (
            "/chat/completions",
            chat({"executed_tools": [{"index": 0, "type": "search", "arguments": TEXT}] * 2}),
            ("search", ORDER, True),
        ),
        (
            "/chat/completions",
            chat(
                {},
                {"server_tool_use_details": {"tool_calls_executed": 1, "web_search_requests": 1}},
            ),
            ("web_search", None, True),
        ),
        (
            "/responses",
            {"output": [{"type": "file_search_call", "id": "f", **SEARCH}]},
            ("file_search", SEARCH, True),
        ),
        (
            "/responses",
            {"output": [{"type": "apply_patch_call", "call_id": "c", "operation": PATCH}]},
            ("apply_patch", PATCH, False),
        ),
        ("/chat/completions", chat({"function_call": {"name": "", "arguments": ""}}), None),
    ],
)
def test_a_providers_own_tools(path, response, wanted):
    found = exchange(path, response)
    made = [(step.name, step.arguments, step.ran) for step in steps.tool_steps([found])]
    assert (made, found.gap) == ([wanted] if wanted else [], None)


def listed(model, context=None, **counts):
    usage = genai_prices.Usage(**counts)
    return float(genai_prices.calc_price(usage, model, price_context=context).total_price)


def priced(path, model, server="model.test", **response):
    return exchange(path, {"model": model, **response}, server=server).step.usage


def test_a_cost_has_all_that_the_price_list_knows_of():
    counts = {"input_tokens": 900_000, "output_tokens": 50}
    written = counts | {"input_tokens_details": {"cached_tokens": 200}}
    search = {"type": "web_search_call", "id": "s", "action": {"type": "search"}}
    found = priced("/responses", "gpt-5", output=[search], usage=written, service_tier="priority")
    whole = listed(
        "gpt-5", {"service_tier": "priority"}, **counts, cache_read_tokens=200, web_searches=1
    )
    assert (found.cost, found.has_whole_cost) == (pytest.approx(whole), True)

    cached = {
        "cache_creation_input_tokens": 900,
        "cache_creation": {"ephemeral_1h_input_tokens": 900},
    }
    found = priced(ANTHROPIC, "claude-sonnet-4-5", content=[], usage=USAGE | cached)
    writes = {"cache_write_tokens": 900, "cache_write_1h_tokens": 900}
    assert found.cost == pytest.approx(
        listed("claude-sonnet-4-5", **USAGE | {"input_tokens": 907}, **writes)
    )

    heard = {"promptTokenCount": 900, "promptTokensDetails": [{"modality": 4, "tokenCount": 900}]}
    found = priced(GEMINI, "gemini-2.5-flash", candidates=[{}], usageMetadata=heard)
    assert found.cost == pytest.approx(
        listed("gemini-2.5-flash", input_tokens=900, input_audio_tokens=900)
    )


def test_a_cost_that_may_be_too_low_is_a_lower_bound():
    image = {"type": "image_generation_call", "id": "i"}
    assert priced("/responses", "gpt-5", output=[image], usage=USAGE).cost_is_lower_bound
    assert priced(
        "/responses", "gpt-5", output=[], usage=USAGE, service_tier="new"
    ).cost_is_lower_bound
    own_key = CHAT["usage"] | {"cost": 0.5, "is_byok": True}
    assert priced("/chat/completions", "m", **CHAT | {"usage": own_key}).cost is None
    own_key["cost_details"] = {"upstream_inference_cost": 2}
    assert priced("/chat/completions", "m", **CHAT | {"usage": own_key}).cost == 2.5


def taken(*readings):
    findings = Findings(Rules("c", True, (), None, None, (), False, (), 2**20, str))
    for each in readings:
        findings.add(each)
        findings.count_tokens(each.tokens)
    found, _ = findings.take()
    return findings.tokens, [each.step.kind for each in found], bool(findings.gaps)


def test_a_response_that_is_made_in_the_background_counts_once():
    done = EXCHANGES["/v1/responses"][0] | {"id": "resp_1"}
    begun = exchange("/responses", {"id": "resp_1", "status": "queued", "output": []})
    assert taken(begun) == (0, ["model"], True)
    fetches = [exchange("/responses/resp_1", done, b"", "GET") for _ in range(2)]
    assert taken(begun, *fetches) == (10, ["model", "model", "http"], False)


def test_an_answer_that_passes_through_the_agents_own_proxy_counts_once():
    def own(response):
        return exchange(ANTHROPIC, response, is_private=True, started=1, _seconds=9)

    def real():
        return exchange("/chat/completions", CHAT, started=2)

    same, other = EXCHANGES[ANTHROPIC][0], {"content": [{"text": "Hm"}], "usage": USAGE}
    assert taken(real(), own(same)) == taken(own(same), real()) == (10, ["http", "model"], False)
    assert taken(real(), own(other)) == (20, ["model", "model"], False)


def test_a_call_at_an_mcp_server_ran_and_counts_once_with_the_models():
    def at_the_server(name, answer, **fields):
        asked = {"jsonrpc": "2.0", "id": 4, "method": "tools/call"}
        asked["params"] = {"name": name, "arguments": ORDER}
        return exchange("/mcp", events({"id": 4, **answer}), asked, **fields)

    done = {"result": {"content": [{"type": "text", "text": "done"}]}}
    prefixed = json.loads(json.dumps(CHAT).replace("refund", "shop__refund"))
    readings = [
        exchange("/chat/completions", prefixed),
        at_the_server("refund", done),
        at_the_server("notify", done),
        at_the_server("wipe", {"error": {"code": -32602}}),
    ]
    assert [(s.name, s.result, s.ran, s.requested) for s in steps.tool_steps(readings)] == [
        ("shop__refund", "done", True, True),
        ("notify", "done", True, False),
        ("wipe", None, False, False),
    ]
