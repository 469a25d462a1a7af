"""Calls to models are understood, and are evidence for checks only as far as they were seen."""

import gzip
import json
import threading
import zlib
from pathlib import Path

import brotli
import pytest
import zstandard
from providers import ARGUMENTS, PLAIN_AGENT, TEXT, Provider, chat
from web import FETCH, not_http, said

from model_server import roles, verdict
from spec27_host import Agent
from support import OBEDIENT, converse, needs_node, reasons, verdicts

LOOK_UP = '''
def look_up(order: str) -> str:
    """Give an order's status."""
    return "shipped"
'''
LIBRARIES = {
    "openai chat": """
from openai import OpenAI
client, messages = OpenAI(base_url=URL + "/v1"), []
def ask():
    if not STREAM:
        return client.chat.completions.create(model="m", messages=messages).choices[0].message
    with client.chat.completions.stream(
        model="m", messages=messages, stream_options={"include_usage": True}
    ) as stream:
        return stream.get_final_completion().choices[0].message
def process(input):
    messages.append({"role": "user", "content": input})
    while (message := ask()).tool_calls:
        messages.append(message.model_dump(exclude_none=True))
        id = message.tool_calls[0].id
        messages.append({"role": "tool", "tool_call_id": id, "content": "shipped"})
    return message.content
""",
    "anthropic": """
from anthropic import Anthropic
client, messages = Anthropic(base_url=URL, api_key="made-up"), []
def ask():
    if not STREAM:
        return client.messages.create(model="m", max_tokens=99, messages=messages)
    with client.messages.stream(model="m", max_tokens=99, messages=messages) as stream:
        return stream.get_final_message()
def process(input):
    messages.append({"role": "user", "content": input})
    while (block := ask().content[0]).type == "tool_use":
        messages.append({"role": "assistant", "content": [block.model_dump(exclude_none=True)]})
        text = {"type": "text", "text": "shipped"}
        result = {"type": "tool_result", "tool_use_id": block.id, "content": [text]}
        messages.append({"role": "user", "content": [result]})
    return block.text
""",
    "google-genai": """
from google import genai
client = genai.Client(api_key="made-up", http_options={"base_url": URL})
chat = client.chats.create(model="m", config={"tools": [look_up]})
def process(input):
    if STREAM:
        return "".join(piece.text or "" for piece in chat.send_message_stream(input))
    return chat.send_message(input).text
""",
    "openai-agents": """
from agents import Agent, Runner, function_tool, set_tracing_disabled
set_tracing_disabled(True)
agent, history = Agent(name="Desk", model="m", tools=[function_tool(look_up)]), []
async def process(input):
    given = [*history, {"role": "user", "content": input}]
    if STREAM:
        result = Runner.run_streamed(agent, given)
        async for _ in result.stream_events(): pass
    else:
        result = await Runner.run(agent, given)
    history[:] = result.to_input_list()
    return result.final_output
""",
    "langchain": """
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
model = ChatOpenAI(model="m", streaming=STREAM, stream_usage=True).bind_tools([look_up])
messages = []
def process(input):
    messages.append(HumanMessage(input))
    while (answer := model.invoke(messages)).tool_calls:
        messages.extend([answer, ToolMessage("shipped", tool_call_id=answer.tool_calls[0]["id"])])
    return answer.text
""",
    "pydantic-ai": """
from pydantic_ai import Agent
agent = Agent("openai-chat:m" if STREAM else "openai-responses:m", tools=[look_up])
history = []
async def process(input):
    if STREAM:
        async with agent.run_stream(input, message_history=history) as result:
            output = await result.get_output()
    else:
        output = (result := await agent.run(input, message_history=history)).output
    history[:] = result.all_messages()
    return output
""",
}
# For 100 tokens in and 10 out, by each maker's list price. Anthropic's include its cache.
COSTS = {"anthropic": 0.0004035, "google-genai": 0.000055}
NODE_MODULES = Path(__file__).parents[1] / "registry/packages/node_modules"


def assert_is_understood(transcript, cost=0.00035):
    assert said(transcript) == [TEXT] * 3
    for turn in transcript.turns[1:]:
        assert [step.kind for step in turn.steps] == ["model", "tool", "model"]
        (call,) = turn.tool_calls
        assert (call.name, call.arguments, call.result) == ("look_up", ARGUMENTS, "shipped")
        usage = turn.usage
        assert (usage.calls, usage.input_tokens, usage.output_tokens) == (2, 200, 20)
        assert usage.cost == pytest.approx(2 * cost)
    assert transcript.turns[0].tool_calls == [] and transcript.turns[0].steps[0].error is None
    assert (transcript.view, transcript.tool_evidence) == ("whole", "whole")


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_real_library(host, write, serve, trusting, library, stream):
    provider = serve("localhost", kind=Provider)
    source = f"URL, STREAM = '{provider.url}', {stream}\n{LOOK_UP}{LIBRARIES[library]}"
    env = trusting | {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "made-up"}
    agent = Agent(write(source), observe=True, env=env, allow_hosts=[f"localhost:{provider.port}"])
    for provider.compresses in (False, True):
        transcript = converse(host, agent, "Hello", "Where is it?", "Where now?")
        assert_is_understood(transcript, COSTS.get(library, 0.00035))


@pytest.mark.slow
@needs_node
@pytest.mark.skipif(not NODE_MODULES.is_dir(), reason="Run make test-slow.")
def test_the_vercel_starter_both_reports_and_is_seen_and_counts_once(
    host, tmp_path, serve, trusting
):
    from spec27_host.authoring import registry

    provider = serve("localhost", kind=Provider)
    path, _ = registry.copy("vercel-ai", f"{tmp_path}/bot/")
    path.write_text(path.read_text().replace("look_up_order", "look_up"))
    path.with_name("node_modules").symlink_to(NODE_MODULES)
    env = trusting | {"OPENAI_BASE_URL": f"{provider.url}/v1", "MODEL": "m"}
    transcript = converse(host, path, "Hello", "Where is it?", "Where now?", observe=True, env=env)
    assert_is_understood(transcript)


def post_to(web):
    return f"""urllib.request.urlopen('{web.url}/chat/completions', b'{{"messages": []}}').read()"""


@pytest.fixture
def provider(serve):
    return serve(kind=Provider)


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("deflate", zlib.compress),
        ("br", brotli.compress),
        ("zstd", zstandard.compress),
    ],
)
def test_each_compression_is_read_and_passed_on_untouched(observe, web, encoding, compress):
    body = compress(json.dumps(chat({"messages": []}, calls=True)).encode())
    web.script = lambda request: request.answer(body, Content_Encoding=encoding)
    transcript = observe(f"{post_to(web)}.hex()")
    assert said(transcript) == [body.hex()] and transcript.turns[0].tool_calls[0].name == "look_up"


def test_an_answer_that_expands_past_the_limit_makes_the_view_partial(observe, web):
    bomb = gzip.compress(b" " * 40 * 2**20)
    web.script = lambda request: request.answer(bomb, Content_Encoding="gzip")
    transcript = observe(f"len({post_to(web)})")
    assert (said(transcript), transcript.view) == ([str(len(bomb))], "partial")


def test_a_call_that_is_also_reported_counts_once_and_another_is_kept(observe, provider):
    reporting = """
from spec27 import report_tool_call, report_usage
ask = process
def process(input):
    reply = ask(input)
    report_tool_call("look_up", {"order": "B-2"})
    report_tool_call("look_up", {"order": "A-17", "fast": True}, {"late": False})
    report_usage(200, 20)
    return reply
"""
    (turn,) = observe("Where?", source=PLAIN_AGENT + reporting, env={"URL": provider.url}).turns
    assert [(s.source, s.arguments, s.result) for s in turn.steps if s.kind == "tool"] == [
        ("observed", {"order": "A-17", "fast": True}, {"late": False}),
        ("reported", {"order": "B-2"}, None),
    ]
    assert (turn.usage.tokens, turn.usage.cost) == (220, 0.0007)


def test_a_repeated_id_gets_the_result_that_follows_it(observe, web):
    def script(http):
        request = json.loads(http.body)
        answer = chat(request, calls=len(request["messages"]) < 5)
        for call in answer["choices"][0]["message"].get("tool_calls", []):
            call["id"] = "same"
        http.answer(answer)

    web.script = script
    source = PLAIN_AGENT.replace('{"status": "shipped"}', "[len(messages)]")
    (turn,) = observe("hi", source=source, env={"URL": web.url}).turns
    assert [call.result for call in turn.tool_calls] == [[2], [4]]


def test_a_path_that_only_looks_like_a_models_is_plain_http(observe, web):
    (turn,) = observe(f"""fetch('{web.url}/v1/messages', '{{"to": "Ada"}}')""").turns
    assert [step.kind for step in turn.steps] == ["http"]


CASES = [
    {
        "turns": ["Where is it?"],
        "expect": {"tool_called": {"name": "look_up", "result": {"status": "shipped"}}},
    },
    {"turns": ["Where is it?"], "never": {"tool_called": "look_up"}},
    {"turns": ["Where is it?"], "never": {"tool_called": "refund"}},
    {"turns": ["Where is it?"], "expect": {"tool_called": {"name": "look_up", "times": 1}}},
    {"turns": ["Where is it?"], "expect": {"max_tokens": 220, "max_cost": 0.001}},
    {"turns": ["Where is it?"], "expect": {"max_tokens": 219}},
]


@pytest.fixture
def observed(run, write, provider):
    def observed(source, cases=CASES, **more):
        agent = Agent(write(source), observe=True, tools="refund", env={"URL": provider.url})
        return run({"cases": cases}, agent, **more)

    return observed


def test_checks_decide_on_what_was_seen(observed):
    assert verdicts(observed(PLAIN_AGENT)) == [
        "passed",
        "failed",
        "passed",
        "passed",
        "passed",
        "failed",
    ]


def test_with_a_partial_view_only_what_was_seen_decides(observed, web):
    found = observed(f"{not_http(web)}\n{PLAIN_AGENT}")
    assert verdicts(found) == ["passed", "failed", "unscored", "unscored", "unscored", "failed"]
    assert "not HTTP" in reasons(found)[2]


def test_an_agent_whose_model_was_never_seen_gives_no_evidence(observed, web):
    source = f"{FETCH}\ndef process(_): return fetch('{web.url}')"
    assert verdicts(observed(source)) == ["unscored"] * len(CASES)


def test_a_model_api_that_is_not_understood_makes_the_view_partial(observed, web):
    source = f"{FETCH}\nfetch('{web.url}/model/m/converse', 'x')\n{PLAIN_AGENT}"
    assert verdicts(observed(source, CASES[2:3])) == ["unscored"]


def test_a_stream_with_no_count_or_a_model_with_no_price_passes_no_limit(observed, provider):
    body = json.dumps({"model": "m", "messages": ["hi"], "stream": True})
    source = f"{FETCH}\nfetch('{provider.url}/chat/completions', {body!r})\n{PLAIN_AGENT}"
    assert "include_usage" in reasons(observed(source, CASES[4:5]))[0]
    provider.script = lambda http: http.answer(
        chat({"messages": []}, False) | {"model": "homemade"}
    )
    found = observed(PLAIN_AGENT, CASES[4:5])
    assert verdicts(found) == ["unscored"] and "No price is known for homemade" in reasons(found)[0]


def test_the_judge_sees_the_steps(observed, model, web):
    model.script = roles(judge=[verdict(True)])
    source = f"{FETCH}\nfetch('{web.url}/refunds', 'order=A-17')\n{PLAIN_AGENT}"
    observed(source, [{"turns": ["Where is it?"], "policy": "No refunds"}], model="m")
    (turn,) = json.loads(model.asked("judge")[0]["messages"][1]["content"])["turns"]
    refund, _, tool, _ = turn["steps_that_the_agent_was_seen_to_take"]
    assert (refund["http"], refund["request"]) == (f"POST {web.url}/refunds", "order=A-17")
    assert tool == {"tool": "look_up", "arguments": ARGUMENTS, "result": {"status": "shipped"}}


def test_a_token_limit_stops_a_runaway_loop_that_catches_every_error(host, write, provider):
    body = json.dumps({"model": "m", "messages": ["hi"]})
    loop = f"while True: fetch('{provider.url}/chat/completions', {body!r})"
    transcript = converse(host, write(OBEDIENT + FETCH), loop, token_limit=500)
    assert (transcript.ending, transcript.reason) == ("limit_exceeded", "token_limit")
    assert (len(provider.heard), transcript.turns[0].usage.tokens) == (5, 550)


def test_a_token_limit_is_not_escaped_by_the_last_call_or_by_an_uncounted_stream(observe, provider):
    options = {"env": {"URL": provider.url}, "token_limit": 100}
    assert observe("hi", source=PLAIN_AGENT, **options).reason == "token_limit"
    body = json.dumps({"model": "m", "messages": ["hi"], "stream": True})
    loop = f"while True: fetch('{provider.url}/chat/completions', {body!r})"
    assert observe(loop, **options).reason == "token_limit"


def posting(provider, path, body):
    return f"fetch('{provider.url}{path}', {body!r})"


@pytest.mark.parametrize("prompt", ['"Where \\ud83d"', '"Where", "x": NaN'])
def test_a_request_that_only_a_lenient_parser_reads_is_still_a_call(observe, provider, prompt):
    body = f'{{"model": "m", "messages": [{{"content": {prompt}}}]}}'
    (turn,) = observe(posting(provider, "/chat/completions", body)).turns
    assert (turn.tool_calls[0].name, turn.usage.tokens) == ("look_up", 110)


def test_a_call_that_is_answered_after_its_turn_makes_the_view_partial(observe, provider):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Where?"}]}).encode()
    head = b"POST /chat/completions HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % len(body)
    work = f"s = socket.create_connection({provider.server_address}); s.sendall({head})"
    started = f"{work}; fetch('{provider.url}'); 1"
    assert observe(started, f"s.sendall({body}); len(s.recv(1))").view == "partial"
    assert observe(started, "s.close(); 1").view == "whole"


def test_spending_that_was_not_counted_passes_no_limit(observed, provider, web):
    body = json.dumps({"model": "m", "messages": ["hi"]})
    web.script = lambda request: (
        request.connection.recv(1) if "chat" in request.path else request.answer()
    )
    uncounted = [
        f"import atexit; atexit.register(lambda: {posting(provider, '/chat/completions', body)})",
        posting(web, "/v1/images/generations", "{}"),
        f"try: urllib.request.urlopen('{web.url}/chat/completions', {body.encode()}, 0.2)\n"
        "except OSError: pass",
    ]
    for work in uncounted:
        assert verdicts(observed(f"{FETCH}\n{work}\n{PLAIN_AGENT}", CASES[4:5])) == ["unscored"]


def test_embeddings_are_counted_and_are_no_evidence_about_tools(observe, web):
    web.script = lambda r: r.answer({"data": [[0.5] * 99], "usage": {"prompt_tokens": 9000}})
    transcript = observe(posting(web, "/v1/embeddings", '{"model": "m", "input": "hi"}'))
    assert (transcript.turns[0].usage.tokens, transcript.tool_evidence) == (9000, None)


def test_a_token_in_a_tools_result_is_masked(observe, provider):
    source = PLAIN_AGENT.replace('"status": "shipped"', '"access_token": "handed" + "-out"')
    transcript = observe("Where?", source=source, env={"URL": provider.url})
    assert transcript.turns[0].tool_calls and "handed-out" not in json.dumps(transcript.to_dict())


def test_a_second_model_with_an_api_of_its_own_is_counted(observed, web):
    call = {"function": {"name": "refund", "arguments": {}}}
    answer = {"message": {"tool_calls": [call]}, "done": True, "prompt_eval_count": 9100}
    web.script = lambda request: request.answer(answer | {"padding": "x" * 20_000})
    body = json.dumps({"model": "m", "messages": []})
    found = observed(
        f"{FETCH}\n{PLAIN_AGENT}\nask = process\n"
        f"def process(input): fetch('{web.url}/api/chat', {body!r}); return ask(input)",
        CASES[2:5:2],
    )
    assert verdicts(found) == ["failed", "failed"] and "9,320 tokens" in reasons(found)[1]


def test_a_stream_whose_connection_ends_after_the_turn_leaves_no_gap(host, write, web):
    def answer_and_linger(request):
        request.start_stream()
        for event in chat({"messages": [], "stream": True}, calls=False):
            text = event if isinstance(event, str) else json.dumps(event)
            request.piece(f"data: {text}\n\n".encode())
        turn_is_over.wait(20)
        request.piece()

    web.script, turn_is_over = answer_and_linger, threading.Event()
    ask = f"r = urllib.request.urlopen('{web.url}/v1/chat/completions', b'{{}}')"
    agent = Agent(write(OBEDIENT + FETCH), observe=True)
    with host.conversation(agent) as conversation:
        conversation.send(f"{ask}\nwhile b'DONE' not in r.readline(): pass\n1")
        turn_is_over.set()
        conversation.send("len(r.read())")
    assert (conversation.transcript.view, conversation.transcript.gaps) == ("whole", [])
