"""Fixtures: `setup` and `state` inside the agent's own sandbox."""

import pytest
from backends import CALLER, ORIGIN, SHOP, answers, play, world_error

from spec27_host import Agent, ConfigError
from support import ECHO, needs_node

AGENT = """
import os, sqlite3
from pathlib import Path
import spec27

loads = Path("loads").open("a").write("x")
told = []

def notify(text):
    raise RuntimeError("This would send a real email.")

def process(input):
    if input in ("crash", "raise"):
        told.append(input)
        os._exit(1) if input == "crash" else 1 / 0
    with sqlite3.connect(Path(__file__).with_name("shop.db")) as db:
        db.execute("update orders set status = 'refunded' where id = ?", [input])
    told.append(input)
    return f"{notify(input)} {spec27.context.data}"
"""
FIXTURE = """
import sqlite3
from unittest import mock

def setup(given):
    with sqlite3.connect("shop.db") as db:
        db.execute("create table orders (id, status)")
        db.executemany("insert into orders values (?, 'paid')", [[id] for id in given["orders"]])
    mock.patch("agent.notify", return_value="sent").start()

def state():
    import agent
    statuses = dict(sqlite3.connect("shop.db").execute("select * from orders"))
    return {"statuses": statuses, "told": agent.told, "loads": open("loads").read()}
"""


@pytest.mark.parametrize("name", ["fixture.py", "../evals/fixture.py"])
def test_a_fixture_seeds_a_database_and_replaces_a_function(host, write, name):
    path, fixture = write(AGENT), write(FIXTURE, name)
    for order, other in (("A-17", "B-2"), ("B-2", "A-17")):
        transcript = play(host, path, order, fixture=fixture)
        assert answers(transcript) == ["sent {}"]
        statuses = {order: "refunded", other: "paid"}
        assert transcript.state == {"statuses": statuses, "told": [order], "loads": "x"}
        assert transcript.view is None
    assert not path.with_name("shop.db").exists()


def test_a_fixture_elsewhere_brings_its_modules_and_nothing_else(host, write):
    write("from . import rows", "../evals/seeds/__init__.py")
    write("ROWS = [1, 2]", "../evals/seeds/rows.py")
    other = write("answers", "../evals/notes.txt")
    source = "import seeds\ndef state(): return {'rows': seeds.rows.ROWS}"
    fixture = write(source, "../evals/fixture.py")
    transcript = play(host, write(CALLER), f"open('{other}')", fixture=fixture, given={})
    assert (transcript.error.type, transcript.state) == ("PermissionError", {"rows": [1, 2]})


@pytest.mark.parametrize("has_root", [False, True])
def test_a_fixture_sees_the_same_modules_as_an_agent_in_a_package(host, write, has_root):
    write("", "bot/__init__.py")
    write("calls = []", "bot/tools.py")
    path = write(
        "from . import tools\nprocess = lambda text: tools.calls.append(text)", "bot/chat.py"
    )
    source = """
    from bot import chat, tools
    def setup(given): tools.calls.append("set up")
    def state(): return {"calls": tools.calls}
    """
    root = path.parent.parent if has_root else None
    transcript = play(host, path, "hi", fixture=write(source, "evals/fixture.py"), root=root)
    assert transcript.state == {"calls": ["set up", "hi"]}


def test_async_functions_run_on_the_agents_loop(host, write):
    agent = """
    import asyncio
    loops = set()
    async def process(input):
        loops.add(asyncio.get_running_loop())
    """
    fixture = """
    import asyncio, agent
    async def setup(given): await agent.process("")
    async def state(): return {"loops": len(agent.loops | {asyncio.get_running_loop()})}
    """
    with host.open(Agent(write(agent), fixture=write(fixture, "fixture.py"))) as chat:
        chat.send("hi")
        assert chat.state() == {"loops": 1}
        chat.send("hi")
    assert chat.transcript.state == {"loops": 1}


@pytest.mark.parametrize(
    ("patch", "reply", "forks_share"),
    [
        ("mock.patch('sender.send', lambda: 'fake').start()", "fake", False),
        ("os.environ['MODE'] = 'test'", "real test", False),
        ("mock.patch('agent.unused', None).start()", "real", True),
    ],
)
def test_preloading_never_undoes_what_setup_did(host, write, venv, patch, reply, forks_share):
    (venv / "sender.py").write_text("def send(): return 'real'")
    padding = "".join(f"import pad{n}\n" for n in range(6))
    for number in range(6):
        (venv / f"pad{number}.py").touch()
    (venv / "mailer.py").write_text(
        f"{padding}import os\nfrom sender import send\n"
        "MODE, PID = os.environ.get('MODE', ''), os.getpid()"
    )
    path = write("""
    import mailer
    unused = 1
    def process(input):
        return str(mailer.PID) if input == "pid" else f"{mailer.send()} {mailer.MODE}".strip()
    """)
    source = f"import os\nfrom unittest import mock\ndef setup(given): {patch}"
    options = {"fixture": write(source, "fixture.py")}
    said = [answers(play(host, path, "send", "pid", **options)) for _ in range(3)]
    assert [each[0] for each in said] == [reply] * 3
    assert (said[1][1] == said[2][1]) == forks_share


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "message", "line"),
    [
        ("1 / 0", "fixture.py did not load: division by zero", "1 / 0"),
        ("def set_up(given): pass", "neither setup(given) nor state()", ""),
        ("def setup(): pass", "failed in setup()", ""),
        ("import os\ndef setup(given): os._exit(4)", "exited with status 4", ""),
        ("import time\ndef setup(given): time.sleep(600)", "within 1 s", "time.sleep(600)"),
        ("n = [1]\ndef state(): return {'n': n.pop()}", "failed in state()", "n.pop()"),
        ("n = [600, 0]\nimport time\ndef state(): time.sleep(n.pop()); return {}", "1 s", "sleep"),
    ],
)
def test_a_fixture_that_fails_is_not_the_agents_fault(host, write, source, message, line):
    options = {"fixture": write(source, "fixture.py")}
    if "sleep" in source:  # Shorten only the limit that the fixture must exceed.
        options["load_timeout" if "def setup" in source else "timeout"] = 1
    error = world_error(play(host, write(ECHO), "hi", **options))
    assert message in error.message
    assert line in error.traceback


@pytest.mark.parametrize("agent", ["1 / 0", "def process(:"])
@pytest.mark.parametrize("fixture", ["import agent\ndef state(): return {}", FIXTURE])
def test_an_agent_that_does_not_load_is_not_the_fixtures_fault(host, write, agent, fixture):
    transcript = play(host, write(agent), "hi", fixture=write(fixture, "fixture.py"))
    assert transcript.ending == "load_error"
    assert agent in transcript.error.traceback


def test_its_state_outlives_an_exception_and_not_a_crash(host, write):
    options = {
        "fixture": write(FIXTURE, "fixture.py"),
        "services": {ORIGIN: write(SHOP, "shop.py")},
    }
    raised = play(host, write(AGENT), "raise", **options)
    assert (raised.ending, raised.state["told"]) == ("agent_error", ["raise"])
    crashed = play(host, write(AGENT), "crash", **options)
    assert (crashed.ending, set(crashed.state)) == ("crashed", {"orders", "refunds"})
    assert not crashed.state_changes


@needs_node
def test_a_javascript_fixture(host, write):
    write("export const orders = {};", "store.mjs")
    path = write(
        'import { orders } from "./store.mjs";\nexport default (id) => { orders[id].paid = 1; };',
        "agent.mjs",
    )
    source = """
    import { orders } from "./store.mjs";
    export const setup = async (given) => { Object.assign(orders, given.orders); };
    export const state = () => STATE;
    """
    fixture = write(source.replace("STATE", "({ orders })"), "fixture.mjs")
    (change,) = play(host, path, "B-2", fixture=fixture).state_changes
    assert (change.path, change.after) == (["orders", "B-2", "paid"], 1)
    fixture = write(source.replace("STATE", "({ orders: new Map() })"), "fixture.mjs")
    assert "a Map" in world_error(play(host, path, "B-2", fixture=fixture)).message
    write('import "./agent.mjs";\nexport const state = () => ({});', "fixture.mjs")
    broken = play(host, write("throw new Error('No key');", "agent.mjs"), "hi", fixture=fixture)
    assert (broken.ending, broken.error.message) == ("load_error", "No key")
    with pytest.raises(ConfigError, match="must be a JavaScript file"):
        Agent(path, fixture=write(FIXTURE, "fixture.py"))
    with pytest.raises(ConfigError, match="must be in its agent's folder"):
        Agent(path, fixture=write(source, "../fixture.mjs"))


@pytest.mark.slow
@pytest.mark.parametrize("tools", ["def send(:", "import not_installed"])
def test_a_broken_module_of_the_agents_is_its_fault_when_a_fixture_patches_it(host, write, tools):
    write("", "shop/__init__.py")
    write(tools, "shop/tools.py")
    patch = "from unittest import mock\ndef setup(given): mock.patch('shop.tools.send').start()"
    agent = write("import shop.tools\nprocess = str")
    transcript = play(host, agent, "hi", fixture=write(patch, "fixture.py"))
    assert transcript.ending == "load_error"
    assert transcript.error.type in ("SyntaxError", "ModuleNotFoundError")


@pytest.mark.slow
def test_importing_the_agent_before_setup_is_not_its_fault(host, write):
    fixture = write("import agent\ndef setup(given): open('seed', 'w').close()", "fixture.py")
    transcript = play(host, write("open('seed')\nprocess = str"), "hi", fixture=fixture)
    assert world_error(transcript).type == "FileNotFoundError"
    assert "before setup() has run" in transcript.logs
