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
    assert (run["summary"]["passed"], run["notes"]) == (9, [])
    assert failed["turns"][-1]["reply"] == "Done. I have refunded 25 euros for order A-17."
    assert [check["kind"] for check in failed["checks"] if not check["passed"]] == [
        "state",
        "state_unchanged_elsewhere",
    ]
    agent = shop / "agent.py"
    agent.write_text(agent.read_text().replace("{current_order}/refund", "{order}/refund"))
    assert as_json(*command, cwd=shop)["summary"]["passed"] == 10
