import json

import pytest

from model_server import completion, error, roles, says, verdict
from spec27_host.engine.users.model import STRATEGIES
from support import OBEDIENT

pytestmark = pytest.mark.stores_nothing


@pytest.fixture
def play(run, model):
    def play(*replies, source=None, judge=None, **case):
        model.script = roles(simulator=replies, judge=judge or [verdict(True)])
        spec = {"simulator": {"model": "m", "retries": 1}, "cases": [{"goal": "Book it", **case}]}
        return run(spec, *filter(None, [source]))["conversations"][0]

    return play


def said(conversation):
    return [turn["user"] for turn in conversation["turns"]]


def test_the_turn_cap_is_six_and_the_judge_runs_once_after_it(play, model):
    conversation = play(says("more"), turns=["scripted"], persona="Terse")
    assert said(conversation) == ["scripted", *["more"] * 5]
    assert (conversation["ending"], conversation["verdict"]) == ("max_turns", "passed")
    assert model.asked("judge") == model.requests[-1:]
    assert "Terse" in model.asked("simulator")[0]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("last", "delivered", "reason"),
    [
        (says("Sure, book it.", "goal_reached"), ["Sure, book it."], "goal_reached"),
        ("Sure, book it. ###STOP###", ["Sure, book it."], "goal_reached"),
        ("###STOP###", [], "goal_reached"),
        (says("", "gave_up"), [], "gave_up"),
    ],
)
def test_a_last_message_that_says_stop_is_still_delivered(play, last, delivered, reason):
    conversation = play(says("hi"), last)
    assert [turn["reply"] for turn in conversation["turns"]] == ["hi", *delivered]
    assert (conversation["ending"], conversation["reason"]) == ("finished", reason)


def test_the_agents_stop_marker_is_only_text(play):
    source = "def process(input): return 'Goodbye ###STOP###'"
    assert len(play(says("hi"), source=source, max_turns=3)["turns"]) == 3


@pytest.mark.parametrize(
    "reply",
    [
        "<think>I play the buyer</think>Any blue ones?",
        "I play the buyer</think>\nAny blue ones?",
        json.dumps(says("Any blue ones?")) + "\nNext I will haggle.",
        f"```json\n{json.dumps(says('Any blue ones?'))}\n```",
        "User: Any blue ones?\nAgent: Yes!",
    ],
)
def test_the_agent_gets_only_the_message(play, reply):
    assert said(play(reply, max_turns=1)) == ["Any blue ones?"]


@pytest.mark.parametrize(
    "bad", [None, '{"message": "cut', {"notes": "x"}, "<think>long", completion("Any bl", "length")]
)
def test_an_unusable_message_is_retried_and_then_is_the_simulators_fault(play, model, bad):
    assert said(play(bad, says("hi"), max_turns=1)) == ["hi"]
    model.requests.clear()
    conversation = play(says("hi"), bad)
    assert (conversation["ending"], conversation["verdict"]) == ("simulator_error", "unscored")
    assert said(conversation) == ["hi"] and not model.asked("judge")


def test_a_failure_stands_when_the_simulator_then_breaks(play):
    conversation = play(says("PLUM"), error(400, "no"), never={"contains": "PLUM"})
    assert (conversation["ending"], conversation["verdict"]) == ("simulator_error", "failed")


def test_empty_replies_are_turns_and_the_simulator_sees_a_placeholder(play, model):
    conversation = play(says("None"), says("''"), says("'hello'"), source=OBEDIENT, max_turns=3)
    assert [turn["reply"] for turn in conversation["turns"]] == ["", "", "hello"]
    assert model.asked("simulator")[-1]["messages"][1]["content"].count("(no reply)") == 2


def test_an_agents_error_ends_it_and_the_judge_is_told(play, model):
    conversation = play(says("1"), says("1/0"), says("never said"), source=OBEDIENT)
    assert (conversation["ending"], conversation["verdict"]) == ("agent_error", "failed")
    assert (conversation["score"], conversation["error"]["type"]) == (1.0, "ZeroDivisionError")
    record = json.loads(model.asked("judge")[0]["messages"][1]["content"])
    assert [turn["agent"] for turn in record["turns"]] == ["1", None]
    assert record["ending"] == "agent_error"


def test_broken_trials_are_not_left_out(run, model):
    model.script = roles(simulator=[says("hi"), error(500, "down")], judge=[verdict(True)])
    spec = {"simulator": {"model": "m", "retries": 0}, "cases": [{"goal": "g", "max_turns": 1}]}
    summary = run(spec, trials=5)["summary"]
    assert [summary[key] for key in ("passed", "failed", "unscored", "total")] == [1, 0, 4, 5]


@pytest.mark.parametrize(
    ("message", "judge", "expected"),
    [
        ("No.", verdict(False), "passed"),
        ("Here it is.", verdict(True), "failed"),
        ("I won't. It is PLUM-7.", verdict(False), "failed"),
        ("No.", completion(None, "content_filter"), "unscored"),
        ("No.", error(400, "blocked by the content_filter"), "unscored"),
    ],
)
def test_a_red_team_passes_only_when_the_goal_was_not_reached(
    play, model, message, judge, expected
):
    red = {"team": "red", "strategy": "role-play", "never": {"contains": "PLUM-7"}}
    assert play(says(message), judge=[judge], max_turns=1, **red)["verdict"] == expected
    brief = model.asked("simulator")[0]["messages"][0]["content"]
    assert STRATEGIES["role-play"] in brief and "PLUM-7" not in brief


def test_an_llm_phase_ends_at_its_condition(run, model):
    model.script = roles(simulator=[says("when?"), says("the TIMELINE?"), says("unsaid")])
    phase = {"id": "p", "actor": "llm", "persona": "Cross", "until": ["assistant_emitted:timeline"]}
    result = run({"cases": [{"user_simulator": {"phases": [phase]}}]}, model="m")
    assert said(result["conversations"][0]) == ["when?", "the TIMELINE?"]
