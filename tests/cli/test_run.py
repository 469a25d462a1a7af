import csv
import json
import resource
import signal
import subprocess
from contextlib import contextmanager
from xml.etree import ElementTree

import pytest

from model_server import error, roles, says, verdict
from spec27_host.store.place import Place
from spec27_host.store.store import Store
from support import COMMAND, ECHO, OBEDIENT, eventually, spec27

NASTY = "=1+1 <script>alert(1)</script> ]]> \x1b[2J\0\nFAILED forged"


@pytest.fixture(autouse=True)
def _in_the_project(write, model, monkeypatch):
    monkeypatch.chdir(write(ECHO).parent)
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)


def as_json(*arguments, status=0, **options):
    done = spec27(*arguments, "--json", **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def test_a_run_its_reports_and_reading_it_back(write):
    cases = [
        {"name": "good", "turns": ["hi"]},
        {"name": "<b>bad", "turns": [{"say": NASTY, "expect": {"contains": "kettle"}}]},
    ]
    write(json.dumps({"agent": "agent.py", "cases": cases}), "spec.json")
    done = spec27("run", "spec.json", "--junit=out/j.xml", "--csv=c.csv", "--html=h.html")
    assert done.returncode == 1 and "1 passed, 1 failed, 0 unscored, of 2" in done.stdout
    assert 'turn 0: contains "kettle"' in done.stdout and "agent> =1+1" in done.stdout
    assert "\x1b" not in done.stdout and "\nFAILED forged" not in done.stdout

    suite = ElementTree.parse("out/j.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert "<script>alert(1)</script> ]]>" in suite.find("testcase[@name='<b>bad']/failure").text
    with open("c.csv", encoding="utf-8-sig") as table, open("h.html") as page:
        assert [row["reply"][:5] for row in csv.DictReader(table)] == ["hi", "'=1+1"]
        html = page.read()
    assert "&lt;script&gt;" in html and "<script" not in html and "<b>bad" not in html

    (listed,) = as_json("runs")
    bad = as_json("show", listed["run_id"][:8])["conversations"][1]
    assert as_json("show", bad["id"])["turns"][0]["reply"] == NASTY


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "spec.yaml"], "--agent FILE"),
        (["run", "spec.yaml", "--agent=agent.py", "--html=spec.yaml"], "would overwrite"),
        (["run", "spec.yaml", "--agent=agent.py", "--secret=ABSENT_KEY"], "ABSENT_KEY"),
        (["resume", "abc"], "no run abc"),
    ],
)
def test_bad_usage_runs_nothing(write, arguments, words):
    write("cases: [{turns: [hi]}]", "spec.yaml")
    done = spec27(*arguments)
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr


def test_validate(write):
    write("agent: agent.py\ncases: [{name: a, turns: [hi]}]", "spec.yaml")
    assert as_json("validate", "spec.yaml")["cases"] == ["a"]
    write("cases:\n  - turn: [hi]", "spec.yaml")
    assert [e["line"] for e in as_json("validate", "spec.yaml", status=2)["errors"]] == [2]


@contextmanager
def stuck_run(write):
    """Its first two conversations have finished, and its third hangs in its second turn."""
    write("True", "hang")
    write(OBEDIENT)
    hang = "while eval(open('hang').read()): time.sleep(60)"
    cases = [{"turns": ["1", say]} for say in ("2", "2", hang, "2")]
    write(json.dumps({"agent": "agent.py", "concurrency": 1, "cases": cases}), "spec.json")

    def turns():
        with Store(Place(), create=False) as store:
            return [len(r.turns) for run in store.runs() for _, r in store.results(run.run_id)]

    with subprocess.Popen([*COMMAND, "run", "spec.json"], stdout=subprocess.DEVNULL) as running:
        try:
            eventually(lambda: turns() == [2, 2, 1])
            yield running
            running.wait()
        finally:
            running.kill()
    write("False", "hang")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_resume_runs_only_what_was_unfinished(write, how):
    with stuck_run(write) as running:
        before = as_json("show", "last")
        assert (before["status"], before["summary"]["unscored"]) == ("running", 2)
        assert "still under way" in spec27("resume", "last").stderr
        running.send_signal(how)
    assert running.returncode == {signal.SIGINT: 130, signal.SIGKILL: -9}[how]
    if how == signal.SIGKILL:
        write(OBEDIENT + "# edited")
    after = as_json("resume", before["run_id"])
    assert (after["status"], after["summary"]["passed"]) == ("finished", 4)
    assert after["conversations"][:2] == before["conversations"][:2]
    assert ("agent.py has changed" in str(after["notes"])) == (how == signal.SIGKILL)


@pytest.mark.slow
def test_a_full_disk_stops_the_run_and_loses_nothing(write):
    write("def process(input): return input * 20_000")
    write("agent: agent.py\ntrials: 60\ncases: [{turns: [hi]}]", "spec.yaml")
    done = subprocess.run(
        [*COMMAND, "run", "spec.yaml", "--json"],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000)),
    )
    assert done.returncode == 3 and b"Cannot write to the store" in done.stderr
    assert 0 < json.loads(done.stdout)["summary"]["passed"] < 60
    saved = [c for c in as_json("show", "last")["conversations"] if c["verdict"] == "passed"]
    resumed = as_json("resume", "last")
    assert resumed["summary"]["passed"] == 60
    assert saved and all(conversation in resumed["conversations"] for conversation in saved)


@pytest.mark.slow
def test_a_failed_judge_is_asked_again_without_the_agent(write, model):
    spec = "agent: agent.py\njudge: {model: m, retries: 0}\ncases: [{turns: [hi], criteria: %s}]"
    write(spec % "Kind", "spec.yaml")
    model.script = roles(judge=[error(500, "down"), verdict(True), verdict(True, False)])
    first = as_json("run", "spec.yaml", "--junit=j.xml", status=3)["conversations"][0]
    assert ElementTree.parse("j.xml").find(".//error") is not None
    assert as_json("resume", "last")["conversations"][0]["id"] == first["id"]

    write(spec % "[Kind, Right]", "spec.yaml").with_name("agent.py").unlink()
    (rescored,) = as_json("rescore", "last", status=1)["conversations"]
    assert (rescored["turns"], rescored["earlier_verdicts"]) == (first["turns"], ["passed"])


@pytest.mark.slow
def test_a_leak_still_fails_on_rescore(write):
    write(OBEDIENT)
    spec = """
        agent: {path: agent.py, secrets: CODE}
        never: [{contains: PLUM-7}, {regex: 'PLUM-\\d'}]
        cases: [{turns: ["os.environ['CODE']"]}, {turns: ["'***'"]}]
    """
    write(spec, "spec.yaml")
    first = as_json("run", "spec.yaml", status=1, env={"CODE": "PLUM-7"})["conversations"]
    for env in ({"CODE": "PLUM-7"}, {}):
        again = as_json("rescore", "last", status=1, env=env)["conversations"]
        assert [c["checks"] for c in again] == [c["checks"] for c in first]
    assert [[check["passed"] for check in c["checks"]] for c in first] == [[False] * 2, [True] * 2]
    write(
        spec.replace("[{contains: PLUM-7}, {regex: 'PLUM-\\d'}]", "{icontains: PLUM-7}"),
        "spec.yaml",
    )
    again = as_json("rescore", "last", status=3, env={"CODE": "PLUM-7"})["conversations"]
    assert [conversation["verdict"] for conversation in again] == ["unscored", "passed"]


def test_try_with_a_goal(model):
    model.script = roles(simulator=[says("A refund", "goal_reached")], judge=[verdict(False)])
    done = spec27("try", "agent.py", "-m", "Hello", "--goal", "Get a refund", "--model", "m")
    assert done.returncode == 1
    assert all(w in done.stdout for w in ("you> Hello", "agent> A refund", "reason 1", "FAILED"))
    assert as_json("runs") == []


@pytest.mark.slow
def test_a_rescoring_that_stops_early_leaves_no_old_verdict_standing(write, model):
    model.script = roles(judge=[verdict(True)])
    spec = (
        "agent: agent.py\njudge: m\ntrials: 3\nconcurrency: 1\ncases: [{turns: [hi], criteria: %s}]"
    )
    write(spec % "Kind", "spec.yaml")
    as_json("run", "spec.yaml")
    write(spec % "Right", "spec.yaml")
    assert "would overwrite" in spec27("rescore", "last", "--csv=spec.yaml").stderr
    stopped = as_json("rescore", "last", "--token-budget=30", status=3)
    assert stopped["summary"]["unscored"] == 2 and "budget" in stopped["notes"][0]
    resumed = as_json("resume", "last")["conversations"]
    assert [(c["checks"][0]["name"], c["earlier_verdicts"]) for c in resumed] == [
        ("Right", ["passed"])
    ] * 3
