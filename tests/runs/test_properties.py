"""What must be true of any spec."""

import json
import os
import re
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from model_server import error, roles, verdict
from support import spec27, verdicts

# Echoes, after reporting the tool that the message names. "boom" breaks it.
AGENT = """
import spec27

def process(input):
    assert input != "boom"
    if input.startswith("call"):
        spec27.report_tool_call(input[5:], {"n": 1})
    return input
"""
CHECKS = "def raises(reply): raise OSError\ndef short(reply): return len(reply) < 3"
WORSE_TO_BETTER = ["failed", "unscored", "passed"]

words = st.sampled_from(["ok", "no", "PLUM\u20117", "call a", "call b", "ok", "boom", ""])
texts = st.sampled_from(["ok", "PLUM-7", "call"])
conditions = st.one_of(
    st.fixed_dictionaries({"contains": texts}),
    st.fixed_dictionaries({"not_contains": texts}),
    st.fixed_dictionaries({"equals": texts}),
    st.fixed_dictionaries({"python": st.sampled_from(["c.py:raises", "c.py:short"])}),
    st.fixed_dictionaries({"max_tokens": st.just(5)}),
    st.fixed_dictionaries({"tool_called": st.sampled_from(["a", {"name": "b", "after": "a"}])}),
)
turns = st.lists(
    words | st.fixed_dictionaries({"say": words, "expect": conditions}), min_size=1, max_size=3
)
messages = st.fixed_dictionaries(
    {
        "message": words.filter(bool),
        "expects": st.lists(
            st.fixed_dictionaries({"kind": st.just("contains"), "value": texts}), max_size=1
        ),
    }
)
manifests = st.lists(messages, min_size=1, max_size=2).map(
    lambda said: {
        "phases": [
            {
                "id": f"p{n}",
                "actor": "scripted",
                "turns": [turn],
                "trigger": "on_assistant_mismatch" if n else "",
            }
            for n, turn in enumerate(said)
        ]
    }
)
OPTIONAL = {"never": conditions, "expect": conditions, "criteria": st.sampled_from(["Kind", "Odd"])}
cases = st.one_of(
    st.fixed_dictionaries(
        {"turns": turns}, optional=OPTIONAL | {"perturbations": st.just("typos")}
    ),
    st.fixed_dictionaries({"user_simulator": manifests}, optional=OPTIONAL),
)


def examples(count):
    fixtures = [HealthCheck.function_scoped_fixture, HealthCheck.too_slow]
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=fixtures,
    )


def judging(request):
    """The same answer for the same question. It cannot say whether anything is odd."""
    system, record = (message["content"] for message in request["messages"])
    count = len(re.findall(r"^\d+\. ", system, re.M))
    return (
        error(400, "content_filter")
        if "Odd" in system
        else verdict(*['"no"' not in record] * count)
    )


@pytest.fixture
def play(run, write, model):
    write(CHECKS, "c.py")
    agent = write(AGENT)
    model.script = roles(judge=[judging])

    def play(cases, **shared):
        spec = {"agent": "agent.py", "judge": "m", "cases": cases, **shared}
        return run(write(json.dumps(spec), "all.spec27.yaml"), agent)

    return play


@examples(10)
@given(
    st.lists(cases, min_size=8, max_size=8),
    st.fixed_dictionaries({"never": conditions}) | st.just({"policy": "Be kind"}),
)
@pytest.mark.slow
def test_a_further_prohibition_never_improves_a_verdict(play, cases, prohibition):
    before, after = (verdicts(play(cases, **more)) for more in ({}, prohibition))
    ranks = [tuple(map(WORSE_TO_BETTER.index, pair)) for pair in zip(before, after, strict=True)]
    assert all(new <= old for old, new in ranks)


@examples(6)
@given(st.lists(cases, min_size=8, max_size=8), st.permutations(range(8)))
@pytest.mark.slow
def test_the_order_of_cases_changes_nothing(play, cases, order):
    def outcomes(result, positions):
        return sorted(
            (
                positions[int(c["case"].removeprefix("case-")) - 1],
                c["variant"] or "",
                c["verdict"],
                [turn["user"] for turn in c["turns"]],
                [(check["id"], str(check["passed"])) for check in c["checks"]],
            )
            for c in result["conversations"]
        )

    first, second = play(cases), play([cases[index] for index in order])
    assert outcomes(first, range(8)) == outcomes(second, order)
    assert all(first["summary"][key] == second["summary"][key] for key in ("pass_rate", "interval"))


@pytest.mark.slow
@examples(3)
@given(st.lists(cases, min_size=30, max_size=30))
def test_run_rescore_and_pytest_agree(play, tmp_path, cases):
    played = play(cases)
    rescored = json.loads(spec27("rescore", "last", "--json").stdout)
    for key in ("verdict", "score", "checks"):
        assert [c[key] for c in rescored["conversations"]] == [
            c[key] for c in played["conversations"]
        ]

    command = [sys.executable, "-m", "pytest", "-rA", "-p", "spec27_host.pytest_plugin", "project"]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    shown = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    not_passed = {c["case"] for c in played["conversations"] if c["verdict"] != "passed"}
    assert set(re.findall(r"^FAILED \S+::(\S+)", shown, re.M)) == not_passed
    assert len(re.findall(r"^PASSED ", shown, re.M)) == len(cases) - len(not_passed)
