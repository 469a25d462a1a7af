"""`spec27 serve`: how soon a run sees a person's turn, and pages over 100,000 conversations."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path
from statistics import median

import httpx
from msgspec.structs import replace

from measure import COUNTER, SPEC27, report, scripted_spec, write_agent
from spec27_host.runs.ledger import store_last_status
from spec27_host.runs.view import RunView
from spec27_host.store import arena
from spec27_host.store.place import Place
from spec27_host.store.records import planned_counts
from spec27_host.store.store import Store

API = "/v1/workspaces/default"
COPIES = 500


def within(work: str, seconds: list[float]) -> None:
    figure = f"{max(seconds) * 1e3:.0f} ms at worst, median {median(seconds) * 1e3:.0f}"
    report(work, figure, "at most 200", max(seconds) <= 0.2)


def human_turns(client: httpx.Client, agent: Path, url: str) -> None:
    phases = [{"id": str(number), "actor": "human"} for number in range(30)]
    spec = agent.with_name("people.json")
    spec.write_text(json.dumps({"cases": [{"user_simulator": {"phases": phases}}]}))
    command = [SPEC27, "run", spec, "--agent", agent, "--store", url]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    sent = []
    with subprocess.Popen(command, text=True, **pipes) as run:
        for line in (line for line in run.stderr if "turn submit" in line):
            run_id = client.get(f"{API}/runs").json()["items"][0]["run_id"]
            time.sleep(len(sent) * 0.003)  # To meet every phase of the run's polling.
            sent.append(time.time())
            path = f"{API}/runs/{run_id}/run-agents/{line.split()[3]}/turns"
            client.post(path, json={"message": "hi"}).raise_for_status()
    (found,) = client.get(f"{API}/runs/{run_id}").json()["conversations"]
    delays = [turn["at"] - at for turn, at in zip(found["turns"], sent, strict=True)]
    within("from a submitted turn to the run's seeing it", delays)


def fill(agent: Path, url: str) -> tuple[str, str]:
    """Copies a real run of 200 into one of 100,000, each sampled and paired."""
    command = [SPEC27, "run", scripted_spec(agent, 200), "--store", url]
    subprocess.run(command, check=True, capture_output=True)
    with Store(Place(url)) as store:
        small = store.run("last")
        plan, results = store.plan(small.run_id), [r for _, r in store.results(small.run_id)]
        plan.spec.trials = COPIES
        run = replace(small, run_id=str(uuid.uuid4()), total=200 * COPIES, summary=None)
        run.planned, run.status = planned_counts([plan.spec]), "running"
        store.create(run, [plan])
        for number, result in enumerate(results):
            copies = {
                number * COPIES + n: replace(result, id=str(uuid.uuid4()), trial=n, sampled=True)
                for n in range(COPIES)
            }
            store.save(run.run_id, copies, [])
            pairs = [replace(copy, trial=copy.trial // 2) for copy in copies.values()]
            arena.pair_up(store, "default", run.run_id, pairs)
        store.update(replace(run, status="interrupted"))
        assert RunView(store, run).summary.passed == run.total
    return run.run_id, pairs[0].id


def pages(client: httpx.Client, run: str, conversation: str) -> None:
    """The run is left with no summary, as one under way is, which is the slower case."""
    filters = ["", "?after=99000", "?verdict=failed", "?case=absent", "?agent=absent"]
    lists = ["runs", "calibration-reviews", "calibration-queue", "arena/tasks", "arena/ranking"]
    paths = ["/", "/reviews", "/arena", "/arena/ranking", "/trends", "/compare"]
    paths += [f"/conversations/{conversation}", f"/compare/{conversation}/{conversation}"]
    paths += [f"/runs/{run}?{query}" for query in ("ending=timeout", "grid=175", "cause=absent")]
    paths += [f"{root}/runs/{run}{query}" for root in ("", API) for query in filters]
    times = {}
    for path in [*paths, *(f"{API}/{name}" for name in lists)]:
        answers = [client.get(path).raise_for_status() for _ in range(5)]
        times[path] = median(answer.elapsed.total_seconds() for answer in answers)
    within(f"{len(times)} pages and lists, 100,000 conversations", list(times.values()))
    for path in sorted(times, key=times.__getitem__, reverse=True)[:5]:
        print(f"  {times[path] * 1e3:.0f} ms: {path}")
    first, again = (
        client.get("/compare", params={"a": "last", "b": run}).raise_for_status() for _ in range(2)
    )
    within(
        "comparing that unfinished run with itself, the first time", [first.elapsed.total_seconds()]
    )
    within("the same, again", [again.elapsed.total_seconds()])


def finish(url: str, *runs: str) -> None:
    with Store(Place(url)) as store:
        for name in runs:
            view = RunView(store, run := replace(store.claim(name), status="finished"))
            run.summary = view.summary
            store_last_status(store, view)


def finished_runs(client: httpx.Client, url: str, *runs: str) -> None:
    finish(url, *runs)
    page = client.get("/compare", params=dict(zip("ab", runs, strict=True))).raise_for_status()
    within("comparing two finished runs, the first time", [page.elapsed.total_seconds()])
    started = time.perf_counter()
    subprocess.run([SPEC27, "compare", *runs, "--store", url], check=True, capture_output=True)
    print(f"  With `spec27 compare`: {time.perf_counter() - started:.2f} s")


def main(folder: Path, url: str) -> None:
    agent = write_agent(folder / "plain", COUNTER)
    command = [SPEC27, "serve", "--port=0", "--log-level=error", "--store", url]
    env = os.environ | {"SPEC27_TOKEN": "bench"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://\S+", server.stdout.readline())[0]
            headers = {"Authorization": "Bearer bench"}
            with httpx.Client(base_url=address, headers=headers, timeout=600) as client:
                human_turns(client, agent, url)
                run, conversation = fill(agent, url)
                pages(client, run, conversation)
                finished_runs(client, url, run, fill(agent, url)[0])
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), sys.argv[1] if sys.argv[1:] else f"{temporary}/runs.db")
