"""Commands still print every key in `output-keys.json`. They may print more.

That file has, for each command, the path of each object in its output and that object's keys.
"""

import csv
import json

import pytest
from pinned_project import HERE, Project

from support import spec27

pytestmark = pytest.mark.slow

USERS_DATA = {"request", "response", "arguments", "result", "state", "before", "after"}
KEYED_BY_NAME = {"agents", "categories", "tags", "specs", "kinds"}
PRINT_A_RUN = ["show", "rescore", "resume"]


def key_paths(value, path=""):
    """Yield the path of each object in a JSON value, with each of its keys."""
    name = path.rpartition(".")[2]
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{path}[]")
    elif isinstance(value, dict) and name in KEYED_BY_NAME:
        for item in value.values():
            yield from key_paths(item, f"{path}.*")
    elif isinstance(value, dict) and name not in USERS_DATA:
        for key, item in value.items():
            yield path or ".", key
            yield from key_paths(item, f"{path}.{key}")


def check(outputs):
    pinned = json.loads((HERE / "output-keys.json").read_text())
    lost = {}
    for command, output in outputs.items():
        paths = pinned["run" if command in PRINT_A_RUN else command]
        wanted = {(path, key) for path, keys in paths.items() for key in keys.split()}
        lost[command] = sorted(wanted - set(key_paths(output)))
    assert {command: keys for command, keys in lost.items() if keys} == {}


@pytest.fixture
def project(tmp_path, model):
    return Project(tmp_path, model)


def test_commands_that_print_a_run(project):
    ask, specs = project.ask, ["shop.yaml", "red.yaml", "odd.yaml", "person.yaml"]
    run = ask("run", *specs, *project.model_flags, "--skip-human", "--json", status=1)
    outputs = {"run": run, "show": ask("show", "last", "--json"), "runs": ask("runs", "--json")}
    outputs["rescore"] = ask("rescore", "last", "--json", status=1)
    outputs["resume"] = ask("resume", "last", "--json", status=1)
    outputs["show CONVERSATION"] = ask("show", run["conversations"][0]["id"], "--json")
    outputs["review queue"] = (queued,) = ask("review", "queue", "--json")
    ask("review", "add", queued["run_agent_id"], "--score", 2)
    outputs["review agreement"] = ask("review", "agreement", "--json")
    outputs["import"] = ask("import", "log.jsonl", "--spec", "rules.yaml", "--json", status=1)
    check(outputs)


def test_commands_that_compare_shrink_and_delete(project):
    ask = project.ask
    pair = ask(
        "run", "pair.yaml", "--events", "events.jsonl", "--csv", "run.csv", "--json", status=1
    )
    events = (project.folder / "events.jsonl").read_text().splitlines()
    outputs = {"run --events": {event["event_type"]: event for event in map(json.loads, events)}}
    outputs["run --csv"] = list(
        csv.DictReader((project.folder / "run.csv").read_text("utf-8-sig").splitlines())
    )
    rise = ["--max-rise", "tokens=1%"]
    outputs["compare"] = ask("compare", "echo.py", "shout.py", *rise, "--json", status=3)
    outputs["arena tasks"] = tasks = ask("arena", "tasks", "--json")
    ask("arena", "vote", tasks[0]["id"], "left")
    outputs["arena ranking"] = ask("arena", "ranking", "--json")
    (failed,) = (each["id"] for each in pair["conversations"] if each["verdict"] == "failed")
    outputs["shrink"] = ask("shrink", failed, "--output", "small.yaml", "--json")
    gate = ["--baseline", f"{pair['run_id']}:echo.py", "--min-pass-rate", 0.5]
    gated = ask("run", "pair.yaml", "--agent", "shout.py", *gate, "--json")
    outputs["run --baseline"] = {"gate": gated["gate"]}
    outputs["delete"] = ask("delete", "last", "--json")
    outputs["prune"] = ask("prune", "--older-than", 0, "--json")
    check(outputs)


def test_commands_that_need_no_finished_run(project):
    ask = project.ask
    world = ["--service", "http://orders.invalid=orders.py", *project.model_flags]
    goal = ["--goal", "Chat", "--model", "m"]
    policy = ["--from", "policy.md", "--output", "drafts.yaml", "--model", "m"]
    outputs = {
        "try": ask("try", "clerk.py", *world, "-m", "Refund A-17", "--json"),
        "try --goal": ask("try", "echo.py", *goal, "--json"),
        "validate": ask("validate", "pair.yaml", "--json"),
        "generate": ask("generate", *policy, "--json"),
        "registry list": ask("registry", "list", "--json"),
        "doctor": json.loads(spec27("doctor", "--json").stdout),  # Its status is the machine's.
    }
    with project.waiting_for_a_person() as status:
        outputs["turn status"] = status
        outputs["turn submit"] = ask("turn", "submit", "last", "-m", "Hi", "--json")
    check(outputs)
