"""The flags that decide a run's exit status, and the examples for CI."""

import json

import pytest
from shop_project import commands_of, shell

from model_server import completion
from support import ROOT, as_json, spec27

AGENT = """
import os, spec27

def process(input):
    if (tokens := os.environ.get("TOKENS")) and input != os.environ.get("SILENT"):
        spec27.report_usage(int(tokens), 50)
    return "wrong" if input in os.environ.get("BAD", "").split() else input
"""


@pytest.fixture
def home(write):
    """A project with 20 rows, and a baseline in which they all pass."""
    write("input_text,expected_output\n" + "".join(f"{n},{n}\n" for n in range(20)), "rows.csv")
    write("agent: agent.py\ndataset: rows.csv", "s.spec27.yaml")
    home = write(AGENT).parent
    flags = ["--env", "TOKENS=500", "--store", ":memory:", "--json"]
    (home / "main.json").write_text(spec27("run", ".", *flags, cwd=home).stdout, "utf-16")
    return home


def gate(home, *flags, bad="", tokens=500):
    return spec27("run", ".", "--env", f"BAD={bad}", "--env", f"TOKENS={tokens}", *flags, cwd=home)


@pytest.mark.slow
def test_the_minimum_decides_and_unscored_never_helps(home, write):
    assert gate(home, "--min-pass-rate", "0.95", bad="3").returncode == 0
    done = gate(home, "--min-pass-rate", "95%", bad="3 4")
    assert done.returncode == 1 and "18 of 20 passed (90%)" in done.stdout
    write("agent: agent.py\ncases: [{turns: [a], expect: {tool_called: x}}]", "t.spec27.yaml")
    assert gate(home, "--min-pass-rate", "0.95").returncode == 0
    assert gate(home, "--min-pass-rate", "0.95", bad="3").returncode == 3


@pytest.mark.slow
def test_a_regression_fails_whatever_the_minimum(home, write):
    flags = ["--baseline", "main.json", "--min-pass-rate", "0.5"]
    assert gate(home, *flags, bad="1 2 3 4 5").returncode == 1
    done = gate(home, *flags, bad="1 2 3")
    assert done.returncode == 0 and "No clear change" not in done.stdout
    assert "3 cases newly fail. With one trial on each side, that could be chance." in done.stdout
    assert "--trials 2 on both sides" in done.stdout
    assert gate(home, *flags, "--strict", bad="1").returncode == 1
    assert gate(home, "--baseline", "main.json", bad="1").returncode == 1
    # A row is put in above the others, and a second spec joins the run.
    write(
        "input_text,expected_output\nx,x\n" + "".join(f"{n},{n}\n" for n in range(20)), "rows.csv"
    )
    write(AGENT, "renamed.py")
    write("agent: renamed.py\ndataset: rows.csv", "s.spec27.yaml")
    write("agent: agent.py\ncases: [{turns: [a]}]", "t.spec27.yaml")
    found = json.loads(gate(home, *flags, "--json", bad="0").stdout)["gate"]["comparison"]
    assert found["newly_failing"] == ["s/rows-2"]
    assert (found["compared"], len(found["only_in_b"])) == (20, 2)


@pytest.mark.slow
def test_the_trials_that_it_names_do_tell(home):
    gate(home, "--trials", 2)
    done = gate(home, "--trials", 2, "--baseline", "last", "--min-pass-rate", 0, bad="1 2 3")
    assert done.returncode == 1 and "Regression:" in done.stdout


@pytest.mark.slow
def test_a_rise_fails_and_one_that_cannot_be_measured_does_not_pass(home):
    flags = ["--baseline", "main.json", "--max-rise"]
    assert gate(home, *flags, "tokens=20%", "--trials", 2, tokens=610).returncode == 0
    done = gate(home, *flags, "tokens=20%", tokens=500_000)
    assert done.returncode == 1 and "from 550 to 500,050" in done.stdout
    (home / "new.json").write_text(spec27("show", "last", "--json", cwd=home).stdout)
    assert gate(home, *flags, "tokens=20%", tokens="").returncode == 3
    assert gate(home, *flags, "tokens=20%", "--env", "SILENT=3").returncode == 3
    assert gate(home, *flags, "cost=20%").returncode == 3
    compare = ["compare", "main.json", "new.json", "--store", "none.db"]
    found = as_json(*compare, "--max-rise", "tokens=20%,latency=99999%", status=1, cwd=home)
    assert [rise["passed"] for rise in found["rises"]] == [False, True]
    assert as_json(*compare, cwd=home)["verdict"] == "no_clear_change"
    assert not (home / "none.db").exists()


@pytest.mark.slow
def test_bad_flags_and_baselines_are_refused_before_the_run(home, write):
    write('{"cases": 1}', "../other.json")
    write("", "../empty.json")
    for flags, message in [
        ("--min-pass-rate 95", "is not a share"),
        ("--min-pass-rate nan", "is not a share"),
        ("--max-rise tokens=20%", "Add --baseline"),
        ("--baseline main.json --max-rise tokens=0.2", "as in tokens=20%"),
        ("--baseline gone.json", "Cannot read the run gone.json"),
        ("--baseline ../other.json", "is not the JSON of a run"),
        ("--baseline ../empty.json", "is empty"),
        ("--baseline main.json --markdown main.json", "would overwrite"),
        ("--record tapes --markdown tapes/spec/case.json", "would overwrite"),
    ]:
        done = gate(home, *flags.split())
        assert done.returncode == 2 and message in done.stderr, flags
    assert as_json("runs", cwd=home) == []


def test_a_baseline_is_hidden_and_one_of_other_cases_is_no_pass(home, write):
    write("def process(input): return open('main.json').read()")
    write("agent: agent.py\ncases: [{turns: [a]}]", "s.spec27.yaml")
    run = json.loads(gate(home, "--baseline", "main.json", "--min-pass-rate", 0, "--json").stdout)
    assert run["conversations"][0]["ending"] == "agent_error"
    assert run["gate"]["exit_status"] == 3 and "no case in common" in run["notes"][-1]


@pytest.mark.slow
def test_a_file_of_the_first_release_is_a_baseline(tmp_path):
    stored = json.loads((ROOT / "tests/releases/0001.json").read_text())
    runs = [run for run in stored.values() if isinstance(run, dict) and "conversations" in run]
    (tmp_path / "old.json").write_text(json.dumps(runs[0]))
    done = spec27("compare", "old.json", "old.json", "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["difference"] == 0


CALLS_A_MODEL = """
import json, os, urllib.request

def process(input):
    body = {"model": "m", "messages": [{"role": "user", "content": "PROMPT " + input}]}
    url = os.environ["URL"] + "/chat/completions"
    with urllib.request.urlopen(url, json.dumps(body).encode()) as response:
        return json.load(response)["choices"][0]["message"]["content"]
"""


@pytest.mark.parametrize("example", ["github-actions.yml", "gitlab-ci.yml"])
@pytest.mark.slow
def test_the_examples_gate_and_record_again(example, write, model, tmp_path):
    model.script = lambda request: completion("Refunded")
    home = write(CALLS_A_MODEL, "bot/agent.py").parents[1]
    for name in ("a", "b"):
        agent = {"path": "../bot/agent.py", "env": {"URL": model.url}}
        cases = [{"turns": [{"say": name, "expect": {"contains": "Refunded"}}]}]
        write(json.dumps({"agent": agent, "cases": cases}), f"evals/{name}.spec27.yaml")

    def status(*commands):
        return shell(home, *commands).returncode

    remote = tmp_path / "remote.git"
    assert not status(
        "spec27 run evals/ --record tapes --write-baseline main.json",
        f"git init -q --bare {remote}; git init -q; git remote add origin {remote}",
        "git config push.default current",
    )
    asked = len(model.requests)
    assert status(*commands_of(example, "gate")) == 0
    assert "passed" in (home / "summary.md").read_text().splitlines()[0]
    write(CALLS_A_MODEL.replace("PROMPT", "Be brief."), "bot/agent.py")
    assert status(*commands_of(example, "gate")) == 3
    assert len(model.requests) == asked
    assert status(*commands_of(example, "record")) == 0
    assert status(*commands_of(example, "gate")) == 0
