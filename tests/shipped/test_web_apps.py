"""An ASGI or WSGI app is an agent, and is called inside its sandbox."""

import pytest

from spec27._endpoint.client import ServiceError
from spec27._endpoint.replies import ReplyFinder
from spec27_host import Agent, ConfigError
from support import converse, replies, spec27, verdicts

ASGI = """
import json
from urllib.parse import parse_qs

async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        scope["state"]["heard"] = []
        await send({"type": "lifespan.startup.complete"})
        await receive()
        print("shut down")
        return await send({"type": "lifespan.shutdown.complete"})
    said, heard = parse_qs((await receive())["body"].decode())["prompt"][0], scope["state"]["heard"]
    await send({"type": "http.response.start", "status": 200, "headers": []})
    reply = f"After {len(heard)}: {said}"
    for role, text in [("user", said), ("model", reply[:5]), ("model", reply)]:
        line = json.dumps({"role": role, "content": text}) + "\\n"
        await send({"type": "http.response.body", "body": line.encode(), "more_body": True})
        assert said != "break", "it broke"
    await send({"type": "http.response.body"})
    await __import__("asyncio").sleep(0.01)
    assert said != "break later", "it broke"
    heard.append(said)
"""
FORM = {
    "url": "/chat",
    "request": {"prompt": "{{input}}"},
    "headers": {"Content-Type": "application/x-www-form-urlencoded"},
}
WSGI = """
import json, sqlite3
database = sqlite3.connect(":memory:")  # Only its own thread may use it.

def create_app():
    def app(environ, start_response):
        said = json.load(environ["wsgi.input"])["message"]
        start_response("200 OK", [("Set-Cookie", "seen=yes")])
        (text,) = database.execute("select upper(?)", [said]).fetchone()
        return [json.dumps({"reply": f"{text} {environ.get('HTTP_COOKIE')}"}).encode()]
    return app
"""


@pytest.mark.parametrize("reply", [None, "[role=model].content", "$[role=model][-1].content"])
def test_an_asgi_app_has_its_lifespan_a_form_and_a_stream_that_echoes(host, write, reply):
    found = converse(host, write(ASGI), "a&b=é", "two", reply=reply, network="none", **FORM)
    assert [turn.reply for turn in found.turns] == ["After 0: a&b=é", "After 1: two"]
    assert "shut down" in found.logs


@pytest.mark.parametrize("message", ["break", "break later"])
def test_what_an_app_raises_is_the_turns_error(host, write, message):
    error = converse(host, write(ASGI), message, **FORM).error
    assert (error.type, error.message) == ("AssertionError", "it broke")
    assert "agent.py" in error.traceback


def test_a_wsgi_app_from_a_factory_keeps_cookies_and_can_branch(host, write):
    agent = Agent(f"{write(WSGI)}:create_app", url="/chat", network="none")
    assert replies(host, agent, "a", "b") == ["A None", "B seen=yes"]
    with host.conversation(agent) as chat:
        chat.send("a")
        with chat.branch(1) as other:
            assert other.send("c").reply == "C seen=yes"


def test_a_spec_and_the_command_line_name_an_app(write):
    folder = write(WSGI, "main.py").parent
    spec = (
        'agent: {path: "main:create_app", url: /chat}\ncases: [{turns: [a], expect: {contains: A}}]'
    )
    write(spec, "a.spec27.yaml")
    assert spec27("run", "a.spec27.yaml", "--record", "tapes", cwd=folder).returncode == 0
    assert "B None" in spec27("try", "main:create_app", "--url", "/", "-m", "b", cwd=folder).stdout


def test_an_apps_requests_are_all_seen(run, write):
    spec = {"cases": [{"turns": ["a"], "never": {"http_request": {"method": "POST"}}}]}
    assert verdicts(run(spec, Agent(f"{write(WSGI)}:create_app", url="/chat"))) == ["passed"]


def test_options_that_fit_no_kind_of_agent_are_refused(write):
    for path, options, words in [
        (write(WSGI), {"url": "http://localhost/chat"}, "give only its route"),
        ("", {"url": "/chat"}, "name that too"),
        (write(WSGI), {"command": "true"}, "not both"),
        ("", {"command": "true", "url": "https://example.test/"}, "like http://localhost"),
        ("", {"command": "true", "url": "http://localhost:1/", "prompt": ">"}, "has no url"),
        ("", {"command": "API_KEY=made-up-123 node a.js"}, "looks like a key"),
        ("", {"command": "echo 'a"}, "cannot be read"),
        ("", {}, "needs a file"),
    ]:
        with pytest.raises(ConfigError, match=words):
            Agent(path, **options)


def found_by(path, *events):
    finder = ReplyFinder(path)
    return "".join(piece for event in events for piece in finder.pieces_in(*event)) + finder.rest()


def test_a_reply_selects_events_and_items():
    events = [("echo", {"text": "Hi"}), ("token", {"text": "a"}), ("token", {"text": "a"})]
    assert found_by("[event=token].text", *events) == "aa"
    messages = [
        {"by": "bot", "final": is_final, "text": str(is_final)} for is_final in (False, True)
    ]
    assert found_by("all[by=bot].text", (None, {"all": messages})) == "False\nTrue"
    assert found_by("all[by=bot][final=true].text", (None, {"all": messages})) == "True"
    digits = [("", {"role": "assistant", "content": text}) for text in ("1", "10")]
    assert found_by("[role=assistant][*].content", *digits) == "110"
    assert found_by("[role=assistant][-1].content", *digits) == "10"
    with pytest.raises(ServiceError, match="may be pieces"):
        found_by(None, *digits)
