"""Agents that are given by their URL."""

import json
import socket
import threading

import pytest
import services

from model_server import Raw, completion, error
from spec27_host import Agent, BlockingHost, Ceiling, ConfigError
from support import ECHO, converse, replies, spec27, verdicts

HOSTILE = 'a "quote", \\ {{session}} {{KEY}}\r\nX: y é &b=#'


@pytest.fixture
def url(model):
    return f"http://127.0.0.1:{model.port}/chat"


def events(*lines):
    return Raw("\n\n".join(lines) + "\n\n", headers={"Content-Type": "text/event-stream"})


def test_the_users_text_stays_text_and_a_secret_reaches_a_header(host, model, url, monkeypatch):
    monkeypatch.setenv("KEY", "made-up-key")
    model.script = lambda request: Raw({"answer": [{"text": model.headers[-1]["Authorization"]}]})
    request = {"q": "{{input}}", "deep": ["Say {{ input }}", 1, None], "id": "{{conversation_id}}"}
    options = {"headers": {"Authorization": "Bearer {{KEY}}"}, "secrets": ["KEY"]}
    found = converse(host, url, HOSTILE, request=request, reply="answer[0].text", **options)
    assert model.requests == [{"q": HOSTILE, "deep": [f"Say {HOSTILE}", 1, None], "id": found.id}]
    assert model.headers[0]["Authorization"] == "Bearer made-up-key"
    assert found.turns[0].reply == "Bearer ***" and found.reports_tools is False


@pytest.mark.parametrize(
    ("answer", "reply"),
    [
        (Raw({"id": 1, "response": "ok"}), "ok"),
        (Raw('"ok"'), "ok"),
        (Raw("10.50", headers={"Content-Type": "text/plain"}), "10.50"),
        (events(": ping", "data: 10.50", "data:  a\r\ndata: b", "data: [DONE]"), "10.50 a\nb"),
        (events('data: {"type": "start"}', 'data: {"text": "o"}', 'data: {"text": "k"}'), "ok"),
    ],
)
@pytest.mark.slow
def test_usual_answers_need_no_settings(host, model, url, answer, reply):
    model.script = lambda _: answer
    assert replies(host, url) == [reply] and model.requests[0]["message"] == "hi"


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (error(503, "overloaded"), 'HTTP 503 from {url}: {"error": {"message": "overloaded"}}'),
        (Raw("", 302, {"Location": "/login"}), "HTTP 302 to /login"),
        (Raw({"error": "no credit", "message": "Sorry"}), "no credit"),
        (
            Raw({"result": {"a": 1}}),
            'No reply was found in the answer from {url}: {"re',
        ),
        (Raw("<p>Sign in", headers={"Content-Type": "text/html"}), "a web page"),
        (events("data: Your", "event: error\ndata: boom"), "failed: boom"),
        (events('data: {"type": "start"}'), "with --reply PATH"),
    ],
)
@pytest.mark.slow
def test_a_failing_service_breaks_the_turn(host, model, url, answer, words):
    model.script = lambda _: answer
    found = converse(host, url)
    assert found.ending == "agent_error" and words.replace("{url}", url) in found.error.message
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    "framing", [b"Transfer-Encoding: chunked\r\n\r\n9", b"Content-Length: 99\r\n"]
)
def test_a_stream_that_is_cut_off_is_no_reply(host, framing):
    def serve():
        with listener.accept()[0] as connection:
            head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
            connection.sendall(head + framing + b"\r\ndata: a\n\n\r\n")
            connection.shutdown(socket.SHUT_WR)
            while connection.recv(4096):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=serve)).start()
        found = converse(host, f"http://127.0.0.1:{listener.getsockname()[1]}/chat")
        thread.join()
    assert found.ending == "agent_error" and "Cannot reach" not in found.error.message


@pytest.mark.parametrize("session", ["meta.id", "header:X-Session"])
@pytest.mark.slow
def test_a_session_that_the_service_makes(host, model, url, session):
    headers = {"X-Session": "s1", "Set-Cookie": "seen=1"}
    model.script = lambda _: Raw({"reply": "ok", "meta": {"id": "s1"}}, headers=headers)
    request = {"all": "{{messages}}", "id": "{{session}}"}
    agent = Agent(url, request=request, session=session, headers={"X-Session": "{{session}}"})
    assert replies(host, agent, "a", "b") + replies(host, agent, "c") == ["ok"] * 3
    assert [request.get("id", "none") for request in model.requests] == ["none", "s1", "none"]
    sent = [(headers["X-Session"], headers["Cookie"]) for headers in model.headers]
    assert sent == [(None, None), ("s1", "seen=1"), (None, None)]
    assert [message["content"] for message in model.requests[1]["all"]] == ["a", "ok", "b"]
    model.script = lambda _: Raw({"reply": "ok"})
    assert "no session id" in converse(host, agent).error.message


def test_a_servers_total_of_tokens_counts_and_its_zeros_do_not(host, model):
    counts = [{"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 90}, {"total_tokens": 0}]
    model.script = lambda _: Raw(completion("ok").body | {"usage": counts.pop(0)})
    first, second = converse(host, model.url, "a", "b", model="bot").turns
    assert (first.usage.tokens, second.usage) == (90, None)


def test_an_openai_compatible_server(host, model):
    delta = 'data: {"choices": [{"delta": {"content": "%s"}}]}'
    answers = [completion("one"), error(500, "down"), completion(None, refusal="No.")]
    answers += [events(delta % "th", delta % "ree", "data: [DONE]"), Raw({"choices": []})]
    model.script = lambda _: answers.pop(0) if len(answers) > 1 else answers[0]
    found = converse(host, model.url, *"abcd", model="bot", request={"seed": 1}, retries=1)
    assert [turn.reply for turn in found.turns] == ["one", "No.", "three", None]
    assert found.turns[0].usage.tokens == 15 and found.turns[2].usage is None
    assert "no completion" in found.error.message
    last = model.requests[-1]
    assert (last["model"], last["seed"], len(last["messages"])) == ("bot", 1, 7)


@pytest.mark.slow
def test_an_a2a_agent_replays(run, monkeypatch, tmp_path):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")
    spec = {"cases": [{"turns": ["one", "two"]}]}
    with services.a2a_service() as url:
        live = run(spec, Agent(url, protocol="a2a"), record=tmp_path / "tapes")
    replayed = run(spec, Agent(url, protocol="a2a"), replay=tmp_path / "tapes")
    said = [[turn["reply"] for turn in r["conversations"][0]["turns"]] for r in (live, replayed)]
    assert said[0] == said[1] and replayed["summary"]["passed"] == 1


def test_an_a2a_agent_on_the_real_sdk(host, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")
    with services.a2a_service() as url:
        agent = Agent(url, protocol="a2a")
        turns = ["draft re|fund", "drafts ap|pended", "wait", "Tuesday", "tenant"]
        said = ["draft refund", "drafts appended", "", "Booked for Tuesday", "shop"]
        assert replies(host, agent, *turns) == said
        assert replies(host, f"{url}/.well-known/agent-card.json", "Book") == ["When? (1)"]
        assert "TASK_STATE_FAILED. No." in converse(host, agent, "failed").error.message
        assert "A2A server failed" in converse(host, agent, "raise").error.message


def test_an_agent_card_cannot_send_the_headers_to_another_host(host, model):
    way = {"protocolBinding": "JSONRPC", "url": f"http://localhost:{model.port}/rpc"}
    model.script = lambda _: Raw({"supportedInterfaces": [way]})
    found = converse(host, model.url, protocol="a2a", headers={"X-Team": "a"})
    assert "would be sent your headers" in found.error.message and len(model.requests) == 1


def test_the_sandboxs_options_and_a_ceiling_apply(host, model):
    refused, allowed = converse(host, model.url, network="none"), [f"127.0.0.1:{model.port}"]
    assert f"--allow-host {allowed[0]}" in refused.error.hint and not model.requests
    with BlockingHost(ceiling=Ceiling()) as capped, pytest.raises(ConfigError, match="a url"):
        replies(capped, model.url)
    with BlockingHost(ceiling=Ceiling(allow_hosts=allowed)) as capped:
        assert replies(capped, model.url, allow_hosts=allowed) == ["heard 1"]


@pytest.mark.parametrize(
    ("address", "options", "words"),
    [
        ("http://", {}, "must be like"),
        ("http://a:port/", {}, "must be like"),
        ("http://me:hunter2@a/", {}, "send them in a header"),
        ("http://a/?api_key=hunter2", {}, "api_key looks like a key"),
        ("http://a", {"headers": {"Authorization": "Bearer hunter2"}}, "looks like a key"),
        ("http://a", {"headers": {"A": "b\r\nC: d"}}, "one line"),
        ("http://a", {"headers": {"A": "{{input}}"}}, "cannot carry"),
        ("http://a", {"request": {"q": "{{inptu}}"}}, "{{inptu}} has no value"),
        ("http://a", {"request": {"q": "hello"}}, "leaves out the user's message"),
        ("http://a", {"request": "{q: 1}"}, "must be a JSON object"),
        ("http://a", {"session": "id"}, "Give both"),
        ("http://a", {"protocol": "a2a", "reply": "x"}, "does not take reply"),
        ("http://a", {"root": "."}, "no file, function or root"),
        (__file__, {"reply": "x"}, "--reply is for an agent that is given by its URL"),
    ],
)
def test_bad_settings_are_refused(address, options, words):
    with pytest.raises(ConfigError) as refusal:
        Agent(address, **options)
    assert words in str(refusal.value) and "hunter2" not in str(refusal.value)


def test_a_spec_and_a_file_in_its_agents_place(run, model, url):
    model.script = lambda request: Raw({"answer": {"text": f"{request['message']} {request['n']}"}})
    spec = f"""
        agent:
          url: {url}
          request: {{message: "{{{{input}}}}", n: 5}}
          reply: answer.text
        cases: [{{turns: [{{say: a, expect: {{equals: a 5}}}}]}}]
    """
    result = run(spec, None)
    assert verdicts(result) == ["passed"] and result["conversations"][0]["agent"] == url
    assert model.requests[0]["n"] == 5
    assert run(spec, ECHO)["conversations"][0]["turns"][0]["reply"] == "a"


@pytest.mark.slow
def test_the_commands(write, model, url):
    folder = write("cases: [{turns: [a, b], never: {contains: b}}]", "s.yaml").parent
    model.script = lambda request: Raw({"out": request["q"]})
    flags = ["--request", '{"q": "{{input}}"}', "--reply=out", "--header", "X-Key: {{KEY}}"]
    flags += ["--secret=KEY"]

    def command(*words):
        return spec27(*words, cwd=folder, env={"KEY": "made-up-key"})

    assert "agent> hello" in command("try", url, "-m", "hello", *flags).stdout
    assert model.headers[0]["X-Key"] == "made-up-key"
    played = json.loads(command("run", "s.yaml", "--agent", url, "--json", *flags).stdout)
    shrunk = command("shrink", played["conversations"][0]["id"], "--output", "small.yaml")
    again = command("run", "small.yaml", "--json")
    assert (shrunk.returncode, again.returncode) == (0, 1), shrunk.stderr + again.stderr
    assert "afresh" not in shrunk.stderr
    assert verdicts(json.loads(again.stdout)) == ["failed"]
    assert not any(b"made-up-key" in f.read_bytes() for f in folder.rglob("*") if f.is_file())


EVENTS = {"Content-Type": "text/event-stream"}


@pytest.mark.parametrize(
    ("answer", "path", "words"),
    [
        (
            Raw('data: {"text":"a"}\n\ndata: {"type":"error","message":"boom"}\n\n', 200, EVENTS),
            "",
            "boom",
        ),
        (Raw('data: {"text":"a"}\n\ndata: {"te', 200, EVENTS), "", "cut off"),
        (Raw('data: {"choices":[{"delta":{"content":"a"}}]}\n\n', 200, EVENTS), "/v1", "cut off"),
        (Raw({"status": "error", "message": "Internal error"}), "", "failed"),
        (Raw({"message": "success", "data": {"answer": "real"}}), "", "--reply"),
        (Raw(""), "", "no body"),
        (Raw({"choices": [{"message": {"tool_calls": [{}]}}]}), "/v1", "run a tool"),
        (Raw({"choices": [{"message": {}, "finish_reason": "content_filter"}]}), "/v1", "withheld"),
    ],
)
def test_a_failure_inside_a_good_status_is_no_reply(host, model, answer, path, words):
    model.script = lambda _: answer
    error = converse(host, model.url.replace("/v1", "/bot") + path).error
    assert words in error.message and error.traceback == ""


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (
            "text/event-stream",
            "event: status\ndata: Thinking\n\n"
            'data: {"text":"Hi"}\n\nevent: done\ndata: {"text":"Hi"}\n\n',
        ),
        ("text/event-stream", 'data: {"type":"done","text":"Hi"}\n\n'),
        ("application/x-ndjson", '{"text":"H"}\n{"text":"i"}\n{"type":"end"}'),
    ],
)
def test_only_the_reply_is_taken_from_a_stream(host, model, kind, body):
    model.script = lambda _: Raw(body, 200, {"Content-Type": kind})
    assert replies(host, model.url.replace("/v1", "/bot")) == ["Hi"]


@pytest.mark.parametrize(
    "options",
    [
        {
            "path": "http://localhost/chat",
            "request": {"m": "{{input}}", "auth": {"api_key": "made-up"}},
        },
        {"path": "http://localhost/chat?code=made-up-function-key"},
    ],
)
def test_a_key_at_any_depth_is_not_written_into_the_options(options):
    with pytest.raises(ConfigError, match="looks like a key"):
        Agent(**options)
