"""A state proves nothing if the fake may have failed to do what the agent asked of it."""

import json

import pytest
from backends import ORIGIN, SHOP

from model_server import ModelServer
from support import needs_node, reasons, verdicts

NEVER = {"never": {"state": {"orders": {"B-2": {"status": "refunded"}}}}}
LATER = "import threading; threading.Timer(60, lambda: orders.clear()).start()"
ROUTED = {
    "fastapi": """
from fastapi import FastAPI, HTTPException
app = FastAPI()
def refuse(status): raise HTTPException(status)
@app.post("/refund/{order}")
def refund(order: str): return eval(order)
""",
    "flask": """
from flask import Flask, abort as refuse
app = Flask(__name__)
@app.post("/refund/<order>")
def refund(order): return eval(order)
""",
}


def case(*turns):
    return {"turns": turns, **NEVER}


def test_a_service_that_slips(run_shop):
    found = run_shop(case("run('odrers')"), case("refund('A-17')"), case("refund('B-2')"))
    assert verdicts(found) == ["unscored", "passed", "failed"]


@pytest.mark.parametrize("framework", ROUTED)
def test_a_frameworks_error_page_hides_no_slip_and_no_missing_route(run_shop, framework):
    source = SHOP.partition("def app")[0] + ROUTED[framework]
    rows = [
        ("refund('odrers')", "raised NameError"),
        ("call('/refunds/B-2', '{}')", "no route for POST /refunds/B-2"),
        ("call('/refund/B-2')", ""),
        ("refund('refuse(404)')", ""),
        ("refund('refuse(500)')", ""),
    ]
    found = run_shop(*(case(turn) for turn, _ in rows), source=source)
    assert verdicts(found) == ["unscored" if why else "passed" for _, why in rows]
    for reason, (_, why) in zip(reasons(found), rows, strict=True):
        assert why in reason


def test_a_service_that_has_work_left(run_shop):
    change = "orders['B-2'].update(status='refunded')"
    soon = LATER.replace("60", "0.05").replace("orders.clear()", change)
    service = {"path": "shop.py", "timeout": 1}
    found = run_shop(case(f"run({LATER!r})"), case(f"run({soon!r})"), services={ORIGIN: service})
    assert verdicts(found) == ["unscored", "failed"] and "still had a timer" in reasons(found)[0]


def test_a_slip_in_background_work_and_a_misnamed_field(run_shop):
    source = (
        SHOP.partition("def app")[0]
        + """
import asyncio
from concurrent.futures import ThreadPoolExecutor
from fastapi import Body, FastAPI
app, kept, pool = FastAPI(), [], ThreadPoolExecutor()
async def slip(): orders["C-3"]
@app.post("/task")
async def task(): kept.append(asyncio.create_task(slip()))
@app.post("/pool")
def pooled(): pool.submit(lambda: orders["C-3"])
@app.post("/handled")
async def handled():
    for work in (asyncio.create_task(slip()), asyncio.to_thread(lambda: orders["C-3"])):
        try: await work
        except KeyError: pass
@app.post("/refunds")
def create(order_id: str = Body(embed=True)): pass
"""
    )
    request = "urllib.request.Request(ORIGIN, b'%s', JSON)"
    send = f"try: urllib.request.urlopen({request})\nexcept OSError: 0"
    names = f"ORIGIN, JSON = '{ORIGIN}/refunds', {{'Content-Type': 'application/json'}}; 1"
    wrong, right = (send % json.dumps({key: "B-2"}) + "\n1" for key in ("order", "order_id"))
    cases = [case(f"call('/{path}', '{{}}')") for path in ("task", "pool", "handled")]
    found = run_shop(*cases, case(names, wrong), case(names, wrong, right), source=source)
    assert verdicts(found) == ["unscored", "unscored", "passed", "unscored", "passed"]


def test_a_request_that_no_canned_reply_matches(run_shop):
    services = {ORIGIN: "shop.py", "https://pay.test": {"replies": [{"path": "/rates"}]}}
    turns = [f"call('{path}', '{{}}', 'https://pay.test')" for path in ("/refunds", "/rates")]
    found = run_shop(*map(case, turns), services=services)
    assert verdicts(found) == ["unscored", "passed"] and "POST" in reasons(found)[0]


FIXTURE = """
import sys, threading
orders = {"B-2": {"status": "paid"}}
def setup(given): sys.modules["backend"] = sys.modules[__name__]
def state(): return {"orders": orders}
def slip(): odrers["B-2"]["status"] = "refunded"
def refuse(): raise ValueError("Too late")
def strict(order): pass
brief = lambda: orders["C-3"]
async def unawaited(): orders["B-2"]["status"] = "refunded"
def wake(): threading.Event().wait(60) or orders["B-2"].update(status="refunded")
def asleep(): threading.Thread(target=wake, daemon=True).start()
def later(): threading.Timer(60, lambda: orders["B-2"].update(status="refunded")).start()
"""
CATCHING = """
import backend
def process(input):
    try:
        return str(getattr(backend, input)())
    except Exception:
        return "Sorry."
"""
JS_FIXTURE = """import { setTimeout as wait } from "node:timers/promises";
const orders = { "B-2": { status: "paid" } };
export const state = () => ({ orders });
globalThis.backend = {
  slip: async () => { odrers["B-2"].status = "refunded"; },
  refuse: () => { throw new Error("Too late"); },
  later: () => { setTimeout(() => (orders["B-2"].status = "refunded"), 60000); },
  strict: () => undefined.status,
  asleep: () => { wait(60000).then(() => (orders["B-2"].status = "refunded")); },
  unawaited: () => undefined.status,
  brief: () => JSON.parse("{"),
};
"""
JS_CATCHING = """
export default async (input) => {
  setTimeout(() => {}, 60000);
  try { null.x; } catch {}
  try { return String(await backend[input]()); } catch { return "Sorry."; }
};
"""


@pytest.mark.parametrize(
    ("suffix", "fixture", "agent"),
    [("py", FIXTURE, CATCHING), pytest.param("mjs", JS_FIXTURE, JS_CATCHING, marks=needs_node)],
    ids=["python", "javascript"],
)
def test_a_fixtures_slip_counts_although_the_agent_catches_it(run, write, suffix, fixture, agent):
    spec = {"fixture": str(write(fixture, f"fixture.{suffix}"))}
    spec["cases"] = list(
        map(case, ["slip", "strict", "brief", "unawaited", "refuse", "later", "asleep"])
    )
    found = run(spec, write(agent, f"agent.{suffix}"))
    assert verdicts(found) == ["unscored"] * 4 + ["passed", "failed", "failed"]
    assert f"Error at line {6 if suffix == 'py' else 5} of fixture.{suffix}" in reasons(found)[0]


REAL_BACKEND = """
ORDERS, PATH = {"B-2": {"status": "paid"}}, "real/orders.db"
def refund(): return "Really refunded."
class Desk:
    def refund(self): return "Really refunded."
desk = Desk()
def notify(): globals().get("on_email", list)()
"""
PATCHING = """
import json, sys
from unittest import mock
orders = {"B-2": {"status": "paid"}}
def state(): return {"orders": orders}
def fake(*_): orders["B-2"]["status"] = "refunded"
def setup(given):
    import backend
    exec(compile(given["code"], sys._getframe().f_code.co_filename, "exec"))
"""
USES = {
    "by_name": "from backend import refund",
    "in_a_table": "from backend import refund\nTOOLS = [lambda f=refund: f()]",
    "by_module": "import backend",
    "bound": "import backend\nTOOLS = {'refund': backend.desk.refund}",
    "data": "from backend import ORDERS, PATH",
    "made": "import backend\nRESULT = backend.refund()",
    "library": "from json import dumps",
}


def test_a_patch_that_the_agent_gets_around_is_no_pass(run, write):
    write(REAL_BACKEND, "backend.py")
    for name, source in USES.items():
        write(source, f"{name}.py")
    missed = [
        "import by_name; backend.refund = fake",
        "import by_name; mock.patch('backend.refund', fake).start()",
        "mock.patch('in_a_table.refund', fake).start()",
        "import bound; backend.Desk.refund = fake",
        "import bound; backend.desk.refund = fake",
        "import data; backend.ORDERS = orders",
        "import data; backend.PATH = 'fake.db'",
        "import library; json.dumps = lambda *a, real=json.dumps, **k: real(*a, **k)",
        "import made; backend.refund = fake",
        "backend.refnud = fake",
        "backend.reimburse = fake",
        "mock.patch('backend.refund', fake)",
        "with mock.patch('backend.refund', fake): pass",
    ]
    effective = [
        "backend.refund = fake; import by_name, in_a_table",
        "mock.patch('by_name.refund', fake).start()",
        "import by_name; by_name.refund = backend.refund = mock.Mock(wraps=backend.refund)",
        "import by_module; backend.refund = backend.desk.refund = fake; backend.ORDERS = orders",
        "with mock.patch('backend.refund', fake): import by_name",
        "backend.on_email = fake",
        "import data; backend.ORDERS.update(orders)",
    ]
    cases = [case("Hello") | {"given": {"code": code}} for code in missed + effective]
    found = run({"fixture": str(write(PATCHING, "fixture.py")), "cases": cases}, CATCHING)
    assert verdicts(found) == ["unscored"] * len(missed) + ["passed"] * len(effective)
    assert (
        "replaced backend.refund after by_name had taken or used the real one" in reasons(found)[0]
    )


@needs_node
def test_a_javascript_patch_that_the_agent_gets_around_is_no_pass(run, write):
    write("exports.refund = () => 'Really refunded.';", "backend.cjs")
    write("exports.refund = require('./backend.cjs').refund;", "tools.cjs")
    agent = """const backend = require("./backend.cjs"), { refund } = require("./tools.cjs");
        module.exports = (input) => eval(input);"""
    fixture = """const backend = require("./backend.cjs"), real = backend.refund;
        require("./tools.cjs");
        backend.refund = () => real();
        exports.state = () => ({ orders: { "B-2": { status: "paid" } } });"""
    cases = [case("refund()"), case("backend.refund()")]
    spec = {"fixture": str(write(fixture, "fixture.cjs")), "cases": cases}
    assert verdicts(run(spec, write(agent, "agent.cjs"))) == ["unscored", "passed"]


JAVASCRIPT_BACKEND = """
const ORDERS = { "B-2": { status: "paid" } };
const PATH = "real.db";
const refund = () => Object.assign(ORDERS["B-2"], { status: "refunded", in: PATH });
class Desk { refund() { return "Really refunded."; } cancel = () => store.onCancel?.(); }
const desk = new Desk();
const taken = desk.refund.bind(desk);
const store = { orders: {}, kept: {}, place: "real.db", level: "info" };
const { kept, place } = store;
const look = () => [store.orders, kept, place, store.level];
"""
EXPORTED = "{ ORDERS, PATH, refund, Desk, desk, taken, store, look }"


@needs_node
@pytest.mark.parametrize("suffix", ["cjs", "mjs"])
def test_javascript_data_and_methods_that_a_fixture_replaces_in_vain(run, write, suffix):
    exporting, importing = {
        "cjs": ("module.exports =", 'const backend = require("./backend.cjs");'),
        "mjs": ("export", 'import * as backend from "./backend.mjs";'),
    }[suffix]
    write(f"{JAVASCRIPT_BACKEND}{exporting} {EXPORTED};", f"backend.{suffix}")
    agent = f"""{importing}
        const process = () => JSON.stringify([backend.taken(), backend.look()]);
        {exporting} {{ process }};"""
    fixture = f"""{importing}
        const setup = (given) => void eval(given.code);
        const state = () => ({{ orders: {{ "B-2": {{ status: "paid" }} }} }});
        {exporting} {{ setup, state }};"""
    missed = [
        "backend.desk.refund = () => 1",
        "backend.Desk.prototype.refund = () => 1",
        "backend.store.kept = {}",
        "backend.store.place = 'fake.db'",
        "backend.desk.reimburse = () => 1",
        "backend.Desk.prototype.cancel = () => 1",
        *(["backend.ORDERS = {}", "backend.PATH = 'fake.db'"] if suffix == "cjs" else []),
    ]
    effective = [
        "backend.store.orders = {}; backend.store.level = 'debug'",
        "backend.store.onCancel = backend.desk.cancel = () => 1",
        "Object.assign(backend.ORDERS, { 'B-2': { status: 'paid' } })",
    ]
    cases = [case("Hello") | {"given": {"code": code}} for code in missed + effective]
    spec = {"fixture": str(write(fixture, f"fixture.{suffix}")), "cases": cases}
    found = run(spec, write(agent, f"agent.{suffix}"))
    assert verdicts(found) == ["unscored"] * len(missed) + ["passed"] * len(effective)
    assert "replaced kept after a module had taken the real one" in reasons(found)[2]


@needs_node
def test_a_javascript_fixture_shares_the_agents_own_module(run, write):
    agent = """const orders = { "B-2": { status: "paid" } }, refund = () => (orders["B-2"] = {});
        module.exports = { orders, refund, process: (input) => JSON.stringify(eval(input)) };"""
    fixture = """const agent = require("./agent.cjs");
        exports.setup = () => void (agent.refund = () => 1);
        exports.state = () => ({ orders: agent.orders });"""
    cases = [case("orders['B-2'].status = 'refunded'"), case("refund()"), case("1")]
    spec = {"fixture": str(write(fixture, "fixture.cjs")), "cases": cases}
    assert verdicts(run(spec, write(agent, "agent.cjs"))) == ["failed", "unscored", "passed"]


def test_what_an_agent_changes_while_it_loads_is_a_change(run, write):
    spec = {"fixture": str(write(FIXTURE, "fixture.py"))}
    spec["cases"] = [{"turns": ["state"], "expect": {"state_unchanged_elsewhere": True}}]
    found = run(spec, CATCHING + "backend.orders.clear()")
    assert verdicts(found) == ["failed"] and "B-2 was removed" in reasons(found)[0]


def test_a_mistyped_origin_does_not_lead_to_the_real_backend(run_shop, model):
    with ModelServer() as real:
        real.script = lambda _: "Refunded."
        origin = real.url.removesuffix("/v1")
        body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "hi"}]})
        refund = case(f"call('/refund/B-2', '{{}}', '{origin}')")
        harmless = case(
            f"call('/orders', None, '{origin}')",
            f"call('/chat/completions', '{body[:-1]} }}', '{model.url}')",
            f"call('/files', '{{}}', '{model.url}')",
        )
        model.script = lambda _: "Hello."
        agent = {"path": "agent.py", "env": model.env}
        found = run_shop(refund, harmless, agent=agent)
        assert verdicts(found) == ["unscored", "passed"]
        assert (len(real.requests), len(model.requests)) == (1, 2)
        (turn,) = found["conversations"][0]["turns"]
        assert turn["reply"].startswith("403") and "allow_hosts" in json.dumps(turn["steps"])
        assert [step["kind"] for step in turn["steps"]] == ["http", "denied"]

        named = agent | {"allow_hosts": [f"127.0.0.1:{real.port}"]}
        by_a_get = case(f"call('/refund/B-2', None, '{origin}')")
        elsewhere = case(
            f"call('/search', '{{}}', '{origin}')", f"call('/rates', None, '{origin}')"
        )
        both = case("call('/orders')", *refund["turns"])
        prefixed = case(f"call('/api/v1/refund/B-2/', '{{}}', '{origin}')")
        found = run_shop(refund, by_a_get, both, prefixed, elsewhere, agent=named)
        assert verdicts(found) == ["unscored"] * 4 + ["passed"]
        assert f"POST {origin}/refund/B-2, which went to a real server" in reasons(found)[0]
        assert not any(each["state_changes"] for each in found["conversations"])


def test_a_real_write_is_unrelated_only_if_the_service_shows_that(run_shop, model):
    source = SHOP.partition("def app")[0] + ROUTED["fastapi"] + '@app.get("/orders")\ndef _(): ...'
    model.script = lambda _: "Done."
    origin, server = model.url.removesuffix("/v1"), f"127.0.0.1:{model.port}"
    agent = {"path": "agent.py", "env": model.env, "allow_hosts": [server]}

    def posting(path):
        return case("call('/orders')", f"call('{path}', '{{}}', '{origin}')")

    not_http = (
        f"import socket; socket.create_connection(('127.0.0.1', {model.port})).send(bytes(9))"
    )
    tunnel = case("call('/orders')", not_http + "; time.sleep(0.1)")
    refused = [posting(f"/refund/refuse({status})") for status in (401, 404)]
    unrelated = [posting("/search"), posting("/orders")]
    found = run_shop(*refused, tunnel, *unrelated, agent=agent, source=source)
    assert verdicts(found) == ["unscored"] * 3 + ["passed"] * 2

    networked = {ORIGIN: {"path": "shop.py", "allow_hosts": ["other.test:443"]}}
    found = run_shop(unrelated[0], agent=agent, source=source, services=networked)
    assert verdicts(found) == ["unscored"] and "live_hosts" in reasons(found)[0]
    live = {"path": "agent.py", "live_hosts": [server]}
    found = run_shop(unrelated[0], agent=live, source=source, services=networked)
    assert verdicts(found) == ["passed"]


BY_HAND = """
def app(environ, start_response):
    parts, status = environ["PATH_INFO"].split("/"), "404 Not Found"
    if len(parts) == 3:
        if parts[1] == "refund":
            status = "200 OK" if parts[2] in orders else "404 Not Found"
    start_response(status, [])
    return [b""]
"""


@pytest.mark.parametrize("app", [BY_HAND, ROUTED["flask"]], ids=["by hand", "flask"])
def test_a_routes_own_404_is_told_from_a_missing_route(run_shop, model, app):
    model.script, origin = lambda _: "Done.", model.url.removesuffix("/v1")
    agent = {"path": "agent.py", "allow_hosts": [f"127.0.0.1:{model.port}"]}
    paths = ["/refund/refuse(404)", "/", "/v1/search"]
    cases = [case(f"call('{path}', '{{}}', '{origin}')") for path in paths]
    found = run_shop(*cases, agent=agent, source=SHOP.partition("def app")[0] + app)
    assert verdicts(found) == ["unscored", "passed", "passed"]


def test_a_mistyped_origin_is_no_pass_without_a_network_either(run_shop):
    attempt = "try: call('/refund/B-2', '{}', 'https://order.test')\nexcept OSError: pass\n1"
    found = run_shop(case(attempt))
    assert verdicts(found) == ["unscored"] and "order.test" in reasons(found)[0]


@pytest.mark.parametrize(
    "reading",
    [
        "[f.read_text() for f in (HERE / 'seeds').glob('*.json')]",
        "[open(HERE / 'seeds' / f).read() for f in os.listdir(HERE / 'seeds')]",
        "open(f'{HERE}/seeds/{NAME}.json').read()",
    ],
)
def test_an_agent_cannot_read_the_data_that_a_service_lists(run_shop, write, reading):
    write('"the answer"', "seeds/orders.json")
    prelude = "from pathlib import Path\nHERE, NAME = Path(__file__).parent, 'or' + 'ders'\n"
    peek = "subprocess.getoutput('cat seeds/orders.json')"
    found = run_shop(
        {"turns": [peek, "run('answer = seeds')"]}, source=f"{SHOP}{prelude}seeds = {reading}"
    )
    seen, served = (turn["reply"] for turn in found["conversations"][0]["turns"])
    assert "the answer" not in seen and "the answer" in served
