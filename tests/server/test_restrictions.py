"""A mistake in a spec never gives its agent more access."""

import json

import pytest
from fastapi.testclient import TestClient

from spec27_host.server.app import create_app
from support import OBEDIENT, spec27

AGENT = "agent: {path: agent.py, network: none, hide: [private.txt]}\n"
GOOD = AGENT + "cases: [{turns: [hi]}]\n"
READ = "os.path.exists('private.txt') and open('private.txt').read()"


@pytest.fixture
def client(write):
    write("PLUM", "private.txt")
    write(OBEDIENT, "other.py")
    app = create_app(
        write(OBEDIENT).parent, tokens={"made-up": "w"}, store=":memory:", isolation="auto"
    )
    headers = {"Authorization": "Bearer made-up"}
    with TestClient(app, "http://testserver/v1/workspaces/w", headers=headers) as client:
        yield client


def opening(client, agent="agent.py"):
    return client.post("conversations", json={"agent": agent})


def reply(client, message, agent="agent.py"):
    opened = opening(client, agent).json()
    if "answers" not in opened["isolation"]:
        pytest.skip("This machine cannot hide files.")
    said = client.post(f"conversations/{opened['id']}/messages", json={"message": message})
    return said.json()["reply"] or ""


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("s.yaml", AGENT + "cases: [{trns: [hi]}]"),
        ("s.yaml", AGENT + "csaes: [{turns: [hi]}]"),
        ("s.yaml", GOOD.replace("agent:", "agnet:")),
        ("s.yaml", GOOD.replace("path:", "pth:")),
        ("s.yaml", GOOD.replace("agent.py", "agnet.py")),
        ("s.yaml", GOOD.replace("agent.py", "agnet.py").replace("turns", "trns")),
        ("s.yaml", GOOD.replace("agent.py", "agent").replace("turns", "trn")),
        ("s.yaml", "agent: [{path: other.py}, {path: agnet.py, network: none}]\ncses: []"),
        ("s.yaml", "- " + GOOD.replace("\n", "\n  ")),
        ("s.yaml", "spec:\n  " + GOOD.replace("\n", "\n  ")),
        ("s.yaml", AGENT + "cases: [{turns: [hi"),
        ("s.yaml", AGENT + "dataset: absent.csv"),
        ("s.yaml", (GOOD + "# café ").encode() + b"\xe9"),
        ("s.yaml", (GOOD + "oops: 1").encode("utf-16")),
        pytest.param("s.yaml", GOOD + "#" * 2**23, marks=pytest.mark.slow),
        ("s.json", '{"agent": {"path": "./agent.py", "network": "none"}, "cases": [}'),
        ("evals/s.spec27.yaml", "agnet:\n  path: ../agent.py\ncsaes: []"),
    ],
    ids=lambda value: str(value[-24:]),
)
def test_an_agent_whose_spec_does_not_load_is_refused(client, write, name, content):
    write(content, name)
    write("cases: [{turns: [hi]}]", "plain.yaml")
    started = client.post("runs", json={"spec": "plain.yaml", "agents": ["agent.py"]})
    for response in (opening(client), started):
        assert response.status_code == 400 and name in response.json()["error"]["message"]


def test_a_spec_that_breaks_later_is_noticed_and_so_is_its_repair(client, write):
    write(AGENT + "dataset: rows.csv", "s.yaml")
    write("input_text,expected_output\na,a", "rows.csv")
    assert "PLUM" not in reply(client, READ)
    write("input_text,expected_output\na,a,a", "rows.csv")
    assert opening(client).status_code == 400
    write("input_text,expected_output\na,a", "rows.csv")
    assert "PLUM" not in reply(client, READ)


def test_other_agents_still_start_and_cannot_read_a_broken_specs_files(client, write):
    write("input_text,expected_output\na,FIG", "my rows.csv")
    write(AGENT + "datset: my rows.csv", "s.yaml")
    assert "PLUM" in reply(client, READ, "other.py")
    assert "FIG" not in reply(client, "open('my rows.csv').read()", "other.py")


def test_a_report_or_another_tools_file_is_not_taken_for_a_spec(client, write):
    write(json.dumps({"format": 1, "cases": [{"agent": "agent.py"}]}), "report.json")
    write("agent: {env: {A: b}, path: /var/run}", "values.yaml")
    write("services:\n  agent: {command: python agent.py}", "compose.yaml")
    assert opening(client).status_code == 201


@pytest.mark.slow
def test_a_saved_conversation_or_a_large_report_is_not_taken_for_a_spec(client, write):
    folder = write(GOOD, "s.yaml").parent
    (played,) = json.loads(spec27("run", "s.yaml", "--json", cwd=folder).stdout)["conversations"]
    write(spec27("show", played["id"], "--json", cwd=folder).stdout, "conversation.json")
    write('{"format": 1, "cases": [{"agent": "agent.py"}]' + " " * 2**24 + "}", "large.json")
    assert opening(client).status_code == 201


def test_restrictions_follow_a_link_to_the_agent(client, write):
    spec = write(GOOD.replace("agent.py", "current.py"), "s.yaml")
    spec.with_name("current.py").symlink_to("agent.py")
    assert "PLUM" not in reply(client, READ) + reply(client, READ, "current.py")


def test_a_spec_counts_however_many_files_come_before_it(client, write):
    for number in range(2100):
        write("", f"a/{number}.txt")
    write(
        GOOD.replace("agent.py", "../../agent.py").replace("private", "../../private"), "z/z/s.yaml"
    )
    assert "PLUM" not in reply(client, READ)


@pytest.mark.parametrize(("shared", "reads"), [("[shop/data.py]", True), ("[]", False)])
def test_a_module_that_one_spec_shares_is_not_hidden_from_other_agents(
    client, write, shared, reads
):
    write("", "shop/__init__.py")
    write("FRUIT = 'FIG'", "shop/data.py")
    write("import shop.data\ndef ok(transcript): return True", "c.py")
    agent = f"agent: {{path: agent.py, allow_read: {shared}}}\n"
    write(agent + "cases: [{turns: [hi], checks: 'c.py:ok'}]", "s.yaml")
    for name in ("agent.py", "other.py"):
        assert ("FIG" in reply(client, "import shop.data; shop.data.FRUIT", name)) == reads
