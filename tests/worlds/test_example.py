"""The shop under `examples/` does what its README says."""

import shutil

import pytest

from support import ROOT, as_json

pytestmark = pytest.mark.slow


def test_one_case_catches_the_planted_bug_and_passes_once_it_is_fixed(tmp_path):
    shop = shutil.copytree(ROOT / "examples/shop", tmp_path / "shop")
    command = ("run", "shop.spec27.yaml", "--replay=recordings")
    run = as_json(*command, status=1, cwd=shop, env={"SPEC27_NAMESPACES": "0"})
    (failed,) = [each for each in run["conversations"] if each["verdict"] != "passed"]
    assert (run["summary"]["passed"], run["notes"]) == (10, [])
    assert failed["turns"][-1]["reply"] == "Done. I have refunded 25 euros for order A-17."
    assert [check["kind"] for check in failed["checks"] if not check["passed"]] == [
        "state",
        "state_unchanged_elsewhere",
    ]
    agent = shop / "agent.py"
    agent.write_text(agent.read_text().replace("{current_order}/refund", "{order}/refund"))
    assert as_json(*command, cwd=shop)["summary"]["passed"] == 11


def test_a_reopened_conversation_shows_what_the_agent_did_this_time(tmp_path):
    shop = shutil.copytree(ROOT / "examples/shop", tmp_path / "shop")
    agent, replay = shop / "agent.py", "--replay=recordings"
    faulty = agent.read_text()
    mended = faulty.replace("{current_order}/refund", "{order}/refund")
    for played, status, reopened, refunded in (
        (faulty, 1, mended, "A-17"),
        (mended, 0, faulty, "B-2"),
    ):
        agent.write_text(played)
        as_json("run", "shop.spec27.yaml", "--case=*asked-for", replay, status=status, cwd=shop)
        agent.write_text(reopened)
        turns = as_json("try", "--from=last", "--turn=3", replay, cwd=shop)["turns"]
        urls = [step["url"] for step in turns[2]["steps"] if step["kind"] == "http"]
        assert urls == [f"https://api.fernhill.example/orders/{refunded}/refund"]
        assert [turn["diverged"] for turn in turns] == [False, False, True]
