import json

import pytest

import spec27 as kit
from model_server import roles, verdict
from spec27_host import Agent
from support import OBEDIENT, OBEDIENT_JS, converse, needs_node, spec27

PROFILE = """
from spec27 import Artifact, Completed, InputRequired, Skill

class Profile(Skill):
    def on_request(self, state, progress, content):
        state.task.save("name", content)
        state.set_slot("email")
        return InputRequired("What is your email?")

    def on_input_received(self, state, progress, content):
        profile = {"name": state.task.load("name"), state.slot: content}
        state.clear_slot()
        progress.send_update("Saving")
        return Completed("Done", artifacts=[Artifact.from_json("profile.json", profile)])

process = Profile()
"""
# Each message is the body of a handler.
SCRIPTED = """
from spec27 import *

class Scripted(Skill):
    def on_request(self, state, progress, content):
        return eval(f"({content},)[-1]", globals(), locals())
    on_input_received = on_request

process = Scripted()
"""


def test_the_kits_public_names():
    assert " ".join(kit.__all__) == (
        "Artifact Completed Failed InputRequired Progress Rejected Skill State context "
        "drop_greeting gather_messages report_tool_call report_usage"
    )


@pytest.mark.parametrize(
    "source",
    [
        PROFILE,
        PROFILE.replace("def on_input", "async def on_input").replace(
            "progress.", "await progress."
        ),
        "import enum\nSlot = enum.Enum('Slot', 'email')"
        + PROFILE.replace('("email")', "(Slot.email)"),
    ],
)
def test_a_skill_fills_its_slot_and_then_starts_a_new_task(host, write, source):
    events = []
    with host.conversation(Agent(write(source)), on_event=events.append) as chat:
        for message in ("Ada", "a@b.c", "Bob"):
            chat.send(message)
    asked, done, again = chat.transcript.to_dict()["turns"]
    assert asked["task"] == {
        "state": "input-required",
        "slot": "email",
        "artifacts": [],
        "progress": [],
    }
    assert (done["reply"], done["task"]["state"], done["task"]["slot"]) == (
        "Done",
        "completed",
        None,
    )
    assert done["task"]["artifacts"][0]["content"] == {"name": "Ada", "email": "a@b.c"}
    assert (
        done["task"]["progress"] == [e.text for e in events if e.type == "progress"] == ["Saving"]
    )
    assert again["task"] == asked["task"]


@pytest.mark.parametrize("final", ["Completed", "Failed", "Rejected"])
def test_only_the_session_outlives_a_task(host, write, final):
    transcript = converse(
        host,
        write(SCRIPTED),
        "state.task.save('k', 1), state.session.save('k', 2), InputRequired('?', slot='s')",
        f"{final}(state.slot)",
        "Completed(repr([state.task.load('k'), state.session.load('k'), state.slot]))",
    )
    assert [turn.reply for turn in transcript.turns] == ["?", "s", "[None, 2, None]"]
    assert transcript.turns[1].task.state == final.lower()


def test_a_handler_that_raises_leaves_state_as_it_was(host, write):
    flaky = (
        "state.task.save('k', state.task.load('k') + [1]), state.session.save('k', 1), "
        "state.set_slot(state.slot + '!'), 1 / calls.pop(), "
        "InputRequired(repr(state.task.load('k')))"
    )
    start = "state.task.save('k', []), InputRequired('?', slot='s')"
    turn = converse(host, write(SCRIPTED + "calls = [1, 0]"), start, flaky, retries=1).turns[1]
    assert (turn.reply, turn.task.slot, len(turn.attempts)) == ("[1]", "s!", 1)


@pytest.mark.parametrize(
    ("source", "message", "words"),
    [
        (SCRIPTED, "'text'", "Return InputRequired"),
        (SCRIPTED, "state.task.save('k', {1})", "only JSON"),
        (SCRIPTED.replace("= Scripted()", "= Scripted"), "", "make an instance"),
        (SCRIPTED.replace("process = Scripted()", ""), "", "process = Scripted()"),
    ],
)
def test_mistakes_name_the_remedy(host, write, source, message, words):
    assert words in converse(host, write(source), message).error.message


def test_a_skill_with_no_second_handler_fails_its_task(host, write):
    path = write(SCRIPTED.replace("on_input_received = on_request", ""))
    assert converse(host, path, "InputRequired('?')", "x").turns[1].task.state == "failed"


def test_secrets_are_masked_in_all_that_is_reported(host, write):
    message = (
        "progress.send_update(KEY), report_tool_call('t', {KEY: [KEY]}), "
        "Completed(artifacts=[Artifact.from_json('j', KEY), Artifact('b', KEY.encode(), 'x/y')])"
    )
    path = write(SCRIPTED + "import os; KEY = os.environ['KEY']")
    with host.conversation(Agent(path), secrets={"KEY": "made-up-key"}) as chat:
        turn = chat.send(message)
    assert [artifact.content for artifact in turn.task.artifacts] == ["***", "Kioq"]
    assert "made-up" not in str(turn)


def test_try_shows_the_task(write):
    shown = spec27("try", write(PROFILE), "-m", "Ada", "-m", "a@b.c").stdout
    assert "task input-required, slot email" in shown and 'artifact profile.json: {"name"' in shown


def test_expect_checks_the_task(run):
    cases = [
        {"turns": [{"say": "Ada", "expect": {"task_state": "input-required", "slot": s}}]}
        for s in ("email", "phone")
    ]
    right, wrong = run({"cases": cases}, PROFILE)["conversations"]
    assert (right["verdict"], wrong["checks"][1]["reason"]) == ("passed", "It was email.")


@pytest.mark.parametrize(
    ("name", "source", "report"),
    [
        (
            "a.py",
            OBEDIENT + "from spec27 import *",
            "report_tool_call('refund', {'n': 1}); report_usage(3, 4, 0.5)",
        ),
        pytest.param(
            "a.mjs",
            OBEDIENT_JS,
            "spec27.reportToolCall('refund', {n: 1});"
            "spec27.reportUsage({inputTokens: 3, outputTokens: 4, cost: 0.5})",
            marks=needs_node,
        ),
    ],
)
def test_tool_calls_and_tokens_reach_checks_the_judge_and_the_totals(
    run, write, model, name, source, report
):
    model.script = roles(judge=[verdict(True)])
    turn = {
        "say": report,
        "expect": {"tool_called": "refund", "not_tool_called": "x", "max_tokens": 6},
    }
    case = {"turns": [turn, report], "never": {"tool_called": "refund"}, "criteria": "Careful"}
    result = run({"agent": {"tools": "x"}, "cases": [case]}, write(source, name), model="m")
    checks = result["conversations"][0]["checks"]
    assert [check["passed"] for check in checks] == [False, True, True, False, True]
    assert result["summary"]["usage"]["agent"] == {
        "calls": 2,
        "input_tokens": 6,
        "cost_is_lower_bound": False,
        "output_tokens": 8,
        "cost": 1,
    }
    assert '"name": "refund"' in json.dumps(
        json.loads(model.requests[-1]["messages"][1]["content"])
    )


def test_a_flood_of_reports_is_stopped(host, shared):
    flood = "import spec27\nwhile True: spec27.report_usage()"
    assert converse(host, shared(OBEDIENT), flood, max_message=1).reason == "max_message"
