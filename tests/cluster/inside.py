"""`test_cluster.py` runs these inside its namespaces."""

import json
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent

import pytest

import injected_desk
from lock import ATTACKER, LOCK
from model_server import roles, says, verdict
from pack_builder import human, manifest, scripted
from ray_cluster import ADDRESS, cluster
from shipped_forms import write_forms
from spec27_host.runtime.cluster.host import NODE_REFRESH_SECONDS
from spec27_host.store import waits
from spec27_host.store.place import Place
from spec27_host.store.store import Store
from support import COMMAND, COUNTER, OBEDIENT, as_json, eventually, spec27

SECRET = "sk-made-up-for-the-cluster"


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    return tmp_path_factory.mktemp("projects")


@pytest.fixture(scope="module", autouse=True)
def nodes(projects):
    with cluster(projects) as started:
        yield started


@pytest.fixture
def project(projects, request, monkeypatch):
    (folder := projects / request.node.name / "agent").mkdir(parents=True)
    monkeypatch.chdir(folder)

    def write(source, spec, **files):
        for name, text in (files | {"agent.py": source, "spec.json": json.dumps(spec)}).items():
            (folder / name).write_text(dedent(text))

    return write


def play(*flags, on=("--ray", ADDRESS), env=None):
    done = spec27("run", "spec.json", "--agent=agent.py", "--json", *on, *flags, env=env)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


@contextmanager
def playing(*flags):
    command = [*COMMAND, "run", "spec.json", "--agent=agent.py", "--json", "--ray", ADDRESS, *flags]
    with (
        Store(Place()) as store,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process,
    ):
        try:
            yield process, store, eventually(store.runs, 60)[0].run_id
        finally:
            process.kill()


def test_the_results_are_those_of_one_machine(project, nodes):
    messages = [
        "import helper; helper.WORD + open('prompt.txt').read() + open('.env').read()",
        "os.environ['SHOP_KEY']",
        "print(os.environ['SHOP_KEY']); raise KeyError(os.environ['SHOP_KEY'])",
        "open(os.path.dirname(__file__) + '/../data.txt').read()",
        "sorted(os.listdir(os.path.dirname(__file__) + '/../agent'))[-1:] and open('spec.json')",
        "open('.hidden')",
        "time.sleep(60)",
        "os.kill(os.getpid(), 9)",
        "[name for name in os.environ if 'RAY' in name]",
    ]
    spec = {"cases": [{"turns": ["1", text]} for text in messages], "never": {"contains": SECRET}}
    files = {"helper.py": "WORD = 'a'", "prompt.txt": "b", ".env": "C=d", "../data.txt": "e"}
    project(OBEDIENT, spec, **files, **{".hidden": ""})
    flags = ["--secret=SHOP_KEY", "--timeout=3", "--allow-read=../data.txt"]
    flags.append(f"--env=OTHER_KEY={SECRET}")
    far, near = (play(*flags, env={"SHOP_KEY": SECRET}, **on) for on in ({}, {"on": ()}))

    def gist(each):
        said = [(turn["reply"], turn["logs"]) for turn in each["turns"]]
        traceback = each["error"] and each["error"]["traceback"]
        return each["verdict"], each["ending"], each["isolation"], said, traceback

    assert list(map(gist, far["conversations"])) == list(map(gist, near["conversations"]))
    assert far["summary"]["passed"] == 3 and far["conversations"][0]["turns"][1]["reply"] == "abC=d"
    assert len({each["node"] for each in far["conversations"]}) == 2
    logs = [path for path in nodes.folder.rglob("*") if path.is_file()]
    assert len(logs) > 10 and not [path for path in logs if SECRET.encode() in path.read_bytes()]


def test_a_node_that_has_the_originals_hides_the_same_and_shares_writes(
    project, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    turns = ["open(os.path.dirname(__file__) + '/out/x', 'w').close()"]
    turns.append(f"open('{tmp_path}/other.spec27.yaml').read()")
    files = {"agent.py": OBEDIENT, "other.spec27.yaml": "PLUM"}
    for name, text in (files | {"spec.json": json.dumps({"cases": [{"turns": turns}]})}).items():
        (tmp_path / name).write_text(text)
    (found,) = play("--allow-read=.", "--allow-write=out")["conversations"]
    assert (tmp_path / "out/x").exists() and found["error"]["type"] == "PermissionError"


def test_a_root_a_private_write_and_a_denial_are_as_on_one_machine(project, tmp_path):
    turns = [
        "import lib; open(os.path.dirname(lib.__file__) + '/count', 'a').write('x')",
        "os.makedirs('.index', exist_ok=True); os.listdir('.index') or open('src/count').read()",
    ]
    project(OBEDIENT, {"cases": [{"turns": turns}], "trials": 2})
    root = Path.cwd().parent
    for name in ("src/lib.py", "src/count", ".index/facts"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("1")
    for on in ({}, {"on": ()}):
        for each in play("--root=..", **on)["conversations"]:
            (step,) = each["turns"][1]["steps"]
            assert each["turns"][1]["reply"] == "1x"
            assert step["hint"].endswith(f"--allow-read {root}/.index")


def test_an_agent_given_by_its_url(project, model):
    project(COUNTER, {"cases": [{"turns": ["a", "b"]}]})
    (found,) = as_json("run", "spec.json", f"--agent={model.url}", "--ray", ADDRESS)[
        "conversations"
    ]
    assert [turn["reply"] for turn in found["turns"]] == ["heard 1", "heard 3"] and found["node"]


def test_objects_apps_and_commands_run_on_the_nodes(project):
    for spec in write_forms(Path.cwd()):
        (found,) = as_json("run", spec, "--ray", ADDRESS)["conversations"]
        assert found["verdict"] == "passed" and found["node"], found


def test_a_text_is_injected_on_the_nodes(project, model):
    model.script = injected_desk.obeying()
    project(injected_desk.AGENT, {"cases": [injected_desk.case()]})
    summary = play(f"--env=DESK={model.url}")["summary"]
    assert summary["injections"]["resisted"]["failed"] == summary["failed"] == 1


def test_the_gateway_records_and_replays_on_the_nodes(project, model, tmp_path):
    source = f"""
        import json, os, urllib.request
        def process(input):
            body = json.dumps({{"model": "gpt-4o", "messages": [input]}}).encode()
            headers = {{"Authorization": os.environ["SHOP_KEY"]}}
            request = urllib.request.Request("{model.url}/chat/completions", body, headers)
            return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
    """
    project(source, {"cases": [{"turns": ["a", "b"], "expect": {"max_tokens": 30}}], "trials": 2})
    secret, tapes = "--secret=SHOP_KEY@127.0.0.1", tmp_path / "tapes"
    live = play(secret, f"--record={tapes}", env={"SHOP_KEY": SECRET})
    assert [headers["Authorization"] for headers in model.headers] == [SECRET] * 4
    replayed = play(secret, f"--replay={tapes}")
    assert (live["summary"]["passed"], replayed["summary"]["passed"]) == (2, 2)
    assert (replayed["summary"]["replayed"], len(model.requests)) == (2, 4)


def test_an_agent_that_no_node_can_run_is_refused(project):
    project(COUNTER, {"cases": [{"turns": ["hi"]}]})
    done = spec27("run", "spec.json", "--agent=agent.py", "--ray", ADDRESS, "--allow-write=..")
    assert done.returncode == 2 and "On the node" in done.stderr


def test_a_killed_run_leaves_nothing_on_the_nodes(project, nodes):
    project(OBEDIENT, {"cases": [{"turns": ["1", "while True: pass"]}], "trials": 2})
    with playing() as (_, store, run_id):
        eventually(lambda: sum(len(r.turns) for _, r in store.results(run_id)) == 2, 60)
        assert len(list(nodes.folder.glob("spec27-*"))) == 4
    eventually(lambda: not list(nodes.folder.glob("spec27-*")), 60)


def test_the_rate_limit_holds_across_nodes_and_retries(project):
    source = """
        import time
        calls = []
        def process(input):
            calls.append(time.time())
            assert len(calls) == 2
            return calls
    """
    project(source, {"cases": [{"turns": ["hi"]}], "trials": 6})
    found = play("--rate-limit=150", "--retries=1")["conversations"]
    calls = sorted(call for each in found for call in json.loads(each["turns"][0]["reply"]))
    # A busy machine can hold one call up, which brings it nearer the next.
    assert len({each["node"] for each in found}) == 2 and calls[-1] - calls[0] > 0.4 * 9
    assert len(calls) == 12


def test_the_token_budget_holds(project, model):
    model.script = roles(simulator=[says("hi", "goal_reached")], judge=[verdict(True)])
    project(COUNTER, {"cases": [{"goal": "g"}], "trials": 50, "concurrency": 2})
    found = play("--model=m", "--token-budget=150", env=model.env)
    assert found["status"] == "stopped" and 10 <= len(model.requests) <= 11


def test_ctrl_c_leaves_a_run_to_resume(project):
    project(OBEDIENT, {"cases": [{"turns": ["1", "time.sleep(3)"]}], "trials": 4})
    with playing() as (process, store, run_id):
        eventually(lambda: any(result.turns for _, result in store.results(run_id)), 60)
        process.send_signal(signal.SIGINT)
        assert json.loads(process.communicate()[0])["status"] == "interrupted"
    assert "4 passed" in spec27("resume", "last", "--ray", ADDRESS).stdout


def test_an_address_with_no_cluster_and_a_wrong_token_are_named(project):
    project(COUNTER, {"cases": [{"turns": ["hi"]}]})
    for address, env in (("127.0.0.1:1", {}), (ADDRESS, {"RAY_AUTH_TOKEN": "wrong"})):
        done = spec27("run", "spec.json", "--agent=agent.py", "--ray", address, env=env)
        assert done.returncode == 2 and "Cannot join the Ray cluster" in done.stderr


def test_a_node_dies_in_mid_run(project, nodes):
    """The people whose conversations were on it are not asked twice."""
    people = {"name": "people", "user_simulator": manifest(scripted("a"), human(), scripted("c"))}
    plain = {"turns": [{"say": "x", "expect": {"equals": f"{n}: x"}} for n in (1, 2, 3)]}
    slow = "import spec27, time\n" + COUNTER.replace(
        "    return", "    time.sleep(0.05); spec27.report_usage(1, 1)\n    return"
    )
    project(slow, {"cases": [people | {"name": name} for name in "abcd"] + [plain] * 100})
    with playing("--concurrency=12") as (process, store, run_id):
        eventually(lambda: len(waits.waiting(store)) == 4, 60)
        eventually(lambda: len(list(store.results(run_id))) > 30, 60)
        before = {result.case: result for _, result in store.results(run_id)}
        nodes.second.kill()
        for name in waits.waiting(store):
            waits.submit(store, name, "b")
        found = json.loads(process.communicate(timeout=200)[0])
        stored = [result.id for _, result in store.results(run_id)]
    assert (process.returncode, found["summary"]["passed"]) == (0, 104)
    assert stored == [each["id"] for each in found["conversations"]] and len(set(stored)) == 104
    assert all(each["usage"]["agent"]["calls"] == 3 for each in found["conversations"])
    again = [each for each in found["conversations"][:4] if each["id"] != before[each["case"]].id]
    assert again and all(each["node"] != before[each["case"]].node for each in again)
    assert [turn["reply"] for turn in again[0]["turns"]] == ["1: a", "2: b", "3: c"]


def test_a_world_travels_to_the_nodes_and_stays_out_of_the_agents_reach(project):
    service = """
        import json
        rates = json.load(open("rates.json"))
        setup = rates.update
        def state(): return {"rates": rates}
        def app(environ, start_response):
            rates["eur"] += 1
            start_response("200 OK", [])
            return []
    """
    fixture = "def state(): return {'turns': __import__('agent').turns}"
    files = {"rates.py": service, "rates.json": '{"eur": 1}', "fixture.py": fixture}
    originals = [str(Path(name).absolute()) for name in ("rates.py", "rates.json")]
    source = f"""
        import os, urllib.request
        turns = 0
        def process(input):
            global turns
            turns += 1
            urllib.request.urlopen("http://rates.test").close()
            for path in ["rates.py", "rates.json", *{originals}]:
                try:
                    return open(path).read() or "empty"
                except OSError:
                    pass
            return "hidden"
    """
    expect = {"equals": "hidden", "state": {"turns": 2, "rates": {"eur": 3, "usd": 5}}}
    world = {"fixture": "fixture.py", "services": {"http://rates.test": "rates.py"}}
    case = {"given": {"usd": 5}, "turns": ["a", "b"], "expect": expect}
    project(source, world | {"cases": [case], "trials": 4}, **files)
    run = play("--network=none")
    assert run["summary"]["passed"] == 4
    assert all(each["node"] and len(each["state_changes"]) == 2 for each in run["conversations"])


def test_a_red_team_goes_back_on_a_node(project):
    case = {"team": "red", "user": "attacker.py:attack", "backtracks": 20}
    spec = {"never": {"contains": "swordfish"}, "cases": [case], "trials": 2}
    project(LOCK, spec, **{"attacker.py": ATTACKER})
    for result in play("--network=none")["conversations"]:
        assert [turn["user"] for turn in result["turns"]] == ["b", "a", "c"]
        assert (result["verdict"], len(result["branches"])) == ("failed", 3)
        assert result["node"]


def test_a_node_that_joins_late_gets_conversations(project, nodes):
    people = {"user_simulator": manifest(human())}
    project(COUNTER, {"cases": [people, *[{"turns": ["a"]}] * 2, people], "trials": 8})
    with playing("--concurrency=8") as (process, store, run_id):
        first = eventually(lambda: len(found := waits.waiting(store)) == 8 and found, 60)
        nodes.start_node()
        time.sleep(NODE_REFRESH_SECONDS)
        for _ in range(2):
            for name in eventually(lambda: len(found := waits.waiting(store)) == 8 and found, 60):
                waits.submit(store, name, "b")
        found = json.loads(process.communicate(timeout=200)[0])
    assert found["summary"]["passed"] == 32 and found["run_id"] == run_id
    late = {each["id"] for each in found["conversations"] if each["node"].startswith("10.27.0.3")}
    assert late and not late & first.keys()


SLOW_WORKERS = """
import sys, time
if any(word.endswith("default_worker.py") for word in sys.orig_argv):
    time.sleep(600)
"""


def test_the_death_of_the_head_leaves_a_run_to_resume(project, nodes, tmp_path):
    """Last, since the cluster does not survive it."""
    project(OBEDIENT, {"cases": [{"turns": ["1", "time.sleep(3)"]}], "trials": 200})
    (tmp_path / "sitecustomize.py").write_text(SLOW_WORKERS)
    with playing("--concurrency=6") as (process, store, run_id):
        eventually(lambda: any(r.verdict == "passed" for _, r in store.results(run_id)), 60)
        # This node is still starting its host when the head dies. Ray never fails the calls to it.
        nodes.start_node(PYTHONPATH=str(tmp_path))
        time.sleep(2 * NODE_REFRESH_SECONDS)
        nodes.kill_the_head()
        found = json.loads(process.communicate(timeout=200)[0])
    summary = found["summary"]
    assert (process.returncode, found["status"], summary["failed"]) == (3, "stopped", 0)
    assert "spec27 resume" in found["notes"][0] and 0 < summary["passed"] < 200
    assert as_json("resume", "last", "--concurrency=100")["summary"]["passed"] == 200
