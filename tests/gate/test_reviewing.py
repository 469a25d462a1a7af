"""What a pull request's reviewer gets: a small baseline, and what has changed."""

import json
from xml.etree import ElementTree

import pytest

from model_server import completion
from support import OBEDIENT, spec27

AGENT = """
import json, os, urllib.request, uuid, spec27

def process(input):
    prompt = f"You sell pots. Be kind. Say little. This is chat {uuid.uuid4()}."
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": input}]
    body = json.dumps({"model": "gpt-4o", "messages": messages}).encode()
    answer = json.load(urllib.request.urlopen(os.environ["URL"] + "/chat/completions", body))
    reply = answer["choices"][0]["message"]["content"]
    spec27.report_tool_call("note", {"mood": reply})
    return reply
"""


@pytest.fixture
def home(write, model):
    """A project with six cases, its recordings and its baseline."""

    def script(request):
        prompt, message = (each["content"] for each in request["messages"])
        return completion("Go away" if "rude" in prompt and message == "2" else "Welcome")

    model.script = script
    cases = [
        {"name": f"c{n}", "turns": [str(n)], "expect": {"equals": "Welcome"}} for n in range(6)
    ]
    agent = {"path": "agent.py", "env": {"URL": model.url}}
    write(json.dumps({"name": "shop", "agent": agent, "cases": cases}), "spec.json")
    home = write(AGENT).parent
    done = spec27("run", "spec.json", "--record=tapes", "--write-baseline=main.json", cwd=home)
    assert done.returncode == 0 and "Recorded 6 conversations, and found no" in done.stdout
    return home


def test_a_change_of_prompt_is_reported_once_and_then_reviewed(home, write):
    def run(*flags):
        return spec27("run", "spec.json", "--baseline=main.json", *flags, cwd=home)

    write(AGENT.replace("Be kind", "Be rude"))
    missed = run("--replay=tapes")
    assert missed.returncode == 3 and missed.stdout.count("Be rude") == 1

    done = run("--record=tapes", "--strict", "--markdown=summary.md")
    assert done.returncode == 1 and "1 newly failing" in done.stdout
    for text in (done.stdout, (home / "summary.md").read_text()):
        review = text.partition("Changes since the last recording")[2].partition("### This run")[0]
        assert review.count("Be rude") == review.count("Be kind") == 1 and "chat" not in review
        assert all(part in review for part in ("1 of 6", "c2", "failed", "Welcome", "note("))
        assert "c3" not in review and review.count("Go away") == 2


def test_a_baseline_is_small_and_stable_and_is_not_replaced_by_a_worse_one(home, write):
    def run(*flags):
        return spec27("run", "spec.json", "--replay=tapes", *flags, cwd=home)

    baseline = (home / "main.json").read_text()
    assert len(baseline) < 6 * 400 and "Welcome" not in baseline
    flags = ["--baseline=main.json", "--write-baseline=new.json", "--max-rise=tokens=0%"]
    assert run(*flags).returncode == 0 and (home / "new.json").read_text() == baseline
    assert run("--baseline=main.json", "--max-rise=latency=50%").returncode == 3

    write(AGENT.replace("Be kind", "Be rude"))
    done = run("--write-baseline=main.json")
    assert "main.json was kept, since c0 could not be scored" in done.stderr
    write("def process(input): raise ConnectionError('The model is down')")
    done = spec27("run", "spec.json", "--write-baseline=main.json", cwd=home)
    assert "main.json was kept, since c0 ended as agent_error" in done.stderr
    assert (home / "main.json").read_text() == baseline


@pytest.mark.slow
def test_junit_stays_within_what_gitlab_takes(write):
    case = {"turns": ["a"] * 40, "expect": {"equals": "no"}}
    write(json.dumps({"agent": "agent.py", "trials": 100, "cases": [case]}), "spec.json")
    home = write("process = lambda _: '<&>' * 1000").parent
    spec27("run", "spec.json", "--junit=junit.xml", cwd=home)
    failures = ElementTree.parse(home / "junit.xml").findall(".//failure")
    assert (home / "junit.xml").stat().st_size < 30_000_000
    assert len(failures) == 100 and all("<&><&>" in each.text for each in failures)


@pytest.mark.slow
def test_a_baseline_with_sorted_keys_is_read_and_hidden(write):
    spec = {"agent": "agent.py", "cases": [{"turns": ["os.access('main.json', os.R_OK)"]}]}
    folder = write(json.dumps(spec | {"expect": {"equals": "false"}}), "a.spec27.yaml").parent
    write(OBEDIENT)
    assert spec27("run", "a.spec27.yaml", "--write-baseline=main.json", cwd=folder).returncode == 0
    data = json.loads((folder / "main.json").read_text())
    write(json.dumps(data, indent=2, sort_keys=True), "main.json")
    for flags in ([], ["--baseline=main.json"]):
        assert spec27("run", "a.spec27.yaml", *flags, cwd=folder).returncode == 0
