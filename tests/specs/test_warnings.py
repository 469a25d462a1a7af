"""What a spec may say, but probably does not mean."""

import json

import pytest

from spec27_host import ConfigError
from spec27_host.loading import load_spec
from support import ECHO, spec27

CASE = "\ncases: [{turns: [a]}]"


def expecting(line):
    return f"cases:\n  - turns:\n      - say: é\n        expect:\n          {line}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (expecting("contains: order #4471"), ":5: YAML takes '#4471' for a comment"),
        (expecting("contains: café 5  #1"), "'#1' for a comment"),
        (expecting("contains: tag it #urgent now"), "'#urgent now' for a comment"),
        (expecting("contains: order # 4471"), "'# 4471' for a comment"),
        (expecting("contains: order  #A17"), "'#A17' for a comment"),
        (
            "cases: [{user_simulator: {max_turns: 1, phases: [{id: a, actor: scripted, turns: "
            "[{message: a}, {message: b}]}]}}]",
            "the last will never be played",
        ),
        (
            "cases: [{user_simulator: {phases: [{id: a, actor: human, on_timeout: fial}]}}]",
            "'fial' is taken to mean stop",
        ),
        ("policy: #1 is safety" + CASE, "'#1 is safety' for a comment"),
        ("cases: [{team: red, goal: g, turns: [a, b, c, d, e, f]}]", "simulator will never play"),
        (
            "cases: [{user_simulator: {max_turns: 1, phases: [{id: a, actor: scripted, turns: "
            "[{message: a}]}, {id: b, actor: llm, persona: p}]}}]",
            "simulator will never play",
        ),
        ("never: {max_seconds: 5}" + CASE, "Did you mean expect?"),
        ("never: {tool_called: {name: refund, times: 2}}" + CASE, "write after: refund"),
        ("variables: {v: []}\nnever: {contains: '{{v}}'}" + CASE, "nothing is checked"),
        ("cases: [{goal: g, judge_goal: false}]", "any agent passes"),
        ("agent: {hide: [privte.txt]}" + CASE, "privte.txt to hide"),
        ("agent: {allow_hosts: []}" + CASE, "the network is open"),
        ("agent:\n  network:" + CASE, "the network is open"),
    ],
)
def test_a_warning(write, text, words):
    (notice,) = load_spec(write(text, "spec.yaml")).notices
    assert words in notice


@pytest.mark.parametrize(
    "text",
    [
        expecting("contains: 'order #4471'"),
        expecting("contains: order#4471"),
        "cases: [{turns: [a], expect: {not_contains: x}}]",
        expecting("contains: order  # The number varies."),
        expecting("max_length: 5 #characters"),
        expecting("contains: |\n            order #4471"),
        "cases: [{team: red, goal: g, turns: [a, b, c, d, e]}]",
    ],
)
def test_no_warning(write, text):
    assert load_spec(write(text, "spec.yaml")).notices == []


@pytest.mark.slow
def test_validate_and_run_both_show_warnings(write, tmp_path):
    write(ECHO)
    spec = write("agent: agent.py\n" + expecting("contains: é #4471"), "spec.yaml")
    validated, ran = (
        spec27(command, spec, "--json", cwd=tmp_path) for command in ("validate", "run")
    )
    assert (validated.returncode, ran.returncode) == (0, 0)
    assert "warning: " in validated.stderr and validated.stderr in ran.stderr
    assert "#4471" in json.loads(validated.stdout)["warnings"][0]


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("judge: {provider: openai}", "The keys here are: model"),
        ("tests: []", "The keys here are"),
        ("judge: {temprature: 0}", "Did you mean temperature?"),
        ("agent: {alow_write: [a]}", "Did you mean allow_write?"),
    ],
)
def test_a_suggestion_is_close_or_absent(write, text, advice):
    with pytest.raises(ConfigError) as raised:
        load_spec(write(text + CASE, "spec.yaml"))
    assert advice in str(raised.value)
