"""Framework objects, web apps and commands over HTTP."""

import pytest

from shipped_forms import AGENTS, write_forms

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_forms(folder := tmp_path_factory.mktemp("served"))
    return folder


@pytest.mark.parametrize("form", AGENTS)
def test_each_form_can_be_run_chatted_with_and_branched(server, form):
    spec = f"{form}.spec27.yaml"
    name = AGENTS[form].get("path", spec)
    own = server.post("/runs", json={"spec": spec}).json()["run_id"]
    for run in (f"/runs/{own}", server.start(spec, name), server.start("app.spec27.yaml", name)):
        assert [each["verdict"] for each in server.finished(run)["conversations"]] == ["passed"]

    def reply(chat, message):
        return server.post(f"{chat}/messages", json={"message": message}).json()["reply"]

    chat = server.open_chat(name)
    assert [reply(chat, "a"), reply(chat, "b")] == ["1: a", "2: b"]
    branch = server.post(f"{chat}/branches", json={"turns": 1}).json()["id"]
    assert reply(f"/conversations/{branch}", "c") == "2: c"
    assert server.post(f"{chat}/store").is_success


def test_a_spec_does_not_stand_for_an_agent_that_has_a_file(server):
    assert server.post("/conversations", json={"agent": "app.spec27.yaml"}).status_code == 404
