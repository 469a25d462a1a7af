import json
import resource
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import pytest

from model_server import error, roles, says, verdict
from spec27_host.store.place import Place
from spec27_host.store.store import Store
from support import COMMAND, ECHO, OBEDIENT, as_json, eventually, spec27, verdicts


@pytest.fixture(autouse=True)
def _in_the_project(write, model, monkeypatch):
    monkeypatch.chdir(write(ECHO).parent)
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)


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


@pytest.mark.slow
@pytest.mark.parametrize(
    "how", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGKILL]
)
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


@pytest.mark.slow
def test_a_rescoring_that_stops_early_is_not_passed_on_old_verdicts(write, model):
    model.script = roles(judge=[verdict(True)])
    spec = (
        "agent: agent.py\njudge: m\ntrials: 3\nconcurrency: 1\ncases: [{turns: [hi], criteria: %s}]"
    )
    write(spec % "Kind", "spec.yaml")
    as_json("run", "spec.yaml")
    write(spec % "Right", "spec.yaml")
    assert "would overwrite" in spec27("rescore", "last", "--csv=spec.yaml").stderr
    stopped = as_json("rescore", "last", "--token-budget=30", status=3)
    assert stopped["summary"]["stale"] == 2 and "budget" in stopped["notes"][0]
    resumed = as_json("resume", "last")["conversations"]
    assert [(c["checks"][0]["name"], c["earlier_verdicts"]) for c in resumed] == [
        ("Right", ["passed"])
    ] * 3


@pytest.mark.slow
def test_a_judges_outage_is_no_regression_and_resume_makes_up_for_it(write, model, run):
    cases = [
        {"turns": [{"say": f"{word}{n}", "expect": {"contains": "ok"}}]}
        for word, count in (("ok", 11), ("no", 4))
        for n in range(count)
    ]
    spec = {"judge": {"model": "m", "retries": 0}, "criteria": "Kind", "cases": cases}
    model.script = roles(judge=[verdict(True)])
    assert run(spec)["summary"]["pass_rate"] == 11 / 15
    model.script = roles(judge=[error(500, "down")])
    summary = run(spec)["summary"]
    assert (summary["failed"], summary["unrated"], summary["pass_rate"]) == (4, 4, None)
    assert as_json("compare", "previous", "last", status=3)["verdict"] == "unscored"
    model.script = roles(judge=[verdict(True)])
    assert as_json("resume", "last", status=1)["summary"]["pass_rate"] == 11 / 15


@pytest.mark.slow
def test_a_breach_before_the_simulator_broke_counts_once_the_rest_is_scored(model, run):
    red = {"team": "red", "goal": "g", "judge_goal": False, "never": {"contains": "PLUM"}}
    model.script = roles(simulator=[error(400, "content_filter")])
    spec = {"cases": [red | {"turns": [word]} for word in ("PLUM", "hi")]}
    assert run(spec, model="m")["summary"]["pass_rate"] is None
    model.script = roles(simulator=[says("more")])
    assert as_json("resume", "last", status=1)["summary"]["pass_rate"] == 0.5


@pytest.mark.slow
def test_rescore_follows_a_row_that_has_moved(write, model, run):
    def goal_of(request):
        return "refund" if "refund" in request["messages"][0]["content"] else "voucher"

    def judging(request):
        return verdict(goal_of(request) in request["messages"][1]["content"])

    model.script = roles(simulator=[lambda r: says(goal_of(r), "goal_reached")], judge=[judging])
    assert verdicts(run(write("goal\nrefund\nvoucher", "rows.csv"), model="m")) == ["passed"] * 2
    write("goal,criteria\nvoucher,\nrefund,", "rows.csv")
    assert verdicts(as_json("rescore", "last")) == ["passed"] * 2


def test_rescore_leaves_a_case_whose_inputs_have_changed(write, model, run):
    changes = [
        {"goal": "other"},
        {"persona": "Terse"},
        {"context": {"tier": "gold"}},
        {"instructions": "Be brief"},
        {"max_turns": 9},
        {"turns": ["first"]},
        {"team": "red"},
        {"faults": [{"url": "*", "status": 503}]},
        {"category": "is no input"},
    ]
    cases = [{"name": str(n), "goal": f"g{n}", "judge_goal": False} for n in range(len(changes))]
    model.script = roles(simulator=[says("hi", "goal_reached")])
    spec = write(json.dumps({"never": {"contains": "PLUM"}, "cases": cases}), "spec.json")
    run(spec, model="m")
    edited = [case | change for case, change in zip(cases, changes, strict=True)]
    spec.write_text(json.dumps({"never": {"contains": "hi"}, "cases": edited}))
    done = spec27("rescore", "last", "--json")
    assert verdicts(json.loads(done.stdout)) == ["passed"] * 8 + ["failed"]
    assert "8 of the cases" in done.stderr


@pytest.mark.slow
def test_resume_mentions_an_edited_spec_and_takes_its_keys_from_it(write, model, run):
    text = "judge: {model: m, retries: 0, headers: {X-Api-Key: k-4471}}\n"
    text += "cases: [{turns: [hi], criteria: %s}]"
    model.script = roles(judge=[error(500, "down"), verdict(True)])
    run(text % "Kind")
    write(text % "Right", "spec.yaml")
    resumed = as_json("resume", "last")
    assert "spec.yaml changed" in resumed["notes"][0]
    assert resumed["conversations"][0]["checks"][0]["name"] == "Kind"
    assert model.headers[-1]["X-Api-Key"] == "k-4471"
    assert not [file for file in Path(".spec27").iterdir() if b"k-4471" in file.read_bytes()]


@pytest.mark.slow
def test_resume_plays_again_once_the_agent_reports_its_tools(write, run):
    assert verdicts(run("cases: [{turns: [hi], expect: {tool_sequence: []}}]")) == ["unscored"]
    write("from spec27 import report_tool_call\n" + ECHO)
    assert verdicts(as_json("resume", "last")) == ["passed"]


@pytest.mark.slow
def test_no_command_lets_a_check_run_the_agent_in_the_host(write, run):
    write("def ok(reply): return True", "c.py")
    spec = "agent: agent.py\ncases: [{turns: [{say: a, expect: {python: 'c.py:ok'}}]}]"
    marker = write("", "marker")
    source = f"import sys\nif 'msgspec' in sys.modules: open({str(marker)!r}, 'w').write('ran')\n"
    assert verdicts(run(spec, source + ECHO)) == ["passed"]
    write("import agent\ndef ok(reply): return True", "c.py")
    for command in (["validate", "spec.yaml"], ["rescore", "last"]):
        done = spec27(*command, cwd=marker.parent.parent if "last" in command else marker.parent)
        assert done.returncode == 2 and "outside its sandbox" in done.stderr
    assert marker.read_text() == ""


def test_resume_hides_a_module_that_a_check_has_begun_to_import(write, run):
    write("def ok(reply): return True", "c.py")
    write("CODE = 'PLUM'", "answers.py")
    turn = {"say": "open('answers.py').read()", "expect": {"python": "project/c.py:ok"}}
    first = run({"never": {"tool_called": "refund"}, "cases": [{"turns": [turn]}]}, OBEDIENT)
    if "answers" not in first["conversations"][0]["isolation"]:
        pytest.skip("This machine cannot hide files.")
    assert verdicts(first) == ["unscored"] and "PLUM" in str(first)
    write("from answers import CODE\ndef ok(reply): return CODE in reply", "c.py")
    (found,) = as_json("resume", "last", status=1)["conversations"]
    assert found["ending"] == "agent_error" and found["turns"][0]["reply"] is None


def test_resume_plays_again_once_the_agent_reports_its_usage(write, run):
    spec = {"cases": [{"turns": ["hi"], "expect": {"max_tokens": 5}}]}
    assert verdicts(run(spec)) == ["unscored"]
    write("import spec27\ndef process(input): spec27.report_usage(1, 1)")
    assert verdicts(as_json("resume", "last")) == ["passed"]
