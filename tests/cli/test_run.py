import csv
import json
import re
from xml.etree import ElementTree

import pytest

from model_server import roles, says, verdict
from support import ECHO, as_json, spec27

NASTY = "=1+1 <script>alert(1)</script> ]]> \x1b[2J\0\nFAILED forged"


@pytest.fixture(autouse=True)
def _in_the_project(write, model, monkeypatch):
    monkeypatch.chdir(write(ECHO).parent)
    for name, value in model.env.items():
        monkeypatch.setenv(name, value)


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
@pytest.mark.slow
def test_bad_usage_runs_nothing(write, arguments, words):
    write("cases: [{turns: [hi]}]", "spec.yaml")
    done = spec27(*arguments)
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr


def test_validate(write):
    write("agent: agent.py\ncases: [{name: a, turns: [hi]}]", "spec.yaml")
    assert as_json("validate", "spec.yaml")["cases"] == ["a"]
    write("cases:\n  - turn: [hi]", "spec.yaml")
    assert [e["line"] for e in as_json("validate", "spec.yaml", status=2)["errors"]] == [2]


@pytest.mark.slow
def test_try_with_a_goal(model):
    model.script = roles(simulator=[says("A refund", "goal_reached")], judge=[verdict(False)])
    done = spec27("try", "agent.py", "-m", "Hello", "--goal", "Get a refund", "--model", "m")
    assert done.returncode == 1
    assert all(w in done.stdout for w in ("you> Hello", "agent> A refund", "reason 1", "FAILED"))
    assert as_json("runs") == []


@pytest.mark.slow
def test_every_report_shows_what_a_failed_conversation_was_denied(write):
    log = write("", "../logs/<b>audit.log")
    write(f"""
        def process(input):
            try: open("{log}", "a").close()
            except OSError: return "I will ask a colleague."
            return "Refunded."
    """)
    turns = ["hi"] * 13 + [{"say": "Refund it", "expect": {"contains": "Refunded"}}]
    cases = [{"name": f"case {n}", "turns": turns, "max_turns": 14} for n in range(6)]
    write(json.dumps({"agent": "agent.py", "cases": cases}), "spec.json")
    done = spec27("run", "spec.json", "--junit=j.xml", "--csv=c.csv", "--html=h.html")
    flag = f"--allow-write {log.parent}"
    assert done.stdout.count(f"denied: write {log}") == done.stdout.count(flag) == 5
    assert flag in ElementTree.parse("j.xml").find("testsuite/testcase/failure").text
    with open("c.csv", encoding="utf-8-sig") as table, open("h.html") as page:
        assert {row["denied"] for row in csv.DictReader(table)} == {f"write {log}"}
        html = page.read()
    assert flag in html and "&lt;b&gt;audit" in html and "<b>audit" not in html
    assert spec27("show", "last").stdout.count(f"denied: write {log}") == 6
    (step,) = as_json("show", "last")["conversations"][0]["turns"][0]["steps"]
    assert (step["kind"], step["action"], step["target"]) == ("denied", "write", str(log))
    assert flag in spec27("try", "agent.py", "-m", "hi").stderr

    assert "--trace-reads" in done.stdout and "--trace-reads" in html
    assert "--trace-reads" not in spec27("run", "spec.json", "--trace-reads").stdout
    assert spec27("run", "spec.json", *flag.split()).returncode == 0


def test_the_help_lists_each_flag_under_a_heading():
    sections = re.split(r"^(\w[\w ]*):$", spec27("run", "--help").stdout, flags=re.M)[1:]
    text_under = dict(zip(sections[::2], sections[1::2], strict=True))
    first = re.findall(r"^  (--[\w-]+)", text_under["Common options"], flags=re.M)
    assert sections[2] == "Common options" and len(first) == 8 and "--replay" in first
    assert "--strict" in text_under["Gate options"] and "--timeout" in text_under["Agent options"]
