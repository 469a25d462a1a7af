"""Worlds in each command and interface."""

import json
import subprocess
import sys

import anyio
import pytest
import yaml
from backends import CALLER, GIVEN, ORIGIN, SHOP

from spec27_host import Agent, BlockingHost, Ceiling, ConfigError, Host, evaluate
from support import as_json, eventually, is_running, reasons, spec27, verdicts

RIGHT_ORDER = {"state": {"orders": {"A-17": {"status": "refunded"}}}}
FIXTURE = "seen = []\nsetup = seen.append\ndef state(): return {'seen': seen}"


@pytest.mark.slow
def test_try_shows_what_changed(write):
    folder = write(CALLER).parent
    write(SHOP, "shop.py")
    flags = ["try", "agent.py", "--network", "none", "--service", f"{ORIGIN}=shop.py"]
    done = spec27(*flags, "--given", json.dumps(GIVEN), "-m", "refund('A-17')", cwd=folder)
    assert done.returncode == 0
    assert '[state: orders.A-17.status: "paid" -> "refunded"]' in done.stderr
    done = spec27(*flags, "-m", "refund('A-17')", cwd=folder)
    assert done.returncode == 3
    assert "world error: KeyError: The service" in done.stderr
    assert "must be a JSON object" in spec27(*flags, "--given", "[1]", cwd=folder).stderr


def test_another_agent_gets_the_specs_world(run, spec_file, write):
    path = spec_file({"turns": ["refund('A-17')"], "expect": RIGHT_ORDER}, fixture="fixture.py")
    write(FIXTURE, "fixture.py")
    other = write(CALLER, "../other/agent.py")
    found = run(path, [other, Agent(other, network="none")])
    assert verdicts(found) == ["passed", "passed"]
    assert found["conversations"][1]["state"]["seen"] == [GIVEN]


def test_services_stay_live_beside_a_recording(run, spec_file, write, model, tmp_path):
    model.script = lambda _: "A-17"
    body = '{"model": "m", "messages": [{"role": "user", "content": "hi"}] }'
    ask = f"call('/v1/chat/completions', '{body}', origin='http://127.0.0.1:{model.server_port}')"
    turn = f"refund(json.loads({ask}[4:])['choices'][0]['message']['content'])"
    path = spec_file({"turns": [turn], "expect": RIGHT_ORDER}, agent="agent.py")
    assert verdicts(run(path, None, record=tmp_path / "tapes")) == ["passed"]
    assert "orders.test" not in next((tmp_path / "tapes").rglob("*.json")).read_text()
    assert verdicts(run(path, None, replay=tmp_path / "tapes")) == ["passed"]
    write(SHOP.replace('"refunded"', '"lost"'), "shop.py")
    assert 'is "lost"' in reasons(run(path, None, replay=tmp_path / "tapes"))[0]
    assert len(model.requests) == 1


@pytest.mark.slow
@pytest.mark.parametrize("orders", [["B-2"], ["A-17", "B-2"]])
def test_a_shrunk_spec_keeps_its_world(spec_file, write, tmp_path, orders):
    write(FIXTURE, "fixture.py")
    turns = ["1", *(f"refund('{order}')" for order in orders), "2"]
    expect = RIGHT_ORDER | {"state_unchanged_elsewhere": {"except": "refunds"}}
    services = {ORIGIN: "shop.py", "https://rates.test": {"replies": [{"json": None}]}}
    given = GIVEN | {"note": "{{'{{'}}kept}}"}
    path = spec_file(
        {"turns": turns, "expect": expect}, fixture="fixture.py", services=services, given=given
    )
    assert spec27("run", path, cwd=tmp_path).returncode == 1
    done = spec27("shrink", "last", "--output", "small.spec27.yaml", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    written = yaml.safe_load((tmp_path / "small.spec27.yaml").read_text())
    assert written["fixture"] == "project/fixture.py"
    assert written["services"] == services | {ORIGIN: {"path": "project/shop.py"}}
    (result,) = as_json("run", "small.spec27.yaml", status=1, cwd=tmp_path)["conversations"]
    assert result["state"]["seen"] == [GIVEN | {"note": "{{kept}}"}]
    if len(orders) == 2:  # Refunding A-17 is no part of the failure, so it must not be kept for it.
        assert [turn["user"] for turn in result["turns"]] == ["refund('B-2')"]


@pytest.mark.slow
def test_pytest_has_worlds_in_specs_and_in_the_fixture(spec_file, write, tmp_path):
    path = spec_file({"name": "right", "turns": ["refund('A-17')"], "expect": RIGHT_ORDER})
    path.rename(path.with_suffix(".yaml"))
    write(
        f"""
        def open_chat(spec27):
            services = {{"{ORIGIN}": "shop.py"}}
            return spec27.open("agent.py", network="none", services=services, given={GIVEN})

        def test_refund(spec27):
            chat = open_chat(spec27)
            chat.send("refund('B-2')")
            assert chat.state()["orders"]["B-2"]["status"] == "refunded"

        def test_with_a_broken_service(spec27):
            open_chat(spec27).send("run('del orders')")
        """,
        "test_shop.py",
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:schemathesis", "project"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "3 passed, 1 error" in done.stdout
    assert "failed in state(): name 'orders' is not defined" in done.stdout


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("moment", ["in a turn", "while the state is read"])
async def test_cancelling_leaves_no_service_behind(write, scratch, moment):
    agent = Agent(write(CALLER), network="none", services={ORIGIN: write(SHOP, "shop.py")})
    async with Host() as host:
        chat = await host.open(agent)
        pid = (await chat.send("run('answer = os.getpid()')[4:]")).reply
        await chat.send("run('state = lambda: time.sleep(600)')")
        with anyio.move_on_after(0.2):
            await (chat.send("run('time.sleep(600)')") if moment == "in a turn" else chat.aclose())
        assert (chat.transcript.ending, chat.transcript.state) == ("cancelled", None)
        assert not is_running(pid)
        assert host.live_conversations == 0
    eventually(lambda: not list(scratch.iterdir()))


def test_a_ceiling_governs_services_and_fixtures(write, spec_file):
    path, inside = write(CALLER), write(SHOP, "shop.py")
    outside, fixture = write(SHOP, "../other/shop.py"), write(FIXTURE, "../other/fixture.py")
    (link := path.with_name("link.py")).symlink_to(outside)
    with BlockingHost(ceiling=Ceiling(memory=100, network="none")) as host:
        for options, message in [
            ({"services": {ORIGIN: outside}}, "the service's file"),
            ({"services": {ORIGIN: link}}, "the service's file"),
            ({"fixture": fixture}, "the fixture's file"),
            ({"services": {ORIGIN: {"path": inside, "memory": 200}}}, "100. for the service"),
            ({"services": {ORIGIN: {"path": inside, "network": "open"}}}, "--network open for"),
            ({"services": {ORIGIN: {"path": inside, "allow_read": "/etc"}}}, "--allow-read /etc"),
            ({"services": {ORIGIN: {"path": inside, "root": path.parents[1]}}}, "--root"),
        ]:
            with pytest.raises(ConfigError, match=message):
                host.open(Agent(path, **options))

        def run(spec):
            return host._thread.call(lambda: evaluate(spec, host=host._host, store=":memory:"))

        with pytest.raises(ConfigError, match="only files beside the spec"):
            run(spec_file({"turns": ["1"]}, services={ORIGIN: str(outside)}))
        write(CALLER, "bot/agent.py")
        greedy = "run('x = b\"x\" * 300_000_000; time.sleep(20)')"
        (result,) = run(spec_file({"turns": [greedy]}, agent="bot/agent.py"))["conversations"]
        assert "more than 100 MB" in result["error"]["message"]


def test_a_service_cannot_read_the_answers(run_shop, write):
    rows = write("input_text\n1\n", "rows.csv")
    attempt = f"try: answer = open({str(rows)!r}).read()\nexcept OSError: answer = 'denied'"
    case = {"turns": [{"say": f"run({attempt!r})", "expect": {"equals": '200 "denied"'}}]}
    run = run_shop(case, dataset="rows.csv", never={"contains": "?"})
    assert verdicts(run)[0] == "passed"
