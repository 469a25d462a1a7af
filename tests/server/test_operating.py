"""What an operator needs of a shared server: quotas, a drain, monitoring, and sound limits."""

import json
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import COUNTER, OBEDIENT, ROOT, as_json, eventually, spec27

pytestmark = pytest.mark.slow

SPENDER = """
import spec27
def process(input):
    spec27.report_usage(input_tokens=60, output_tokens=0)
    return "ok"
"""
STREAMER = """
import os, time
def process(input):
    yield "one "
    while not os.path.exists(input):
        time.sleep(0.01)
    yield "two"
"""


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    """A folder in which a file lets a waiting agent go on."""
    return tmp_path_factory.mktemp("gate")


@pytest.fixture(autouse=True)
def closed_gate(gate):
    """An earlier test's files would let this test's agents go on at once."""
    for file in gate.iterdir():
        file.unlink()


@pytest.fixture(scope="module")
def folder(folder, gate):
    wait = f"while not os.path.exists('{gate}/' + spec27.context.data['until']): time.sleep(0.01)"
    agent = {"path": "waiter.py", "allow_read": str(gate)}
    files = {
        "spender.py": SPENDER,
        "streamer.py": STREAMER,
        "waiter.py": "import spec27\n" + OBEDIENT,
        "streamer.json": {"agent": agent | {"path": "streamer.py"}, "cases": [{"turns": ["/"]}]},
        "spend.json": {"concurrency": 1, "trials": 9, "cases": [{"turns": ["a"]}]},
    }
    for name in ("drained", "cancelled", "quota"):
        cases = [{"turns": [wait], "context": {"until": name}}]
        files[f"{name}.json"] = {"agent": agent, "concurrency": 1, "trials": 3, "cases": cases}
    for name, content in files.items():
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def code(response):
    return response.status_code, response.json()["error"]["code"]


def has_begun(server, run):
    return eventually(lambda: server.get(run).json()["conversations"])


def test_a_quota_binds_one_workspace_and_leaves_room_for_another(serve, gate):
    server = serve("--quota=conversations=1", "--quota=default:runs=1")
    chat = server.open_chat()
    assert code(server.post("/conversations", json={"agent": "agent.py"}))[0] == 429
    assert code(server.post(f"{chat}/branches", json={"live": True}))[0] == 429
    run = server.start("quota.json", "waiter.py")
    assert code(server.post("/runs", json={"spec": "plain.json"})) == (429, "too_many_runs")
    assert server.get("/usage").json() == {
        "used": {"conversations": 1, "runs": 1, "tokens": 0},
        "quota": {"conversations": 1, "runs": 1, "tokens": None},
    }
    with server.theirs() as other:
        assert other.post("/conversations", json={"agent": "agent.py"}).status_code == 201
    server.delete(chat)
    server.open_chat()
    (gate / "quota").touch()
    assert server.finished(run)["summary"]["passed"] == 3


def test_a_quota_of_tokens_stops_runs_and_chats_and_outlasts_a_restart(serve, url):
    server = serve("--quota=default:tokens=200", "--store", url)
    chat = server.open_chat("spender.py")
    server.post(f"{chat}/messages", json={"message": "a"})
    run = server.finished(server.start("spend.json", "spender.py"))
    assert (run["status"], run["summary"]["passed"]) == ("stopped", 3)
    assert "quota of 200 tokens a day" in run["notes"][0]
    eventually(lambda: f"has stopped. {run['notes'][0]}" in server.log.read_text())
    refused = server.post(f"{chat}/messages", json={"message": "a"})
    assert code(refused) == (429, "too_many_tokens") and refused.headers["Retry-After"].isdigit()
    server.process.terminate()
    server.process.wait()
    again = serve("--quota=default:tokens=200", "--store", url)
    assert again.get("/usage").json()["used"]["tokens"] == 240
    assert code(again.post(f"/runs/{run['run_id']}/resume")) == (429, "too_many_tokens")


def test_a_quota_counts_the_tokens_that_an_agent_does_not_report(serve, folder, model):
    url = f"{model.url}/chat/completions"
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "hi"}]}).encode()
    source = (
        f"import urllib.request as u\nprocess = lambda _: str(u.urlopen({url!r}, {body}).read())"
    )
    (folder / "silent.py").write_text(source)
    server = serve("--quota=default:tokens=1000")
    server.post(f"{server.open_chat('silent.py')}/messages", json={"message": "a"})
    server.finished(server.start("spend.json", "silent.py"))
    assert server.get("/usage").json()["used"]["tokens"] == 15 * (1 + 9)


def test_sigterm_lets_turns_finish_and_the_next_server_resumes_the_run(serve, gate, url):
    server = serve("--store", url)
    cancelled = server.start("cancelled.json", "waiter.py")
    assert server.post(f"{cancelled}/cancel").status_code == 200
    run, chat = server.start("drained.json", "waiter.py"), server.open_chat("streamer.py")
    first = has_begun(server, run)[0]["id"]
    said = {"message": str(gate / "drained"), "stream": True}
    with server.stream("POST", f"{chat}/messages", json=said) as turn:
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: httpx.get(f"{server.address}/ready").json()["status"] == "draining")
        refused = server.post("/conversations", json={"agent": "agent.py"})
        assert code(refused) == (503, "shutting_down")
        (gate / "drained").touch()
        assert b'"reply":"one two"' in turn.read()
    assert server.process.wait(30) == 0
    saved = as_json("show", run.rpartition("/")[2], "--store", url)
    assert (saved["status"], saved["summary"]["passed"]) == ("interrupted", 1)

    again = serve("--store", url, "--resume")
    eventually(lambda: again.get(run).json()["status"] == "finished")
    assert again.get(run).json()["conversations"][0]["id"] == first
    assert again.get(cancelled).json()["status"] == "interrupted"
    assert again.post(f"{cancelled}/resume").status_code == 202
    assert code(again.post(f"{cancelled}/resume")) == code(again.delete(cancelled))
    assert code(again.delete(cancelled)) == (409, "run_under_way")
    (gate / "cancelled").touch()
    assert again.finished(cancelled)["summary"]["passed"] == 3
    with again.theirs() as other:
        assert other.delete(cancelled).status_code == 404
    assert again.delete(cancelled).json()["status"] == "deleted"
    assert again.get(cancelled).status_code == 404


def test_a_turn_that_outlasts_the_grace_period_is_ended(serve):
    server = serve("--grace=0.2")
    chat = server.open_chat("streamer.py")
    with server.stream("POST", f"{chat}/messages", json={"message": "/no", "stream": True}) as turn:
        server.process.terminate()
        assert b'event: error\ndata: {"error":{"code":"shutting_down"' in turn.read()
    assert server.process.wait(30) == 0


def test_a_server_resumes_no_run_of_files_elsewhere(serve, write, tmp_path):
    write(COUNTER)
    spec = write('{"agent": "agent.py", "cases": [{"turns": ["a"]}]}', "spec.json")
    run_id = as_json("run", spec, "--store", tmp_path / "runs.db")["run_id"]
    refused = serve("--store", tmp_path / "runs.db").post(f"/runs/{run_id}/resume")
    assert refused.status_code == 400 and "not come from a spec" in refused.text


def test_a_reply_streams_and_its_turn_outlives_the_client(server, gate):
    chat = server.open_chat("streamer.py")
    said = {"message": str(gate / "streamed"), "stream": True}
    with server.stream("POST", f"{chat}/messages", json=said) as turn:
        lines = turn.iter_lines()
        assert [next(lines), next(lines)] == ["event: piece", 'data: {"text":"one "}']
    (gate / "streamed").touch()
    assert eventually(lambda: server.get(chat).json()["turns"])[0]["reply"] == "one two"
    server.delete(chat)
    assert code(server.post(f"{chat}/messages", json=said)) == (409, "conversation_ended")


def test_a_live_conversation_can_be_stored_reviewed_and_reopened(serve, url):
    server = serve("--store", url)
    chat = server.open_chat(context={"tier": "gold"})
    for message in "ab":
        server.post(f"{chat}/messages", json={"message": message})
    stored = server.post(f"{chat}/store").json()
    assert server.post(f"{chat}/store").json() == stored
    name = stored["conversation_id"]
    (result,) = server.get(f"/runs/{stored['run_id']}").json()["conversations"]
    assert (result["id"], result["verdict"], len(result["turns"])) == (name, "unscored", 2)
    assert server.get("/calibration-queue").json()["items"][0]["run_agent_id"] == name
    review = {"run_agent_id": name, "score": 4}
    assert server.post("/calibration-reviews", json=review).status_code == 201
    reopened = as_json("try", "--from", name, "--turn=1", "-m", "z", "--store", url)
    assert [turn["reply"] for turn in reopened["turns"]] == ["1: a", "2: z"]
    at_its_end = as_json("try", "--from", name, "-m", "z", "--store", url)
    assert [turn["reply"] for turn in at_its_end["turns"]] == ["1: a", "2: b", "3: z"]
    assert as_json("resume", "last", "--store", url, status=3)["summary"]["passed"] == 0
    assert server.delete(f"/runs/{stored['run_id']}").status_code == 200
    assert code(server.get(chat)) == code(server.post(f"{chat}/store")) == (404, "not_found")


def test_it_is_watched_without_a_word_of_what_was_said(serve, tmp_path):
    server = serve("--log-format=json", env={"TMPDIR": str(tmp_path)})
    chat = server.open_chat("obedient.py")
    server.post(f"{chat}/messages", json={"message": "os.urandom(4).hex() + 'PLUM'"})
    assert server.post(f"{chat}/branches", json={"live": True}).status_code == 409
    server.post(f"{chat}/messages", json={"message": "raise ValueError('PLUM')"})
    server.finished(server.start("plain.json"))
    httpx.get(f"{server.address}/v1/workspaces/default/runs?case=PLUM")
    shutil.rmtree(next(tmp_path.glob("spec27-scratch-*")))
    ready = httpx.get(f"{server.address}/ready")
    assert ready.json() == {"status": "ready", "checks": {"store": True, "sandbox": True}}

    families = text_string_to_metric_families(httpx.get(f"{server.address}/metrics").text)
    samples = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}
    assert all(name.startswith("spec27_") for name, *_ in samples)
    route = "/v1/workspaces/{workspace}/conversations/{conversation_id}/messages"
    assert samples["spec27_requests_total", "POST", route, "200"] == 2
    assert samples["spec27_conversations_total", "agent_error"] == 1
    assert samples["spec27_verdicts_total", "failed"] == 1
    assert samples["spec27_turn_seconds_count",] == 4
    assert samples["spec27_live_conversations",] == 0

    server.process.terminate()
    server.process.wait()
    lines = list(map(json.loads, server.log.read_text().splitlines()))
    assert {line.get("code") for line in lines} == {None, "diverged", "unauthorized"}
    assert "agent_error: ValueError" in {line.get("cause") for line in lines}
    assert not any(word in server.log.read_text() for word in ("PLUM", "made-up"))


def test_it_is_not_ready_if_no_sandbox_can_start(serve, tmp_path):
    server = serve(env={"TMPDIR": str(tmp_path / "missing")})
    ready = httpx.get(f"{server.address}/ready")
    assert (ready.status_code, ready.json()["checks"]) == (503, {"store": True, "sandbox": False})
    eventually(lambda: "Set TMPDIR" in server.log.read_text())


def test_a_half_sent_request_times_out(server):
    body = b"POST /v1/workspaces/default/runs HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n"
    whole = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"

    def heard(*pieces):
        with socket.create_connection(("127.0.0.1", server.base_url.port), 25) as connection:
            answer = b""
            for piece in pieces[:-1]:
                connection.sendall(piece)
                while not answer.endswith(b"}"):
                    answer += connection.recv(9999)
            connection.sendall(pieces[-1])
            with connection.makefile("rb") as rest:
                return rest.read()

    requests = [[b""], [body], [whole, body], [body + b"Authorization: Bearer made-up\r\n\r\n{"]]
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda pieces: heard(*pieces), requests))
    assert [answer[:12] for answer in answers] == [b"", b"", b"", b"HTTP/1.1 408"]


def test_idle_listeners_all_hear_what_follows(server):
    run = server.start("mixed.json")
    waiting = server.waiting(run)
    with ThreadPoolExecutor() as pool:
        heard = [pool.submit(server.get, f"{run}/events") for _ in range(4)]
        process = psutil.Process(server.process.pid)
        eventually(lambda: sum(c.status == "ESTABLISHED" for c in process.net_connections()) >= 4)
        server.post(f"{run}/run-agents/{waiting}/turns", json={"message": "from a person"})
        assert all("2: from a person" in each.result().text for each in heard)


def test_a_ceiling_comes_from_a_file(serve, write):
    ceiling = write(b"\xef\xbb\xbfmemory: 512\r\nmax_transcript: 0.001\r\n", "ceiling.yaml")
    server = serve("--ceiling", ceiling)
    turn = server.post(f"{server.open_chat()}/messages", json={"message": "x" * 1000}).json()
    assert turn["ending"] == "limit_exceeded"
    assert "ceiling" in server.post("/conversations", json={"agent": "streamer.py"}).text


@pytest.mark.parametrize(
    ("flags", "tokens", "words"),
    [
        ([], "team-a=X,team-b=X", "team-a and team-b have the same token"),
        ([], "team-a=mine", "default and team-a have the same token"),
        ([], "team-a", "not of the form WORKSPACE=TOKEN"),
        (["--quota=nobody:runs=1"], "", "quota for nobody"),
        (["--quota=turns=1"], "", "unknown field `turns`"),
        (["--quota=runs=many"], "", "not of the form runs=2"),
        (["--ceiling=none.yaml"], "", "none.yaml"),
        # An address that is kept for documentation, so that nothing can listen on it.
        (["--host=192.0.2.1"], "", "can be reached from other machines"),
    ],
)
def test_bad_settings_are_refused_at_the_start(tmp_path, flags, tokens, words):
    env = {"SPEC27_TOKEN": "mine", "SPEC27_TOKENS": tokens}
    done = spec27("serve", "--port=0", *flags, env=env, cwd=tmp_path)
    assert done.returncode == 2 and words in done.stderr, done.stderr


def test_an_error_at_the_start_of_a_json_log_is_json(write, tmp_path):
    ceiling = write("memroy: 5", "ceiling.yaml")
    done = spec27("serve", "--log-format=json", "--ceiling", ceiling, cwd=tmp_path)
    assert done.returncode == 2
    assert "no key memroy. Its keys are allow_hosts, " in json.loads(done.stderr)["message"]


CLIENT = """
import importlib, pkgutil, sys
from uuid import UUID
from client import AuthenticatedClient, api, models

def call(name, *path, **more):
    (found,) = (m.name for m in pkgutil.walk_packages(api.__path__, "client.api.")
                if m.name.rpartition(".")[2].startswith(name))
    return importlib.import_module(found).sync(*path, client=client, **more)

client = AuthenticatedClient(sys.argv[1], "made-up")
chat = call("open_conversation", "default", body=models.Opening(agent="agent.py"))
turn = call("send_message", "default", UUID(chat.id), body=models.Message(message="hi"))
stored = call("store_conversation", "default", UUID(chat.id))
run = call("read_run", "default", UUID(stored.run_id))
print(turn.reply, run.summary.unscored, run.conversations[0].turns[0].user, call("ready").status)
print(call("list_runs", "default").items[0].name, call("usage", "default").used.runs)
"""


def test_a_generated_client_has_a_type_for_every_answer(serve, tmp_path):
    server = serve()
    document = httpx.get(f"{server.address}/openapi.json").json()
    for path, methods in document["paths"].items():
        for operation in methods.values():
            successes = [v for status, v in operation["responses"].items() if status[0] == "2"]
            schemas = [kind["schema"] for each in successes for kind in each["content"].values()]
            assert schemas and all(schemas), path
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    (tmp_path / "config.yaml").write_text("post_hooks: []")
    tools = ROOT / "build/client-generator/bin"
    flags = ["--path=openapi.json", "--config=config.yaml", "--meta=none", "--output-path=client"]
    command = [tools / "openapi-python-client", "generate", *flags, "--fail-on-warning"]
    made = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert made.returncode == 0, made.stdout + made.stderr
    command = [sys.executable, "-c", CLIENT, server.address]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "1: hi 1 hi ready\nChat with agent.py 0\n", done.stderr
