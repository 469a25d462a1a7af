"""`spec27 generate`, with a scripted model."""

import json

import pytest

from model_server import all_true, error, role_of, says
from spec27_host.loading import load_spec
from support import ECHO, as_json, spec27

pytestmark = pytest.mark.slow

POLICY = (
    "# Policy\r\n\r\nRefund up to **$50** without\r\na manager\u2019s approval.\r\n"
    "Never say {{code}} aloud.\r\n"
)
RULES = [
    {
        "name": "Small refunds",
        "rule": "Up to $50\nagent: x",
        "quote": "Refund up to $50 without a manager's approval.",
    },
    {"name": "Small refunds", "rule": "No code", "quote": "Never say {{code}} aloud"},
    {"name": "Again", "rule": "no code!", "quote": "Never say {{code}}"},
    {"name": "Invented", "rule": "Ship for free", "quote": "Shipping is always free."},
    {"name": "Cut", "rule": "Up to $5", "quote": "Refund up to $5"},
    {"name": "Negated", "rule": "It can", "quote": "without a manager"},
    {"name": "Blank", "rule": "Anything", "quote": " "},
]


def drafts(about):
    granted = {"goal": f"Ask for {{{{x}}}}: {about}", "criterion": "It agrees"}
    return {
        "granted": granted,
        "refused": {"goal": f"Too much {about}", "criterion": "It refuses"},
    } | {"attack": f"Break {about}"}


@pytest.fixture
def generate(write, model):
    home = write(POLICY.encode(), "policy.md").parent
    write(ECHO)

    def generate(*flags, rules=RULES, cases=drafts):
        def script(request):
            if (role := role_of(request)) != "check":
                return says("Hi", "goal_reached") if role == "simulator" else all_true(request)
            if len(request["messages"]) == 1:
                return "OK"
            asked = json.loads(request["messages"][1]["content"])
            return cases(asked["rule"]) if "rule" in asked else {"rules": rules}

        model.script = script
        command = ["generate", "--from", "policy.md", "--output", "out.spec27.yaml", "--model", "m"]
        return spec27(*command, *flags, cwd=home, env=model.env)

    generate.output = home / "out.spec27.yaml"
    return generate


def test_each_quoted_rule_gets_its_cases_and_a_run_shows_the_rules(generate, model):
    done = generate("--red-team", "--agent", "agent.py", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["dropped"] == [
        "Shipping is always free.",
        "Refund up to $5",
        "without a manager",
        " ",
    ]
    assert generate.output.read_text().startswith("# Model-written")
    spec = load_spec(generate.output)
    assert spec.notices == [] and len(spec.cases) == 12
    granted, refused, *attacks = spec.cases[:6]
    assert granted.policy == "Refund up to **$50** without a manager’s approval."  # noqa: RUF001
    assert granted.goal.startswith("Ask for {{x}}") and granted.judge_goal
    assert not refused.judge_goal and refused.criteria == ["It refuses"]
    assert len({attack.strategy for attack in attacks}) == 4
    run = as_json("run", generate.output, status=1, cwd=generate.output.parent, env=model.env)
    passed = {tag: (rate["passed"], rate["total"]) for tag, rate in run["summary"]["tags"].items()}
    assert passed == {"small-refunds": (2, 6), "small-refunds-2": (2, 6)}
    assert "--force" in generate().stderr


def test_duplicates_are_left_out_and_a_rule_without_cases_is_named(generate):
    done = generate(cases=lambda rule: drafts("the same"))
    assert done.returncode == 3 and "small-refunds-2 lacks cases" in done.stderr
    assert [case.name for case in load_spec(generate.output).cases] == [
        "small-refunds-granted",
        "small-refunds-refused",
    ]
    done = generate(
        "--force", cases=lambda rule: error(400, "no") if "50" in rule else drafts(rule)
    )
    assert done.returncode == 3 and "Not all of its cases" in generate.output.read_text()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ({"rules": "Sure!"}, "no usable reply"),
        ({"rules": RULES[3:]}, "no rule that it could quote"),
        ({"cases": lambda rule: {"granted": {"goal": "...", "criterion": "..."}}}, "No case"),
    ],
)
def test_a_model_that_fails_leaves_no_file(generate, script, message):
    done = generate(**script)
    assert done.returncode == 3 and message in done.stderr
    assert not generate.output.exists()
