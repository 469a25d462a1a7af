import json
import signal
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from itertools import islice
from threading import Barrier, Thread

import httpx
import psutil
import pytest
import uvicorn
from fastapi import FastAPI

from spec27_host.server.app import create_app
from support import COMMAND, eventually, is_running, spec27

UNKNOWN = str(uuid.UUID(int=1))
THEIRS = {"Authorization": "Bearer made-up-too"}


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def test_a_human_turn_as_an_agentclash_client_takes_it(server):
    name = server.waiting(run := server.start("people.json"))
    turns, replay = (
        f"{run}/run-agents/{name}/turns",
        f"{server.address}/v1/replays/{name}/transcript",
    )
    assert server.get(f"{turns}/status").json() == {
        "awaiting_human": True,
        "turn_index": 1,
        "phase_id": "p1",
        "prompt_hint": "Be brief",
    }
    pending = server.get(replay)
    assert pending.status_code == 202 and pending.json()["turns"][1]["awaiting_human"]
    assert refusal(server.get(replay, headers=THEIRS)) == (404, "not_found")
    assert refusal(server.post(turns, json={"message": " "})) == (400, "invalid_request")
    late = server.post(turns, json={"message": "x", "turn_index": 0})
    assert refusal(late) == (409, "not_awaiting_human")

    with server.stream("GET", f"{run}/events") as stream:
        sent = server.post(turns, json={"message": " thanks "})
        events = [json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:")]
    assert (sent.status_code, sent.json()) == (202, {"status": "submitted"})
    assert [event["sequence_number"] for event in events] == list(range(1, 9))
    assert events[3]["payload"]["prompt_hint"] == "Be brief"
    assert events[-1]["payload"]["final_output"] == "2: thanks"
    assert server.get(f"{turns}/status").json() == {"awaiting_human": False}
    ready = server.get(replay).json()
    assert (ready["state"], ready["turn_count"]) == ("ready", 2)
    assert [(t["mismatch"], t["awaiting_human"]) for t in ready["turns"]] == [(1, 0), (0, 0)]


def stream_of(server, run, after=None):
    """Each event with its id, as they come."""
    headers = {"Last-Event-ID": after} if after else {}
    with server.stream("GET", f"{run}/events", headers=headers) as stream:
        for line in stream.iter_lines():
            if line.startswith("id: "):
                name = line[4:]
            elif line.startswith("data: "):
                yield name, json.loads(line[6:])


@pytest.mark.slow
def test_a_stream_goes_on_from_any_event_with_none_lost_or_repeated(server):
    name = server.waiting(run := server.start("mixed.json"))
    eventually(lambda: server.get(run).json()["summary"]["passed"] == 2)
    with closing(stream_of(server, run)) as stream:
        early = list(islice(stream, 12))
    server.post(f"{run}/run-agents/{name}/turns", json={"message": "thanks"})
    server.finished(run)
    whole = list(stream_of(server, run))
    assert len(whole) == 16 and whole[0][0] == f"persisted:{whole[0][1]['run_agent_id']}:1"
    for seen in (early, whole):
        for count, (last, _) in enumerate(seen, 1):
            received = [*seen[:count], *stream_of(server, run, last)]
            assert sorted(e["event_id"] for _, e in received) == sorted(
                e["event_id"] for _, e in whole
            )
    for unknown in ("junk", f"persisted:{UNKNOWN}:1"):
        assert list(stream_of(server, run, unknown)) == whole


def test_runs_reviews_and_votes(server):
    run = server.start("plain.json", "agent.py", "other.py")
    found = server.finished(run)
    assert server.get("/runs").json()["items"][0]["summary"]["passed"] == 2
    first = server.get(run, params={"verdict": "failed", "limit": 1}).json()
    second = server.get(run, params={"verdict": "failed", "after": first["next"]}).json()
    assert first["conversations"] + second["conversations"] == found["conversations"][2:]

    review = {"run_agent_id": found["conversations"][0]["id"], "score": 4.5, "notes": "Fine"}
    assert server.post("/calibration-reviews", json=review).json() == {"status": "created"}
    assert server.get("/calibration-reviews").json()["items"][0].items() >= review.items()
    # No model judged this conversation, so its review says nothing about the judge.
    assert server.get("/calibration-agreement").json()["sample_size"] == 0

    task = server.get("/arena/tasks").json()["items"][0]
    vote = {"task_id": task["id"], "winner_run_agent_id": task["left_run_agent_id"]}
    outside = server.post("/arena/votes", json=vote | {"winner_run_agent_id": UNKNOWN})
    assert refusal(outside) == (400, "invalid_arena_vote")
    assert server.post("/arena/votes", json=vote).status_code == 201
    assert refusal(server.post("/arena/votes", json=vote)) == (409, "task_completed")
    assert [item["wins"] for item in server.get("/arena/ranking").json()["items"]] == [1, 0]

    theirs = f"{server.address}/v1/workspaces/theirs"
    for path in ("/runs", "/calibration-reviews", "/calibration-queue", "/arena/tasks"):
        assert server.get(theirs + path, headers=THEIRS).json() == {"items": []}
    assert refusal(server.get(theirs + run, headers=THEIRS)) == (404, "not_found")


JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    ("path", "request_", "expected"),
    [
        ("/runs", {"headers": {"Authorization": "Bearer wrong"}}, (401, "unauthorized")),
        ("/runs", {"headers": THEIRS}, (403, "forbidden")),
        ("/runs", {"content": "{}"}, (415, "unsupported_media_type")),
        ("/runs", {"content": "{", "headers": JSON}, (400, "invalid_json")),
        ("/runs", {"content": b"\xff{", "headers": JSON}, (400, "invalid_json")),
        ("/runs", {"json": {"spec": "x" * 2**20}}, (413, "body_too_large")),
        ("/runs", {"json": {"spec": "../plain.json"}}, (404, "not_found")),
        ("/runs", {"json": {"spec": "plain.json"}}, (400, "invalid_request")),
        ("/runs", {"json": {"spec": "absent.json", "skipHuman": True}}, (400, "invalid_request")),
        ("/runs/x/cancel", {}, (400, "invalid_run_id")),
        (f"/runs/{UNKNOWN}/cancel", {}, (404, "not_found")),
        ("/conversations", {"json": {"agent": __file__}}, (404, "not_found")),
        ("/conversations", {"json": {"agent": "a\0.py"}}, (404, "not_found")),
        ("/conversations", {"json": {"agent": "bad.py"}}, (422, "agent_load_error")),
        (
            "/calibration-reviews",
            {"json": {"run_agent_id": UNKNOWN, "score": 3}},
            (404, "not_found"),
        ),
        ("/calibration-reviews", {"json": {"score": 9}}, (400, "invalid_request")),
    ],
)
def test_a_clients_mistake_is_a_4xx(server, path, request_, expected):
    assert refusal(server.post(path, **request_)) == expected


def test_a_run_can_be_cancelled(server):
    name = server.waiting(run := server.start("people.json"))
    assert server.post(f"{run}/cancel").status_code == 200
    found = server.get(run).json()
    assert (found["status"], found["awaiting_human"]) == ("interrupted", [])
    replay = server.get(f"{server.address}/v1/replays/{name}/transcript")
    assert (replay.status_code, replay.json()["turn_count"]) == (409, 1)
    assert refusal(server.post(f"{run}/cancel")) == (409, "not_running_here")


def opened(server, agent="agent.py"):
    return "/conversations/" + server.post("/conversations", json={"agent": agent}).json()["id"]


def test_a_live_agent_sees_no_token_and_its_end_is_reported(server):
    chat = opened(server, "obedient.py")

    def send(message):
        return server.post(f"{chat}/messages", json={"message": message})

    assert "made-up" not in send("dict(os.environ)").json()["reply"]
    broke = send("1 / 0").json()
    assert (broke["reply"], broke["ending"]) == (None, "agent_error")
    assert refusal(send("hi")) == (409, "conversation_ended")


def test_an_agent_gets_its_own_options_and_no_spec(server, folder):
    opened(server, "obedient.py")
    (folder / "late.yaml").write_text("cases: [{mistake: PLUM}]")
    turns = ["os.environ.get('MINE')"]
    for name, agent in (("a", "obedient.py"), ("b", "other.py")):
        written = {"agent": {"path": agent, "env": {"MINE": name}}, "cases": [{"turns": turns}]}
        (folder / f"{name}.json").write_text(json.dumps(written))
    (found,) = server.finished(server.start("b.json", "obedient.py"))["conversations"]
    assert found["turns"][0]["reply"] == "a"
    said = {"message": f"open('{folder}/late.yaml').read()"}
    read = server.post(f"{opened(server, 'obedient.py')}/messages", json=said).json()
    assert read["reply"] is None or "answers" not in found["isolation"]


@pytest.mark.slow
def test_200_clients_lose_and_mix_up_nothing(serve):
    server = serve("--quota=conversations=200")
    all_open = Barrier(200, timeout=100)

    def client(number):
        with httpx.Client(base_url=server.base_url, headers=server.headers, **plain) as own:
            chat = opened(own)
            all_open.wait()
            for turn in "ab":
                own.post(f"{chat}/messages", json={"message": f"{number}{turn}"})
            return [turn["reply"] for turn in own.delete(chat).json()["turns"]]

    plain = {"timeout": 100, "verify": False}  # Reading certificates 200 times is slow.
    with ThreadPoolExecutor(200) as pool:
        assert list(pool.map(client, range(200))) == [[f"1: {n}a", f"2: {n}b"] for n in range(200)]


@pytest.mark.slow
def test_live_conversations_are_limited_and_idle_ones_closed(serve):
    server = serve("--max-conversations=1", "--idle-timeout=1.5")
    opened(server)
    full = server.post("/conversations", json={"agent": "agent.py"})
    assert refusal(full) == (429, "too_many_conversations")
    eventually(lambda: not httpx.get(f"{server.address}/health").json()["live_conversations"])
    assert server.delete(opened(server)).json()["ending"] == "finished"


@pytest.mark.slow
def test_it_shuts_down_cleanly(serve, url):
    server = serve("--store", url)
    server.waiting(server.start("people.json"))
    opened(server)
    family = psutil.Process(server.process.pid).children(recursive=True)
    server.process.send_signal(signal.SIGTERM)
    assert server.process.wait(30) == 0 and not any(is_running(each.pid) for each in family)
    (kept,) = json.loads(spec27("show", "last", "--json", "--store", url).stdout)["conversations"]
    assert (kept["ending"], len(kept["turns"])) == ("cancelled", 1)


@pytest.mark.slow
def test_with_no_token_it_makes_one(tmp_path):
    command = [*COMMAND, "serve", "--port=0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            link = next(line for line in process.stdout if "Sign in" in line).split()[-1]
            assert link.startswith("http://127.0.0.1:")
            assert httpx.get(link.partition("?")[0]).status_code == 401
            assert "no runs" in httpx.get(link, follow_redirects=True).text
        finally:
            process.terminate()


def test_it_can_be_mounted(folder):
    inner = create_app(folder, tokens={"made-up": "w"}, store=":memory:", isolation="auto")

    @asynccontextmanager
    async def lifespan(_):
        async with inner.router.lifespan_context(inner):
            yield

    (outer := FastAPI(lifespan=lifespan)).mount("/evals", inner)
    server = uvicorn.Server(uvicorn.Config(outer, port=0, ws="none", log_level="error"))
    (thread := Thread(target=server.run)).start()
    try:
        eventually(lambda: server.started)
        root = f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}/evals"
        with httpx.Client(base_url=f"{root}/v1/workspaces/w", follow_redirects=True) as client:
            assert client.get("/runs").status_code == 401
            assert 'href="/evals/arena"' in client.get(f"{root}/?token=made-up").text
            assert client.get("/runs").status_code == 401  # A cookie opens only pages.
            client.headers["Authorization"] = "Bearer made-up"
            said = client.post(f"{opened(client)}/messages", json={"message": "hi"})
            assert said.json()["reply"] == "1: hi"
    finally:
        server.should_exit = True
        thread.join()


@pytest.mark.slow
def test_schemathesis_finds_nothing(serve, tmp_path):
    server = serve()
    run = server.finished(server.start("plain.json", "agent.py", "other.py"))
    real = {  # So that requests get past the look-up.
        "workspace": "default",
        "run_id": run["run_id"],
        "run_agent_id": run["conversations"][0]["id"],
        "conversation_id": opened(server).rpartition("/")[2],
    }
    lines = ["[parameters]", *(f'{name} = "{value}"' for name, value in real.items())]
    (tmp_path / "schemathesis.toml").write_text("\n".join(lines))
    command = [COMMAND[0], "-m", "schemathesis.cli", "run", f"{server.address}/openapi.json"]
    options = ["-H", "Authorization: Bearer made-up", "--seed=1", "--max-examples=30"]
    # DELETE closes a conversation, and its transcript is meant to stay readable for a while.
    options += ["--exclude-checks=use_after_free"]
    done = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "passed" in done.stdout, done.stdout + done.stderr
