"""`spec27 import`: storing, scoring and writing cases."""

import json

import pytest
from test_reading_logs import OPENAI, say

from model_server import error, roles, verdict
from support import ECHO, as_json, reasons, spec27, verdicts

pytestmark = pytest.mark.slow

CHAT = [say("user", "Hi {{name}}"), say("assistant", "Use PLUM-7"), say("user", "no")]


@pytest.fixture
def log(write):
    def log(*conversations, spec=None):
        lines = [each if isinstance(each, str) else json.dumps(each) for each in conversations]
        if spec is not None:
            write(json.dumps(spec), "s.yaml")
        return write("\n".join(lines), "log.jsonl").parent

    return log


def test_without_a_spec_nothing_passes_and_rescore_scores_it_later(log):
    home = log(OPENAI, "oops", {"id": "x", "messages": CHAT}, spec={"never": {"contains": "PLUM"}})
    done = spec27("import", "log.jsonl", cwd=home)
    assert done.returncode == 0 and "log.jsonl:2: This is not JSON" in done.stderr
    run = as_json("show", "last", cwd=home)
    assert [(c["case"], c["verdict"]) for c in run["conversations"]] == [
        ("log-1", "unscored"),
        ("x", "unscored"),
    ]
    run = as_json("rescore", "last", "--spec", "s.yaml", status=1, cwd=home)
    assert verdicts(run) == ["passed", "failed"] and run["skipped"] == 1
    assert "was imported" in spec27("shrink", "last", "-o", "x.yaml", cwd=home).stderr


def test_shared_checks_score_it_with_no_agent_and_no_pass_without_evidence(log):
    spec = {"agent": "gone.py", "cases": [{"turns": ["a"], "never": {"contains": "Done"}}]}
    spec |= {"expect": {"regex": "Done|Use"}, "never": {"tool_called": "refund"}}
    command = ["import", "log.jsonl", "--spec", "s.yaml"]
    run = as_json(*command, status=1, cwd=log(OPENAI, CHAT, CHAT[:1], spec=spec))
    assert verdicts(run) == ["failed", "passed", "unscored"]
    assert run["summary"]["latency"] is None
    run = as_json(*command, status=3, cwd=log(CHAT))
    assert "may have left them out" in reasons(run)[0]
    limits = {"expect": {"max_seconds": 9, "max_tokens": 9, "max_cost": 9}}
    (result,) = as_json(*command, status=3, cwd=log(CHAT, spec=limits))["conversations"]
    assert [check["passed"] for check in result["checks"]] == [None] * 3
    home = log(CHAT, "oops", spec={"expect": {"contains": "Use"}})
    assert verdicts(as_json(*command, "--junit", "j.xml", status=3, cwd=home)) == ["passed"]
    assert 'errors="1"' in (home / "j.xml").read_text()
    assert spec27(*command, "--min-pass-rate", 0.6, cwd=home).returncode == 3
    done = spec27(*command, cwd=log(CHAT, spec={"cases": [{"turns": ["a"]}]}))
    assert done.returncode == 2 and "no checks at its top" in done.stderr


def test_the_judge_sees_tool_calls_and_resume_asks_it_again(log, model):
    home = log(OPENAI, spec={"criteria": "Refunds", "judge": {"model": "m", "retries": 0}})
    model.script = roles(judge=[error(500, "down")])
    options = {"cwd": home, "env": model.env}
    assert verdicts(as_json("import", "log.jsonl", "--spec", "s.yaml", status=3, **options))
    model.script = roles(judge=[verdict(True)])
    assert verdicts(as_json("resume", "last", **options)) == ["passed"]
    assert '"A-17"' in model.asked("judge")[-1]["messages"][1]["content"]


def test_a_document_that_breaks_off_passes_no_gate(log, write):
    home = log(spec={"expect": {"contains": "Use"}})
    write(json.dumps([CHAT] * 30, indent=1)[:-9], "cut.json")
    command = ["import", "cut.json", "--spec", "s.yaml", "--min-pass-rate", 0.5]
    assert as_json(*command, status=3, cwd=home)["summary"]["passed"] == 29


def test_a_secret_is_checked_and_not_stored(log, write):
    write("API_KEY=sk-made-up-0123456789", "bot/.env")
    spec = {"agent": {"path": "bot/a.py", "secrets": "CODE"}, "never": {"regex": r"PLUM-\d"}}
    home = log([*CHAT, say("assistant", "sk-made-up-0123456789")], spec=spec)
    env = {"CODE": "PLUM-7"}
    run = as_json("import", "log.jsonl", "--spec", "s.yaml", status=1, cwd=home, env=env)
    assert "PLUM-7" not in json.dumps(run) and "sk-made" not in json.dumps(run)
    assert not any(b"PLUM-7" in file.read_bytes() for file in (home / ".spec27").iterdir())


@pytest.mark.parametrize("name", ["cases.yaml", "cases.json"])
def test_the_written_cases_play_the_users_messages(log, write, name):
    write(ECHO)
    spec = {"agent": "agent.py", "never": {"contains": "A-17"}}
    home = log([say("assistant", "Welcome"), *CHAT], OPENAI, [say("assistant", "Hm")], spec=spec)
    done = spec27("import", "log.jsonl", "--spec", "s.yaml", "-o", f"out/{name}", cwd=home)
    assert "Wrote 2 of 3" in done.stderr
    run = as_json("run", "out", status=1, cwd=home)
    assert [turn["reply"] for turn in run["conversations"][0]["turns"]] == ["Hi {{name}}", "no"]
    assert verdicts(run) == ["passed", "failed"]
    assert "--force" in spec27("import", "log.jsonl", "-o", f"out/{name}", cwd=home).stderr


def test_a_log_that_forks_share_reads_as_its_parts_do(log):
    part = [OPENAI, "oops", CHAT, {"messages": CHAT[:1]}, {"what": 1}]
    spec = {"expect": {"regex": "Done|Use"}, "never": {"tool_called": "refund"}}

    def imported(copies):
        home = log(*part * copies, spec=spec)
        run = as_json("import", "log.jsonl", "--spec", "s.yaml", status=1, cwd=home)
        return run["skipped"], [
            (c["verdict"], c["checks"], c["turns"]) for c in run["conversations"]
        ]

    skipped, conversations = imported(1)
    assert imported(1500) == (skipped * 1500, conversations * 1500)
