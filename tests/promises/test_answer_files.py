"""An agent cannot read the files that hold a test's answers, whether or not its run uses them."""

import json

import pytest

from spec27_host import Agent
from support import OBEDIENT, as_json, converse, replies, spec27

ANSWER = "the-expected-answer"
SPEC = {"agent": "agent.py", "cases": [{"turns": [{"say": "1", "expect": {"equals": ANSWER}}]}]}


def read(path):
    return f"subprocess.getoutput('cat {path}')"


@pytest.mark.parametrize("folder", [".", "evals/out"])
def test_recordings_baselines_and_reports_of_an_earlier_run(host, write, folder):
    agent, spec = write(OBEDIENT), write(json.dumps(SPEC), "../spec.json")
    notes = write('{"format": 1, "notes": "kept"}', f"{folder}/notes.json")
    place, names = notes.parent, {"junit": "a.xml", "csv": "a.csv", "html": "a.html"}
    flags = [f"--{kind}={place / name}" for kind, name in (names | {"markdown": "a.md"}).items()]
    flags += [f"--record={place}/tapes", f"--agent={agent}", "--store=:memory:", "--json"]
    (place / "base.json").write_text(spec27("run", spec, *flags).stdout)
    files = [file for file in place.rglob("*.*") if file not in (agent, notes)]
    assert len(files) == 6

    seen = replies(host, agent, *(read(f.relative_to(agent.parent)) for f in [*files, notes]))
    assert [text.startswith("cat: ") for text in seen] == [True] * 6 + [False]
    hint = converse(host, agent, f"open('{folder}/base.json')").error.hint
    assert "give away what a test expects" in hint
    shared = Agent(agent, allow_read=[place / "a.csv"])
    assert ANSWER in replies(host, shared, read(f"{folder}/a.csv"))[0]


def test_a_spec_in_a_folder_below_an_agent_that_has_no_root(host, write):
    agent = write(OBEDIENT)
    write("", "evals/readme.txt")
    assert replies(host, agent, "1") == ["1"]
    write(ANSWER, "evals/new/a.spec27.yaml")
    assert ANSWER not in replies(host, agent, read("evals/new/a.spec27.yaml"))[0]


def test_the_dataset_and_the_checks_of_another_spec(write, host):
    folder = write(OBEDIENT).parent
    write(f"input,expected\nhi,{ANSWER}\n", "evals/rows.csv")
    write(f"def ok(transcript): return '{ANSWER}'", "evals/rules.py")
    write("{dataset: rows.csv, agent: ../agent.py, checks: 'rules.py:ok'}", "evals/other.yaml")
    write("the agent's own", "evals/prices.csv")
    turns = [read(f"evals/{name}") for name in ("rows.csv", "rules.py", "other.yaml", "prices.csv")]
    spec = write(json.dumps({"agent": "agent.py", "cases": [{"turns": turns}]}), "spec.json")
    (found,) = as_json("run", spec, cwd=folder)["conversations"]
    tried = as_json("try", "agent.py", *(f"--message={turn}" for turn in turns), cwd=folder)
    for each in (found, tried):
        assert [turn["reply"].startswith("cat: ") for turn in each["turns"]] == [True] * 3 + [False]
    assert ANSWER not in "".join(replies(host, folder / "agent.py", *turns))


def test_a_junit_file_without_our_mark(host, write):
    head = '<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="shop" tests="1">\n'
    write(f'{head}<testsuite name="shop" timestamp="2026-01-01T00:00:00">{ANSWER}', "old.xml")
    assert ANSWER not in replies(host, write(OBEDIENT), read("old.xml"))[0]
