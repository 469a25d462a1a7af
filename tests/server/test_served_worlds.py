"""Fixtures and services over HTTP."""

import json

import pytest
import yaml

from support import as_json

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
DESK = """
import os, spec27
from urllib.request import urlopen
def process(input):
    urlopen(f"http://visits.test/{os.environ['PAGE']}")
    return spec27.context.data["greeting"]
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
    (desk := folder / "desk").mkdir()
    spec = {
        "agent": {"path": "agent.py", "env": {"PAGE": "home", "SHOP_API_KEY": "made-up-key-1"}},
        "services": {"http://visits.test": {"path": "visits.py", "env": {"TOKEN": "made-up-2"}}},
        "given": {"before": 1},
        "context": {"greeting": "Hello"},
        "cases": [{"name": "visits", "turns": ["a"]}],
    }
    for name, text in {"agent.py": DESK, "visits.py": SERVICE, "s.json": json.dumps(spec)}.items():
        (desk / name).write_text(text)
    (folder / "a-first.json").write_text('{"agent": "desk/agent.py", "cases": [{"turns": ["a"]}]}')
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
    for turns, status in [(3, 409), (3.0, 409), (0.5, 400), (-1, 400), (True, 400)]:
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


@pytest.mark.slow
def test_a_pages_chat_has_its_specs_world_and_downloads_with_it(page, folder):
    page.get_by_role("link", name="Chat").click()
    page.get_by_label("Agent").select_option("desk/agent.py")
    page.get_by_role("button", name="Start a chat").click()
    page.get_by_label("Your message").fill("hi")
    page.keyboard.press("Control+Enter")
    page.get_by_text("visits./home: added true").wait_for()
    assert page.inner_text(".agent") == "Hello" and "Ended" not in page.inner_text("main")

    with page.expect_download() as download:
        page.get_by_role("link", name="Download as a case").click()
    download.value.save_as(saved := folder / "saved.yaml")
    text = saved.read_text()
    assert "made-up" not in text and str(folder) not in text
    assert yaml.safe_load(text)["agent"] == {
        "path": "desk/agent.py",
        "env": {"PAGE": "home"},
        "secrets": ["SHOP_API_KEY"],
    }
    run = as_json("run", saved, "--store=:memory:", env={"SHOP_API_KEY": "made-up-key-1"})
    saved.unlink()
    assert run["conversations"][0]["state"] == {"visits": {"before": 1, "/home": True}}


@pytest.mark.slow
def test_an_agent_chosen_on_the_page_keeps_its_name_in_the_spec(page, server):
    page.goto(f"{server.address}/start")
    page.locator("[name=spec]").select_option("desk/s.json")
    page.locator("[name=agent]").select_option("desk/agent.py")
    page.locator("main form button").click()
    page.wait_for_url("**/runs/*")
    assert server.finished(page.url.removeprefix(server.address))["agents"] == ["agent.py"]


@pytest.mark.slow
def test_equal_replies_differ_in_their_requests_or_their_state(page, server, folder):
    def played():
        return server.finished(server.start("desk/s.json", "desk/agent.py"))["conversations"][0]

    first = played()
    for name, text, edited, difference in [
        ("agent.py", DESK, DESK.replace("test/", "test/old/"), "the HTTP requests"),
        ("visits.py", SERVICE, SERVICE.replace("True", "False"), "the change in state"),
    ]:
        (folder / "desk" / name).write_text(edited)
        second = played()
        (folder / "desk" / name).write_text(text)
        page.goto(f"{server.address}/compare/{first['id']}/{second['id']}")
        assert f"The first difference: {difference}" in page.inner_text("#difference")
