"""Specs, recordings and a baseline that were written for commit ee51e90 still work.

`recordings/` and `baseline.json` come from one `spec27 run shop.yaml --record DIR --json`.
`recordings-2/` and `baseline-1.json` come from one with `--write-baseline`, in today's formats.
`totals-1.bin` holds the totals of `baseline.json`, as a store keeps those of a large run.
"""

import json
import shutil

import pytest
from pinned_project import HERE, Project
from test_old_stores import results

from spec27_host.records.figures import case_totals
from spec27_host.runs.comparisons import played_run
from support import verdicts

SPECS = sorted(path.name for path in (HERE / "every_key").glob("*.yaml"))


@pytest.fixture
def project(tmp_path, model):
    return Project(tmp_path, model)


@pytest.mark.slow
def test_specs_that_use_every_key_are_valid(project):
    for path in (HERE / "every_key").glob("*.*"):
        (project.folder / path.name).write_text(project.from_pinned(path.read_text()))
    project.env["SHOP_KEY"] = "made-up-shop-key"
    counts = {name: len(project.ask("validate", name, "--json")["cases"]) for name in SPECS}
    assert counts == {"agents.yaml": 1, "cases.yaml": 8, "shared.yaml": 1}


@pytest.mark.slow
def test_recordings_replay_without_a_model(project, model):
    shutil.copytree(HERE / "recordings", project.folder / "tapes")
    run = project.ask("run", "shop.yaml", *project.model_flags, "--replay", "tapes", "--json")
    recorded = json.loads((HERE / "baseline.json").read_text())
    assert results(run) == results(recorded)
    assert run["summary"]["usage"].keys() == {"agent", "simulator", "judge"}
    assert (run["summary"]["replayed"], model.requests) == (3, [])


@pytest.mark.slow
def test_a_baseline_file_gates_a_run_and_is_compared(project):
    baseline = HERE / "baseline.json"
    spec = project.folder / "shop.yaml"
    # Only its digest in the baseline can pair a case that has been renamed.
    spec.write_text(spec.read_text().replace("name: refunds", "name: renamed"))
    gate = ["--baseline", baseline, "--strict", "--max-rise", "tokens=1%"]
    run = project.ask("run", "shop.yaml", *project.model_flags, *gate, "--json")
    assert run["gate"]["comparison"]["compared"] == 2

    backend = project.folder / "orders.py"
    backend.write_text(backend.read_text().replace('] = "refunded"', '] = "lost"'))
    project.ask("run", "shop.yaml", *project.model_flags, status=1)
    found = project.ask("compare", baseline, "last", "--strict", "--json", status=1)
    assert (found["newly_failing"], found["only_in_a"]) == (["renamed"], [])


@pytest.mark.slow
def test_recordings_of_format_2_pass_the_gate_of_their_baseline(project, model):
    for path in (HERE / "recordings-2").glob("*/*.json"):
        (copy := project.folder / "tapes/shop" / path.name).parent.mkdir(
            parents=True, exist_ok=True
        )
        copy.write_text(project.from_pinned(path.read_text()))
    gate = ["--replay", "tapes", "--baseline", HERE / "baseline-1.json"]
    run = project.ask("run", "shop.yaml", *project.model_flags, *gate, "--json")
    assert verdicts(run) == verdicts(json.loads((HERE / "baseline-1.json").read_text()))
    assert run["gate"]["comparison"]["compared"] == 2
    assert (run["summary"]["replayed"], model.requests) == (3, [])


def test_stored_totals_mean_what_they_did_or_are_worked_out_again():
    today = played_run.from_file(str(HERE / "baseline.json")).totals()
    pinned = [case_totals.unpack(path.read_bytes()) for path in HERE.glob("totals-*.bin")]
    assert [each for each in pinned if each is not None] == [today]
