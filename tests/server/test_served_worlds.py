"""Fixtures and services over HTTP."""

import json

import pytest

SERVICE = """
visits = {}
setup = visits.update
def state(): return {"visits": visits}
def app(environ, start_response):
    visits[environ["PATH_INFO"]] = True
    start_response("200 OK", [])
    return [b"ok"]
"""
AGENT = """
from urllib.request import urlopen
def process(input):
    return urlopen(f"http://visits.test/{input}").read().decode()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    spec = {
        "agent": {"path": "agent.py", "network": "none"},
        "services": {"http://visits.test": "visits.py"},
        "cases": [{"turns": ["a"], "expect": {"state": {"visits": {"/a": True}}}}],
    }
    for name, text in {"agent.py": AGENT, "visits.py": SERVICE, "s.json": json.dumps(spec)}.items():
        (folder / name).write_text(text)
    (folder / "dice.py").write_text("import os\nprocess = lambda _: os.urandom(8).hex()")
    return folder


@pytest.mark.slow
def test_runs_and_live_conversations_have_the_specs_world(server):
    (result,) = server.finished(server.start("s.json"))["conversations"]
    assert (result["verdict"], result["state"]) == ("passed", {"visits": {"/a": True}})
    opened = server.post("/conversations", json={"agent": "agent.py", "given": {"before": 1}})
    place = f"/conversations/{opened.json()['id']}"
    assert server.post(f"{place}/messages", json={"message": "b"}).json()["reply"] == "ok"
    closed = server.delete(place).json()
    assert closed["state"] == {"visits": {"before": 1, "/b": True}}
    assert [change["path"] for change in closed["state_changes"]] == [["visits", "/b"]]
    assert server.post("/conversations", json={"agent": "visits.py"}).status_code == 404


@pytest.mark.slow
def test_a_live_conversation_can_be_branched(server):
    parent = server.post("/conversations", json={"agent": "agent.py"}).json()["id"]
    place = f"/conversations/{parent}"
    for message in "ab":
        server.post(f"{place}/messages", json={"message": message})
    for turns, status in [(3, 409), (-1, 400), (True, 400)]:
        assert server.post(f"{place}/branches", json={"turns": turns}).status_code == status
    made = server.post(f"{place}/branches", json={"turns": 1})
    assert (made.status_code, made.json()["branched_from"]) == (201, parent)
    assert server.delete(place).json()["state"] == {"visits": {"/a": True, "/b": True}}
    branch = f"/conversations/{made.json()['id']}"
    server.post(f"{branch}/messages", json={"message": "c"})
    assert server.delete(branch).json()["state"] == {"visits": {"/a": True, "/c": True}}


@pytest.mark.slow
def test_a_branch_that_diverges_is_a_conflict(server):
    place = (
        "/conversations/" + server.post("/conversations", json={"agent": "dice.py"}).json()["id"]
    )
    server.post(f"{place}/messages", json={"message": "roll"})
    refused = server.post(f"{place}/branches", json={})
    assert (refused.status_code, refused.json()["error"]["code"]) == (409, "cannot_branch")
    diverged = server.post(f"{place}/branches", json={"live": True})
    assert (diverged.status_code, diverged.json()["error"]["code"]) == (409, "diverged")
