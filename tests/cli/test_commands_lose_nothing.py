"""`rescore`, `resume`, `delete` and `prune` keep what they are not replacing."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest

from model_server import error, roles, verdict
from spec27_host.runs import voting
from spec27_host.store import arena, browsing, reviews
from spec27_host.store.place import Place
from spec27_host.store.store import NotFound, Store
from support import ECHO, as_json, spec27, verdicts

REPORTS_TOOLS = "from spec27 import report_tool_call\n" + ECHO
PAIRS = {"arena": True, "cases": [{"turns": ["hi"], "expect": {"tool_sequence": []}}]}


def test_rescoring_while_the_judge_is_down_keeps_the_old_results(run, model, url):
    model.script = roles(judge=[verdict(True), verdict(False), error(500, "down")])
    spec = "{judge: {model: m, retries: 0}, concurrency: 1, criteria: Kind, trials: 2, %s}"
    first = run(spec % "cases: [{turns: [hi]}]", store=url)
    assert verdicts(first) == ["passed", "failed"]
    flags = ["last", "--store", url, "--min-pass-rate=0"]
    kept = as_json("rescore", *flags, "--junit=j.xml", status=3)
    assert kept["conversations"] == [each | {"is_stale": True} for each in first["conversations"]]
    assert (kept["status"], kept["summary"]["stale"]) == ("stopped", 2)
    assert "old results. The judge failed" in kept["notes"][0]
    assert len(ElementTree.parse("j.xml").findall(".//error")) == 2
    with Store(Place(url)) as store:
        assert browsing.count(store, first["run_id"], browsing.Filters(verdict="passed")) == 1
    model.script = roles(judge=[verdict(True)])
    done = as_json("resume", *flags)["conversations"]
    assert [(c["verdict"], c["earlier_verdicts"], c["is_stale"]) for c in done] == [
        ("passed", ["passed"], False),
        ("passed", ["failed"], False),
    ]


def test_rescoring_with_a_check_that_raises_keeps_the_old_result(run, write):
    write("def ok(reply): return True", "c.py")
    first = run("cases: [{turns: [{say: a, expect: {python: 'c.py:ok'}}]}]")["conversations"]
    write("def ok(reply): raise ConnectionError", "c.py")
    kept = as_json("rescore", "last", status=3)
    assert kept["conversations"] == [first[0] | {"is_stale": True}]
    assert "ConnectionError" in kept["notes"][0]


def test_resuming_keeps_reviews_and_votes_and_retires_open_pairs(run, write, url):
    agents = [write(REPORTS_TOOLS, "a.py"), write(REPORTS_TOOLS, "b.py"), write(ECHO, "c.py")]
    first = run(PAIRS, agents, store=url)
    old = first["conversations"][2]["id"]
    with Store(Place(url)) as store:
        reviews.add(
            store, "default", reviews.Review(run_agent_id=old, score=2, reviewer_user_id="")
        )
        voted, retired = (t for t in arena.pending(store, "default") if old in str(t))
        voting.vote(store, "default", voted.id, old)
    write(REPORTS_TOOLS, "c.py")
    resumed = as_json("resume", "last", "--store", url)
    assert verdicts(resumed) == ["passed"] * 3 and resumed["summary"]["total"] == 3
    assert old[:8] in resumed["notes"][-2] and "1 of the arena's pairs" in resumed["notes"][-1]
    with Store(Place(url)) as store:
        assert store.conversation(old)[1].verdict == "unscored"
        assert [review.score for review in reviews.of_conversation(store, old)] == [2]
        assert browsing.count(store, first["run_id"], browsing.Filters()) == 3
        assert voting.ranking(store, "default")[0].agent == str(agents[2])
        pending = arena.pending(store, "default")
        assert len(pending) == 3 and old not in str(pending)
        with pytest.raises(NotFound, match="retired"):
            voting.vote(store, "default", retired.id, "left")
    assert spec27("delete", "last", "--store", url).returncode == 0
    with Store(Place(url)) as store:
        assert reviews.newest(store, "default", 10) == []


def test_a_store_whose_pairs_have_lost_a_conversation_opens(run, write):
    found = run(PAIRS, [write(ECHO, f"{name}.py") for name in "abc"])
    with closing(sqlite3.connect(".spec27/runs.db")) as database, database:
        lost = found["conversations"][0]["id"]
        database.execute("UPDATE spec27_conversations SET id = 'new' WHERE id = ?", [lost])
    (task,) = as_json("arena", "tasks")
    assert lost not in task.values()


def test_deleting_stays_in_the_workspace(run):
    spec = {"cases": [{"turns": ["hi"]}]}
    ids = {name: run(spec, workspace=name)["run_id"] for name in ("default", "a", "b", "c")}
    team_a = {"SPEC27_WORKSPACE": "a"}
    assert as_json("show", "last", env=team_a)["run_id"] == ids["a"]
    refused = spec27("delete", ids["b"], env=team_a)
    assert refused.returncode == 2 and "--all-workspaces" in refused.stderr
    assert "in the workspace c, not default" in spec27("delete", "last").stderr
    assert as_json("delete", "last", env=team_a)["deleted"] == [ids["a"]]
    assert as_json("prune", "--older-than=0")["deleted"] == [ids["default"]]
    assert as_json("delete", "last", "--all-workspaces", env=team_a)["deleted"] == [ids["c"]]
    everywhere = as_json("prune", "--older-than=0", "--all-workspaces", env=team_a)
    assert everywhere["deleted"] == [ids["b"]]


@pytest.mark.parametrize("under_the_agent", [False, True])
def test_a_key_in_a_services_env_is_not_stored(run, write, under_the_agent):
    key = "sk-made-up-key-of-the-service"
    app = """
        import os
        def app(environ, start):
            start("200 OK", [])
            return [b"%d %s" % (len(key := os.environ["SHOP_KEY"].encode()), key)]
    """
    write(app, "shop.py")
    fetches = "import urllib.request as u\nprocess = lambda _: u.urlopen('http://shop.test').read().decode()"
    write(fetches)
    services = {"http://shop.test": {"path": "shop.py", "env": {"SHOP_KEY": key, "MODE": "fast"}}}
    spec = {"agent": {"path": "agent.py"}, "services": {"http://other.test": "shop.py"}}
    holder = spec["agent"] if under_the_agent else spec
    holder["services"] = holder.get("services", {}) | services
    spec |= {"cases": PAIRS["cases"]}
    assert verdicts(run(write(json.dumps(spec), "spec.json"), None)) == ["unscored"]
    write("from spec27 import report_tool_call\n" + fetches)
    (resumed,) = as_json("resume", "last")["conversations"]
    assert resumed["turns"][0]["reply"] == f"{len(key)} ***"
    stored = b"".join(file.read_bytes() for file in Path(".spec27").iterdir())
    assert key.encode() not in stored and b'"MODE":"fast"' in stored


def test_a_short_password_is_masked_and_a_placeholder_for_a_key_is_not(run, write):
    env = {"DB_PASSWORD": "swordfish", "SHOP_KEY": "k3y-4711", "OPENAI_API_KEY": "ollama"}
    env["SECRET_KEY"] = "opensesame"
    agent = write(f"import os\nprocess = lambda _: ' '.join(map(os.environ.get, {[*env]}))")
    found = run({"agent": {"path": str(agent), "env": env}, "cases": [{"turns": ["hi"]}]}, None)
    assert found["conversations"][0]["turns"][0]["reply"] == "*** *** ollama ***"
