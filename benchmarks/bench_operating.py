"""A shared server: one workspace's flood, idle listeners, and 5,000 live conversations."""

import asyncio
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median, quantiles

import aiohttp
import anyio
import httpx
import psutil

from measure import COUNTER, SPEC27, at_most, describe_machine, report, write_agent
from spec27_host import Agent, Host

FLOODERS = 64
CROWD = 5000


def client_of(address: str, workspace: str) -> httpx.Client:
    headers = {"Authorization": f"Bearer {workspace}-token"}
    return httpx.Client(base_url=f"{address}v1/workspaces/{workspace}", headers=headers, timeout=60)


@contextmanager
def server(folder: Path) -> Iterator[tuple[str, psutil.Process]]:
    tokens = {"SPEC27_TOKEN": "default-token", "SPEC27_TOKENS": "flood=flood-token"}
    flags = ["--port=0", "--quota=conversations=128", "--grace=0", "--store", folder.parent / "db"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with psutil.Popen(
        [SPEC27, "serve", folder, *flags], env=os.environ | tokens, **pipes
    ) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0], process
        finally:
            process.terminate()


async def flood(address: str, kind: str) -> None:
    """In a process of its own, until its input closes."""
    root, counts = f"{address}v1/workspaces/flood", [0]

    async def one(client: aiohttp.ClientSession) -> None:
        async def call(method: str, path: str, **body: str) -> dict[str, str]:
            async with client.request(method, root + path, json=body or None) as answer:
                counts[0] += answer.ok
                return await answer.json()

        while not stop.done():
            chat = (
                "/conversations/" + (await call("POST", "/conversations", agent="agent.py"))["id"]
            )
            await call("POST", f"{chat}/messages", message="hi")
            while kind == "turns" and not stop.done():
                await call("POST", f"{chat}/messages", message="hi")
            await call("DELETE", chat)

    stop = asyncio.get_running_loop().run_in_executor(None, sys.stdin.read)
    async with aiohttp.ClientSession(headers={"Authorization": "Bearer flood-token"}) as client:
        await asyncio.gather(*(one(client) for _ in range(FLOODERS)))
    assert counts[0] > 2 * FLOODERS


@contextmanager
def flooding(address: str, kind: str) -> Iterator[None]:
    if kind != "runs":
        with subprocess.Popen(
            [sys.executable, __file__, address, kind], stdin=subprocess.PIPE
        ) as p:
            yield
        assert p.returncode == 0
        return
    with client_of(address, "flood") as client:
        runs = [client.post("/runs", json={"spec": "long.json"}).json()["run_id"] for _ in range(4)]
        yield
        for run in runs:
            assert client.get(f"/runs/{run}").json()["summary"]["passed"]
            client.post(f"/runs/{run}/cancel").raise_for_status()


def beside_a_flood(address: str) -> None:
    with client_of(address, "default") as client:
        chat = (
            "/conversations/"
            + client.post("/conversations", json={"agent": "agent.py"}).json()["id"]
        )

        def turns(count: int) -> list[float]:
            seconds = []
            for _ in range(count):
                time.sleep(0.02)
                started = time.perf_counter()
                client.post(f"{chat}/messages", json={"message": "hi"}).raise_for_status()
                seconds.append(time.perf_counter() - started)
            return seconds

        for kind in ("turns", "opens", "runs"):
            idle = turns(200)
            with flooding(address, kind):
                turns(100)
                busy = turns(200)
            at_most(f"A turn beside a flood of {kind}, and idle", (median(busy), median(idle)), 3)
            tails = (quantiles(busy, n=20)[-1], quantiles(idle, n=20)[-1])
            at_most("  its 95th percentile", tails, 3)


def idle_listeners(address: str, process: psutil.Process) -> None:
    with client_of(address, "default") as client, ExitStack() as streams:
        run = "/runs/" + client.post("/runs", json={"spec": "waits.json"}).json()["run_id"]
        while client.get(run).json()["summary"]["passed"] < 499:
            time.sleep(0.2)
        listening = 0
        readers = []
        for wanted in (0, 1, 50):
            for _ in range(wanted - listening):
                lines = streams.enter_context(client.stream("GET", f"{run}/events")).iter_lines()
                readers.append(lines)
                next(line for line in lines if line == ": waiting")
            listening, before = wanted, sum(process.cpu_times()[:2])
            time.sleep(20)
            share = 100 * (sum(process.cpu_times()[:2]) - before) / 20
            work = f"A run that waits for a person, {wanted} listeners"
            report(work, f"{share:.1f}% of a core", "under 5", share < 5)


async def crowd(agent: Agent) -> None:
    """Counts every process, the host's included, less what the host used beforehand."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    me = psutil.Process()
    before, available = me.memory_full_info().pss, psutil.virtual_memory().available
    async with Host() as host:
        chats = [await host.open(agent) for _ in range(CROWD)]
        for chat in chats:
            await chat.send("hi")
        family = [me, *me.children(recursive=True)]
        each = (sum(p.memory_full_info().pss for p in family) - before) / CROWD / 1e6
        report(f"{CROWD:,} live: memory (PSS)", f"{each:.2f} MB each", "under 1.5", each < 1.5)
        each = (available - psutil.virtual_memory().available) / CROWD / 1e6
        print(f"  with the kernel's share: {each:.2f} MB each")
        for chat in chats:
            assert (await chat.send("hi")).reply == "2: hi"


def main(folder: Path) -> None:
    describe_machine()
    agent = write_agent(folder / "served", COUNTER)
    person = {"user_simulator": {"phases": [{"id": "a", "actor": "human"}]}}
    specs = {
        "long.json": {"trials": 100_000, "cases": [{"turns": ["hi"] * 6}]},
        "waits.json": {"cases": [person, *[{"turns": ["hi"]}] * 499]},
    }
    for name, spec in specs.items():
        agent.with_name(name).write_text(json.dumps(spec | {"agent": "agent.py"}))
    with server(agent.parent) as (address, process):
        beside_a_flood(address)
        idle_listeners(address, process)
    anyio.run(crowd, Agent(write_agent(folder / "plain", COUNTER)))


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(flood(*sys.argv[1:]))
    else:
        with tempfile.TemporaryDirectory() as temporary:
            main(Path(temporary))
