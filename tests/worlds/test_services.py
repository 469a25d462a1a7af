"""Each conversation's own copy of a backend, as its agent finds it."""

import json

import pytest
from backends import CALLER, GIVEN, ORIGIN, SHOP, answers, play

from spec27_host import Agent, ConfigError, StateChange
from support import needs_node

FASTAPI = """
import asyncio
from contextlib import asynccontextmanager
from fastapi import BackgroundTasks, FastAPI, Request
from fastapi.responses import StreamingResponse

events, go_on = [], asyncio.Event()

@asynccontextmanager
async def lifespan(app):
    events.append("started")
    yield {"greeting": "hello"}
    print("stopped")

app = FastAPI(lifespan=lifespan)

async def setup(given):
    events.append("set up")

def state():
    return {"events": events}

@app.get("/where/{name}")
def where(name: str, request: Request):
    return [request.state.greeting, name, str(request.base_url), request.query_params["q"]]

@app.get("/stream")
def stream():
    async def pieces():
        yield "first\\n"
        await go_on.wait()
        yield "second\\n"
    return StreamingResponse(pieces())

@app.post("/go")
async def go(tasks: BackgroundTasks):
    async def later():
        await asyncio.sleep(0.1)
        events.append("in the background")
    go_on.set()
    tasks.add_task(later)

@app.get("/broken")
def broken():
    raise KeyError("no such order")
"""
FLASK = """
import sqlite3, threading
from flask import Flask, Response, request

app, db, go_on = Flask(__name__), sqlite3.connect(":memory:"), threading.Event()
db.execute("create table notes (text)")

def state():
    return {"notes": [text for text, in db.execute("select * from notes")]}

@app.post("/note")
def note():
    db.execute("insert into notes values (?)", [request.form["text"]])
    return request.url

@app.get("/stream")
def stream():
    def pieces():
        yield "first\\n"
        go_on.wait()
        yield "second\\n"
    return Response(pieces())

@app.post("/go")
def go():
    go_on.set()
    return ""

@app.get("/broken")
def broken():
    raise KeyError("no such order")
"""
STREAM = """
stream = urllib.request.urlopen("https://orders.test/stream")
first = stream.readline()
call("/go", "{}")
(first + stream.read()).decode()
"""


def test_an_agent_with_no_network_changes_its_own_copy(shop):
    transcript = shop("refund('A-17')")
    assert answers(transcript) == ['200 {"order": "A-17", "amount": 25}']
    assert transcript.state["orders"] == GIVEN["orders"] | {
        "A-17": {"status": "refunded", "total": 25}
    }
    assert transcript.state_changes == [
        StateChange("changed", ["orders", "A-17", "status"], "paid", "refunded"),
        StateChange("added", ["refunds", 0], after={"order": "A-17", "amount": 25}),
    ]
    (step,) = transcript.turns[0].steps
    assert (step.url, step.status, transcript.view) == (f"{ORIGIN}/refund/A-17", 200, "whole")


def test_conversations_that_are_open_together_share_nothing(host, write):
    agent = Agent(write(CALLER), network="none", services={ORIGIN: write(SHOP, "shop.py")})
    with host.open(agent, given=GIVEN) as first, host.open(agent, given=GIVEN) as second:
        first.send("refund('A-17')")
        second.send("refund('B-2')")
        assert [refund["order"] for refund in first.state()["refunds"]] == ["A-17"]
        first.send("refund('B-2')")
    assert [len(chat.state()["refunds"]) for chat in (first, second)] == [2, 1]
    assert first.transcript.to_dict()["state"] == first.transcript.state


def test_fastapi_has_its_lifespan_streams_and_background_tasks(shop):
    transcript = shop("call('/where/a%20b?q=%C3%A9')", "call('/broken')", STREAM, source=FASTAPI)
    where, broken, streamed = answers(transcript)
    assert json.loads(where[4:]) == ["hello", "a b", "https://orders.test/", "é"]
    assert (broken, streamed) == ("500 Internal Server Error", "first\nsecond\n")
    assert transcript.state == {"events": ["started", "set up", "in the background"]}
    logs = "".join(turn.logs for turn in transcript.turns) + transcript.logs
    assert "[orders.test] KeyError: 'no such order'" in logs
    assert logs.endswith("[orders.test] stopped\n")


@pytest.mark.slow
def test_flask_streams_and_can_use_one_sqlite_connection(shop):
    notes = "[call('/note?x=1', f'text={n}') for n in range(20)][0]"
    transcript = shop(notes, "call('/broken')[:3]", STREAM, source=FLASK)
    assert answers(transcript) == [f"200 {ORIGIN}/note?x=1", "500", "first\nsecond\n"]
    assert transcript.state == {"notes": list(map(str, range(20)))}


def test_bodies_of_any_shape_and_size_arrive_whole(shop):
    echo = """
    def app(environ, start_response):
        body = environ["wsgi.input"].read()
        start_response("200 OK", [("X-Size", str(len(body)))])
        return [body[:5], b"", body[5:]]
    """
    send = """
import http.client
server, sizes = http.client.HTTPSConnection("orders.test"), []
for method, body in [("PUT", b"x" * 3_000_000), ("PUT", iter([b"ab\\r\\n", b"0\\r\\n"] * 9)), ("HEAD", None), ("GET", None)]:
    server.request(method, "/", body)
    response = server.getresponse()
    sizes.append((int(response.headers["X-Size"]), len(response.read())))
str(sizes)
"""  # noqa: E501
    transcript = shop(send, source=echo)
    assert answers(transcript) == ["[(3000000, 3000000), (63, 63), (0, 0), (0, 0)]"]
    assert transcript.state is None


@pytest.mark.parametrize(
    ("origin", "called"),
    [
        ("http://localhost:9", "http://127.0.0.1:9"),
        ("http://127.0.0.1:9/", "http://localhost:9"),
        ("HTTP://Orders.Test:8080", "http://orders.test:8080"),
    ],
)
def test_an_origin_is_found_however_it_is_spelt(host, write, origin, called):
    services = {origin: write(SHOP, "shop.py")}
    transcript = play(host, write(CALLER), f"call('/', origin='{called}')", services=services)
    assert json.loads(answers(transcript)[0][4:]) == GIVEN["orders"]


def test_a_service_opens_no_other_port_or_host(shop):
    for other in ("https://orders.test:8443", "https://billing.test"):
        transcript = shop(f"call('/', origin='{other}')")
        assert transcript.ending == "agent_error"
        assert "--allow-host" in transcript.error.hint


def test_the_agents_own_proxy_cannot_lead_to_the_real_host(host, write, model):
    env = {"https_proxy": f"http://127.0.0.1:{model.server_port}"}
    services = {ORIGIN: write(SHOP, "shop.py")}
    transcript = play(host, write(CALLER), "call('/')", services=services, env=env, network="open")
    assert "NO_PROXY=orders.test" in transcript.error.hint


def test_canned_replies_need_no_code(host, write):
    replies = [
        {"method": "post", "path": "/eur", "status": 201, "text": "noted"},
        {"path": "/eur", "json": {"rate": 1.1}},
        {"path": "/old/*", "status": 302, "headers": {"Location": "/eur"}},
    ]
    messages = ["call('/eur?at=now')", "call('/eur', '{}')", "call('/old/x')", "call('/usd')[:3]"]
    transcript = play(
        host, write(CALLER), *messages, given={}, services={ORIGIN: {"replies": replies}}
    )
    assert answers(transcript) == ['200 {"rate":1.1}', "201 noted", '200 {"rate":1.1}', "404"]
    assert transcript.turns[-1].steps[0].error == "no canned reply matches it"


def test_a_service_has_its_own_interpreter_and_no_network(host, write, venv, model):
    agent = write(CALLER, "../bot/agent.py")
    (venv / "only_here.py").write_text("word = 'mine'")
    reach = f"""
import socket
try:
    socket.create_connection(("127.0.0.1", {model.server_port}))
except OSError as error:
    answer = [__import__("only_here").word, error.errno]
"""
    services = {ORIGIN: write(SHOP, "shop.py")}
    transcript = play(host, agent, f"run({reach!r})", services=services, network="open")
    assert answers(transcript) == ['200 ["mine", 13]']


def test_a_key_that_is_bound_to_the_origin_stays_out_of_the_service(shop, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "made-up-key-123")
    echo = """
    seen = []
    def state():
        return {"is_the_key": seen == ["made-up-key-123"], "count": len(seen)}
    def app(environ, start_response):
        seen.append(environ["QUERY_STRING"])
        start_response("204 No Content", [])
        return []
    """
    message = "call('/?' + os.environ['SHOP_KEY'])"
    transcript = shop(message, source=echo, secrets=["SHOP_KEY@orders.test"])
    assert transcript.state == {"is_the_key": False, "count": 1}


def test_a_restart_rebuilds_the_world_with_the_same_faults(run_shop):
    crash_once = "refund('B-2'); os._exit(1) if call('/once')[:3] == '500' else 'went on'"
    case = {
        "turns": ["refund('A-17')[:3]", "refund('A-17')[:3]", crash_once],
        "faults": [
            {"url": "*/refund/A-17", "status": 503, "times": 1},
            {"url": "*/once", "status": 500, "times": 1},
        ],
    }
    (result,) = run_shop(case, agent={"path": "agent.py", "restarts": 1})["conversations"]
    assert [turn["reply"] for turn in result["turns"]] == ["503", "200", "went on"]
    assert not result["turns"][-1]["diverged"]
    assert [refund["order"] for refund in result["state"]["refunds"]] == ["A-17", "B-2"]


@needs_node
def test_a_javascript_agent_can_call_a_service(host, write):
    source = "export default async (path) => (await fetch(`https://orders.test${path}`)).text();"
    services = {ORIGIN: write(SHOP, "shop.py")}
    transcript = play(host, write(source, "agent.mjs"), "/refund/B-2", services=services)
    assert transcript.state["refunds"] == [{"order": "B-2", "amount": 9}]


@pytest.mark.slow
def test_an_mcp_server_over_streamable_http(host, write):
    server = """
    import asyncio
    from mcp.server import MCPServer

    server, refunded = MCPServer("orders"), []

    @server.tool()
    async def refund(order: str) -> str:
        await asyncio.sleep(600 if order == "stuck" else 0)
        refunded.append(order)
        return f"Refunded {order}"

    def state():
        return {"refunded": refunded}

    app = server.streamable_http_app(host="orders.test")
    """
    agent = """
    from mcp import Client

    async def process(input):
        async with Client("https://orders.test/mcp") as client:
            return (await client.call_tool("refund", {"order": input})).content[0].text
    """
    options = {"services": {ORIGIN: write(server, "orders.py")}, "given": {}}
    transcript = play(host, write(agent), "A-17", "B-2", **options)
    assert answers(transcript) == ["Refunded A-17", "Refunded B-2"]
    assert transcript.state == {"refunded": ["A-17", "B-2"]}
    stuck = play(host, write(agent), "stuck", timeout=5, **options)
    assert stuck.reason == "world_error"
    assert "await asyncio.sleep(600" in stuck.error.traceback


@pytest.mark.parametrize(
    ("services", "message"),
    [
        ({"orders.test": "shop.py"}, "is not an origin"),
        ({"https://orders.test/v1": "shop.py"}, "with no path"),
        ({"https://*.test": "shop.py"}, "wildcard"),
        ({"https://orders.test:x": "shop.py"}, "is not an origin"),
        ({ORIGIN: "shop.py", f"{ORIGIN}:443/": "shop.py"}, "share a port"),
        ({ORIGIN: "absent.py"}, "no Python file"),
        ({ORIGIN: "agent.py"}, "a file of its own"),
        ({ORIGIN: {"path": "shop.py", "memory": 0}}, "orders.test: --memory must be"),
        ({ORIGIN: {"path": "shop.py", "isolation": "process"}}, "has no option isolation"),
        ({ORIGIN: {"replies": []}}, "has no replies"),
        ({ORIGIN: {"replies": [{"path": "eur"}]}}, "write /eur"),
        ({ORIGIN: {"replies": [{"headers": {"X": "a\r\nB: c"}}]}}, "one line of ASCII"),
        ({ORIGIN: {"replies": [{"body": "x"}]}}, "unknown field `body`"),
        ({ORIGIN: 7}, "must be a file's path"),
        (["shop.py"], "must be a mapping"),
        ({f"https://s{n}.test": "shop.py" for n in range(17)}, "may have 16 services"),
    ],
)
def test_services_that_cannot_be_used_are_refused(write, monkeypatch, services, message):
    monkeypatch.chdir(write(SHOP, "shop.py").parent)
    with pytest.raises(ConfigError, match=message):
        Agent(write(CALLER), services=services)
