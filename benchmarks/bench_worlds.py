"""What a conversation's own service costs, and a run over a large state: `make bench`."""

import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import anyio
import psutil

from bench_gateway import server, settings
from measure import SPEC27, at_most, compare, describe_machine, write_agent
from spec27_host import Agent, Host
from spec27_host.store.place import Place
from spec27_host.store.store import Store

SERVICE = """
import json, os

orders = json.load(open("orders.json")) if os.path.exists("orders.json") else {"A-17": {}}

def state():
    return {"orders": orders}

def app(environ, start_response):
    order = orders[environ["PATH_INFO"][1:]]
    order["status"] = "refunded"
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(order).encode()]
"""
# The same app, already running in a process of its own.
RUNNING = """
import sys, threading
from wsgiref.simple_server import WSGIRequestHandler, make_server
from orders import app

WSGIRequestHandler.log_message = lambda *_: None
server = make_server("127.0.0.1", 0, app)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(f"http://127.0.0.1:{server.server_port}", flush=True)
sys.stdin.read()
"""
AGENT = """
import os
from urllib.request import urlopen
from openai import OpenAI

client, messages = OpenAI(), []

def process(order):
    messages.append({"role": "user", "content": f"Where is {order}?"})
    while True:
        message = client.chat.completions.create(model="m", messages=messages).choices[0].message
        messages.append(message.model_dump(exclude_none=True))
        if not message.tool_calls:
            return message.content
        with urlopen(f"{os.environ['SHOP']}/{order}", b"") as answer:
            result = {"tool_call_id": message.tool_calls[0].id, "content": answer.read().decode()}
        messages.append({"role": "tool", **result})
"""
ORIGIN = "http://orders.test"
CONVERSATIONS, CALLS = 200, 10
OWN_ORDERS = [[f"R-{n * CALLS + call}" for call in range(CALLS)] for n in range(CONVERSATIONS)]


async def against_a_running_server(
    path: Path, service: Path, model: str, running: str, turns: int
) -> tuple[float, float]:
    async with Host() as host:

        def side(shop: str, services: dict[str, Path]):
            env = settings(model) | {"SHOP": shop}
            agent = Agent(path, python=sys.executable, env=env, observe=True, services=services)

            async def conversation() -> None:
                async with host.conversation(agent) as chat:
                    for _ in range(turns):
                        turn = await chat.send("A-17")
                        assert turn.tool_calls[0].result == {"status": "refunded"}, turn
                assert len(chat.transcript.state_changes) == len(services)

            return conversation

        return await compare(side(ORIGIN, {ORIGIN: service}), side(running, {}), (10, 10))


def write_large_state(path: Path) -> float:
    """Returns its size in MB."""
    chance = random.Random(27)
    orders = {
        f"R-{number}": {
            "customer": chance.randbytes(8).hex(),
            "status": "paid",
            "total": chance.randint(100, 99_999) / 100,
            "items": [{"sku": chance.randint(1, 9999), "count": chance.randint(1, 5)}],
        }
        for number in range(51_500)
    }
    return path.write_text(json.dumps(orders, separators=(",", ":"))) / 2**20


def write_project(folder: Path) -> tuple[Path, Path]:
    """Returns the agent's file and the service's."""
    path, service = write_agent(folder / "agent", AGENT), folder / "service/orders.py"
    service.parent.mkdir()
    service.write_text(SERVICE)
    return path, service


def write_spec(path: Path, service: Path, model: str) -> Path:
    cases = [
        {
            "turns": names,
            "expect": {"state": {"orders": {n: {"status": "refunded"} for n in names}}},
        }
        for names in OWN_ORDERS
    ]
    spec = {
        "agent": {
            "path": str(path),
            "python": sys.executable,
            "env": settings(model) | {"SHOP": ORIGIN},
        },
        "services": {ORIGIN: str(service)},
        "expect": {"state_unchanged_elsewhere": True},
        "cases": cases,
    }
    (file := path.parent.with_name("spec.json")).write_text(json.dumps(spec))
    return file


def run_over_a_large_state(path: Path, service: Path, model: str) -> None:
    size = write_large_state(service.with_name("orders.json"))
    file = write_spec(path, service, model)
    store, host_peak, total_peak = file.with_name("runs.db"), 0, 0
    started = time.perf_counter()
    with psutil.Popen([SPEC27, "run", file, "--store", store], stdout=subprocess.PIPE) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                host_peak = max(host_peak, run.memory_info().rss)
                total_peak = max(total_peak, sum(map(_shared_out, [run, *run.children(True)])))
            with suppress(psutil.TimeoutExpired):
                run.wait(1)
        seconds = time.perf_counter() - started
        assert f"{CONVERSATIONS} passed".encode() in run.stdout.read()
    with Store(Place(store)) as opened:
        for position, result in opened.results(opened.run("last").run_id):
            orders = result.world.shared_state()["orders"]
            assert [n for n, order in orders.items() if order["status"] != "paid"] == OWN_ORDERS[
                position
            ]
    print(
        f"{CONVERSATIONS} conversations of {CALLS} tool calls over {size:.1f} MB: {seconds:.1f} s"
    )
    print(
        f"  Peak memory: {host_peak / 2**20:.0f} MB in the host, {total_peak / 2**20:.0f} MB in all"
    )
    print(
        f"  The store: {store.stat().st_size / 2**20:.1f} MB. Each state has only its own changes."
    )


def _shared_out(process: psutil.Process) -> int:
    """Its memory, with each shared page divided among those that share it."""
    with suppress(psutil.Error):
        return process.memory_full_info().pss
    return 0


def main(folder: Path) -> None:
    describe_machine()
    path, service = write_project(folder)
    command, pipe = [sys.executable, "-c", RUNNING], subprocess.PIPE
    with (
        server(0) as model,
        subprocess.Popen(command, cwd=service.parent, stdin=pipe, stdout=pipe, text=True) as shop,
    ):
        running = shop.stdout.readline().strip()
        for turns in (1, 6):
            pair = anyio.run(against_a_running_server, path, service, model, running, turns)
            at_most(f"{turns}-turn conversation, own service / running server", pair, 1.5)
        run_over_a_large_state(path, service, model)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
