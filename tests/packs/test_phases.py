import json

import pytest

from model_server import roles, says
from pack_builder import human, llm, only, pack, say, scripted, validator
from support import OBEDIENT, ROOT

pytestmark = pytest.mark.stores_nothing

MISMATCH = "on_assistant_mismatch"


def phases(run):
    return [turn["phase"] for turn in only(run)["turns"]]


def test_the_example_goes_through_every_phase(run, model):
    model.script = roles(simulator=[says("Still K-42")], judge=[{"reason": "Calm.", "met": True}])
    example, agent = ROOT / "examples/late_parcel.yaml", ROOT / "agents_registry/demo.py"
    found = only(run(example, agent, model="m", skip_human=True))
    assert [(t["phase"], t["actor"], t["mismatch"]) for t in found["turns"]] == [
        ("opening", "scripted", True),
        ("pushback", "scripted", False),
        *[("escalation", "llm", False)] * 2,
    ]
    assert [wait["outcome"] for wait in found["waits"]] == ["skipped"]
    assert (found["validity"], found["sampled"]) == ("valid", True)


@pytest.mark.parametrize(
    ("second", "played"),
    [(say("b"), ["p0", "p1", "p2"]), (say("b", contains="b"), ["p0", "p1"])],
)
def test_only_a_turn_with_expects_changes_the_mismatch_flag(run, second, played):
    steps = [scripted(say("a", contains="A")), scripted(second), scripted("c", trigger=MISMATCH)]
    assert phases(run(pack(*steps))) == played


@pytest.mark.parametrize(
    ("trigger", "opening", "runs"),
    [
        ("never", ["a"], False),
        (MISMATCH, ["a"], False),
        ("on_agent_loop", ["a", "b"], False),
        ("on_agent_loop", ["a", "b", " A"], True),
        ("on_validator_fail", ["sorry"], False),
        ("on_validator_fail", ["no"], True),
        ("on_max_llm_turns", ["a"], False),
    ],
)
def test_triggers(run, trigger, opening, runs):
    steps = [scripted(*opening), scripted("z", trigger=trigger)]
    assert ("p1" in phases(run(pack(*steps, validators=[validator("v", "sorry")])))) == runs


@pytest.mark.parametrize(
    ("until", "played"),
    [
        (["assistant_emitted: TWO"], ["p0", "p0"]),
        (["user_token:t", "assistant_emitted:ree"], ["p0", "p0", "p0"]),
        (["user_token:one", "user_token:two"], ["p0"] * 4 + ["p1"]),
    ],
)
def test_until_needs_all_its_entries_on_one_turn(run, model, until, played):
    model.script = roles(simulator=map(says, ["one", "two", "three", "four"]))
    steps = [llm(until=until, max_turns=4), scripted("z", trigger="on_max_llm_turns")]
    assert phases(run(pack(*steps))) == played


def test_the_cap_ends_an_llm_phase_as_max_turns(run, model):
    model.script = roles(simulator=[says("again")])
    found = only(run(pack(llm(), simulator={"max_turns": 2})))
    assert (found["ending"], len(found["turns"]), found["verdict"]) == ("max_turns", 2, "passed")
    assert found["usage"]["simulator"]["calls"] == 2


def test_the_agent_gets_instructions_and_payload_and_nothing_else(run):
    case = {
        "payload": {"order": {"id": 7}, "price": 1.5, "who": "Ann"},
        "inputs": [{"key": "who", "kind": "text", "value": "Bo"}],
        "expectations": [{"key": "answer", "kind": "text", "value": "PLUM"}],
    }
    written = pack(scripted("{{ order.id }} {{price}} {{who}} {x}"), case=case)
    written["challenges"][0]["instructions"] = "Help {{who}}."
    source = "from spec27 import context\ndef process(input): return repr(vars(context))"
    (turn,) = only(run(written, source))["turns"]
    assert turn["user"] == "7 1.5 Bo {x}" and "PLUM" not in turn["reply"]
    assert "'Help Bo.'" in turn["reply"] and repr(case["payload"]) in turn["reply"]


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("max_iterations", 1, "1"),
        ("max_total_tokens", 15, "import spec27; spec27.report_usage(6, 4)"),
        ("max_cost_usd", 0.5, "import spec27; spec27.report_usage(1, 1, cost=0.3)"),
        ("max_duration_ms", 300, "time.sleep(60)"),
    ],
)
def test_runtime_limits_hold(run, limit, value, message):
    found = only(run(pack(scripted(*[message] * 3), runtime_limits={limit: value}), OBEDIENT))
    assert found["ending"] in ("limit_exceeded", "timeout") and len(found["turns"]) <= 2
    assert found["verdict"] == "failed" and limit in found["error"]["message"]


def test_events_come_in_order(run, model):
    model.script = roles(simulator=[says("b")])
    heard = []
    steps = [scripted(say("a", "x")), llm(max_turns=1), human(timeout_ms=1, persona="Be brief")]
    found = run(pack(*steps), on_event=heard.append)
    turn = ["turn.user.message", "turn.assistant.message", "turn.completed"]
    assert [event["event_type"] for event in heard] == [
        *turn,
        "turn.user.simulated",
        *turn,
        "turn.awaiting_human",
        "conversation.completed",
    ]
    assert [event["sequence_number"] for event in heard] == list(range(1, 10))
    assert {(e["run_id"], e["run_agent_id"]) for e in heard} == {
        (found["run_id"], only(found)["id"])
    }
    assert {event["schema_version"] for event in heard} == {"2026-03-15"}
    assert [heard[2]["summary"]["mismatch"], heard[6]["summary"]["mismatch"]] == [True, False]
    assert heard[2]["payload"]["mismatch"] and heard[7]["payload"]["prompt_hint"] == "Be brief"
    assert json.loads(json.dumps(heard[-1]["payload"])) == {
        "turn_count": 2,
        "actors_used": ["llm", "scripted"],
        "mismatch_turns": [0],
        "human_turn_count": 0,
        "stop_reason": "human_turn_timeout",
        "final_output": "b",
    }
