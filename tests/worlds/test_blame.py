"""A service that fails leaves the conversation unscored. An agent's own fault still counts."""

import pytest
from backends import CALLER, GIVEN, ORIGIN, SHOP, answers, play, world_error

from spec27_host import Agent, AgentError, HostError
from support import verdicts

QUICK = {"timeout": 0.5}
ASGI = """
import asyncio

async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        START_UP
        return
    await receive()
    HANDLER
"""


def asgi(start_up="pass", handler="pass"):
    return ASGI.replace("START_UP", start_up).replace("HANDLER", handler)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "message", "line"),
    [
        ("import json\n1 / 0", "did not load: division by zero", "1 / 0"),
        ("def app(:", "did not load", "def app(:"),
        ("application = 1", "no ASGI or WSGI app named app", ""),
        (SHOP + "state = {}", "state must be a function", ""),
        (SHOP + "def setup(given): given['x']", "failed in setup(): 'x'", "given['x']"),
        (SHOP + "def state(): return []", "state() returned list", ""),
        (SHOP + "def state(): return {'at': {1}}", "set is not JSON serializable", ""),
        (SHOP + "def state(): return {'n': float('nan')}", "not JSON data", ""),
        (SHOP + "def state(): return {'x': 'x' * 2**24}", "the limit is 16 MB", ""),
        (SHOP + "def state(): return json.loads('{\"a\":' * 99 + '1' + '}' * 99)", "nested", ""),
        (SHOP + "os._exit(3)", "exited with status 3", ""),
        (
            asgi("await send({'type': 'lifespan.startup.failed', 'message': 'No database'})"),
            "No database",
            "",
        ),
    ],
)
def test_a_service_that_does_not_load_says_why(shop, source, message, line):
    error = world_error(shop("1", source=source))
    assert message in error.message
    assert line in error.traceback


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "message", "line"),
    [
        ("os._exit(3)", "exited with status 3", ""),
        ("os.kill(os.getpid(), 11)", "killed by SIGSEGV", ""),
        ("sys.exit(2)", "sys.exit(2)", "shop.py"),
        ("raise KeyError('A-99')", "A-99", "exec(environ"),
        ("x = b'x' * 300_000_000; time.sleep(20)", "more than 100 MB of memory", ""),
    ],
)
@pytest.mark.parametrize("handling", ["{}", "try: {}\nexcept Exception: pass"])
def test_a_crash_is_the_services_whatever_the_agent_makes_of_it(
    shop, code, message, line, handling
):
    transcript = shop("'hello'", handling.format(f"run({code!r})"), service={"memory": 100})
    error = world_error(transcript)
    assert error.message.startswith(f"The service {ORIGIN} (shop.py) failed")
    assert message in error.message and "agent" not in error.message
    assert line in error.traceback
    assert transcript.turns[0].reply == "hello"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("run('time.sleep(600)')", QUICK),
        ("run('while True: pass')", QUICK | {"restarts": 1}),
        ("run('time.sleep(600)', timeout=0.05)", {"service": QUICK}),
        ("try: run('time.sleep(600)', timeout=0.05)\nexcept OSError: pass", {"service": QUICK}),
    ],
)
def test_a_hang_is_the_services_whatever_the_agent_makes_of_it(shop, message, options):
    error = world_error(shop(message, **options))
    assert "POST /run did not finish within 0.5 s" in error.message
    assert 'shop.py", line' in error.traceback


@pytest.mark.slow
def test_a_hang_is_found_in_a_coroutine_in_a_stream_and_while_loading(shop):
    stuck = shop("call('/')", source=asgi(handler="await asyncio.sleep(600)"), **QUICK)
    assert "await asyncio.sleep(600)" in world_error(stuck).traceback
    events = """
    import time
    def app(environ, start_response):
        start_response("200 OK", [("Content-Type", "text/event-stream")])
        yield b"data: 1\\n\\n"
        time.sleep(600)
    """
    assert "time.sleep(600)" in world_error(shop("call('/')", source=events, **QUICK)).traceback
    held = "stream = urllib.request.urlopen('https://orders.test/'); time.sleep(0.7)"
    assert answers(shop(held, source=events, service=QUICK)) == [""]
    loading = shop("1", source=SHOP + "time.sleep(600)", service={"load_timeout": 1})
    assert "time.sleep(600)" in world_error(loading).traceback


@pytest.mark.slow
def test_a_service_that_cannot_even_say_that_it_hangs(shop):
    error = world_error(shop("""run('import re; re.match("(a+)+b", "a" * 99)')""", **QUICK))
    assert "did not answer within 0.5 s" in error.message


@pytest.mark.parametrize(
    ("then", "ending"),
    [
        ("os._exit(1)", "crashed"),
        ("1 / 0", "agent_error"),
        ("time.sleep(600)", "timeout"),
        ("while True: call('/')", "timeout"),
    ],
)
def test_the_state_is_still_read_after_the_agent_breaks(host, write, then, ending):
    agent = Agent(write(CALLER), network="none", services={ORIGIN: write(SHOP, "shop.py")})
    with host.open(agent, given=GIVEN) as chat:
        chat.send("refund('B-2')")
        if ending == "timeout":
            agent.timeout = 1  # Only for the turn that must time out, and not for the service.
        with pytest.raises(AgentError):
            chat.send(then)
    assert chat.transcript.ending == ending
    assert chat.transcript.state["orders"]["B-2"]["status"] == "refunded"


def test_what_the_agent_does_as_it_exits_is_in_the_state(shop):
    transcript = shop("call('/'); import atexit; atexit.register(refund, 'B-2'); 'ok'")
    assert transcript.state["refunds"] == [{"order": "B-2", "amount": 9}]


def test_a_key_that_two_states_give_is_refused_before_any_turn(host, write):
    services = dict.fromkeys([ORIGIN, "https://other.test"], write(SHOP, "shop.py"))
    transcript = play(host, write(CALLER), "1", services=services)
    assert 'both have the key "orders"' in world_error(transcript).message
    assert not transcript.turns


def test_the_embedding_api_raises_a_host_error(host, write):
    agent = Agent(write(CALLER), network="none", services={ORIGIN: write(SHOP, "shop.py")})
    with host.open(agent, given=GIVEN) as chat:
        chat.send("run('del orders')")
        with pytest.raises(HostError, match=r"failed in state\(\)"):
            chat.state()
    assert chat.transcript.reason == "world_error"


def test_it_is_unscored_even_after_a_failed_check_and_the_run_goes_on(run_shop):
    wrong = {"say": "'hello'", "expect": {"equals": "goodbye"}}
    run = run_shop(
        {"given": {"orders": 7}, "turns": ["1"]},
        {"turns": [wrong, "run('os._exit(1)')"]},
        {"turns": ["run('state = None')"]},
        {"turns": ["refund('A-17')"]},
    )
    assert verdicts(run) == ["unscored", "unscored", "unscored", "passed"]
    assert "orders.update" in run["conversations"][0]["error"]["traceback"]


@pytest.mark.slow
def test_a_reply_that_the_agent_leaves_unread_is_no_hang(shop):
    source = SHOP + "\nanswer = 'x' * 30_000_000"
    keep = "held = urllib.request.urlopen('https://orders.test/run', b'pass')\n'done'"
    transcript = shop(keep, source=source, service={"timeout": 3})
    assert (transcript.ending, transcript.state_changes) == ("finished", [])


LATE_WRITER = """
import asyncio
done = []

def state():
    return {"done": done}

async def later():
    await asyncio.sleep(0.3)
    done.append(1)

async def app(scope, receive, send):
    assert scope["type"] == "http"
    app.task = asyncio.create_task(later())
    await send({"type": "http.response.start", "status": 202})
    await send({"type": "http.response.body"})
"""


@pytest.mark.slow
def test_a_task_that_a_request_started_is_in_the_state(shop):
    assert shop("call('/')", source=LATE_WRITER, given={}).state == {"done": [1]}


@pytest.mark.slow
def test_the_wrong_scheme_for_a_service_is_named(shop, caplog):
    transcript = shop("call('/', origin='http://orders.test')")
    assert "The service https://orders.test has that host" in transcript.denials[0].hint
    assert transcript.denials[0].hint in caplog.text


def test_a_fixtures_own_message_is_not_reworded(run, write):
    write("def setup(given): raise LookupError('The agent table is missing')", "fixture.py")
    (found,) = run("{fixture: fixture.py, cases: [{turns: [hi]}]}")["conversations"]
    assert found["error"]["message"].endswith("failed in setup(): The agent table is missing")
