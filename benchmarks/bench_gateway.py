"""What the gateway costs, and what a replay saves: `make bench`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import anyio
import psutil

from measure import SPEC27, at_most, compare, describe_machine, faster, report, write_agent
from spec27_host import Agent, Host

TESTS = Path(__file__).parent.parent / "tests/gateway"
# In a process of its own, so that it does not share the host's interpreter lock.
SERVER = f"""
import sys, time
sys.path.append({str(TESTS)!r})
from providers import Provider

class Server(Provider):
    def script(self, http):
        if http.path == "/download":
            http.start(Content_Length=100 * 2**20)
            for _ in range(100):
                http.wfile.write(bytes(2**20))
        elif http.path == "/count":
            http.answer(str(sum(path != "/count" for _, path, *_ in self.heard)))
        else:
            time.sleep(float(sys.argv[1]))
            super().script(http)

print(Server().url, flush=True)
sys.stdin.read()
"""
CALLS = """
from openai import OpenAI
client = OpenAI()

def process(input):
    for _ in range(200):
        answer = client.chat.completions.create(
            model="gpt-4o", messages=[{"role": "user", "content": input}]
        )
    return answer.choices[0].message.content
"""
TOOLS = """
from openai import OpenAI
client, messages = OpenAI(), []

def process(input):
    messages.append({"role": "user", "content": input})
    while True:
        message = client.chat.completions.create(model="m", messages=messages).choices[0].message
        messages.append(message.model_dump(exclude_none=True))
        if not message.tool_calls:
            return message.content
        messages.append({"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "ok"})
"""
DOWNLOAD = """
import urllib.request

def process(url):
    with urllib.request.urlopen(url) as answer:
        return sum(map(len, iter(lambda: answer.read(2**20), b"")))
"""


@contextmanager
def server(seconds: float) -> Iterator[str]:
    command = [sys.executable, "-c", SERVER, str(seconds)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        yield process.stdout.readline().strip()


def settings(url: str) -> dict[str, str]:
    return {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "made-up"}


async def against_unobserved(path: Path, url: str) -> tuple[float, float]:
    async with Host() as host:

        def side(observe: bool):
            agent = Agent(path, python=sys.executable, env=settings(url), observe=observe)

            async def calls() -> None:
                async with host.conversation(agent) as chat:
                    turn = await chat.send("Hello. " * 100)
                    assert len(turn.steps) == (200 if observe else 0)

            return calls

        return await compare(side(True), side(False), (2, 2), blocks=5)


def against_live(path: Path, url: str) -> tuple[float, float]:
    turns = [
        {"say": f"Where is order {n}?", "expect": {"tool_called": "look_up"}} for n in range(6)
    ]
    agent = {"path": str(path), "python": sys.executable, "env": settings(url)}
    spec = path.parent.with_name("spec.json")
    spec.write_text(json.dumps({"agent": agent, "cases": [{"turns": turns}] * 200}))
    seconds = {}
    for mode in ("record", "replay"):
        started = time.perf_counter()
        command = [SPEC27, "run", spec, f"--{mode}=tapes"]
        done = subprocess.run(command, cwd=spec.parent, capture_output=True, text=True)
        seconds[mode] = time.perf_counter() - started
        assert "200 passed" in done.stdout, done
    return seconds["replay"], seconds["record"]


def peak_memory_in_a_download(path: Path, url: str) -> float:
    command = [SPEC27, "try", path, "--observe", "-m", f"{url}/download", "--json"]
    with psutil.Popen(command, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        peak = os.wait4(process.pid, 0)[2].ru_maxrss
    assert json.loads(printed)["turns"][0]["reply"] == str(100 * 2**20)
    return peak / 1024


def main(folder: Path) -> None:
    describe_machine()
    with server(0) as url:
        peak = peak_memory_in_a_download(write_agent(folder / "download", DOWNLOAD), url)
        report("100 MB download: the host's peak memory", f"{peak:.0f} MB", "under 150", peak < 150)
        pair = anyio.run(against_unobserved, write_agent(folder / "calls", CALLS), url)
        at_most("200 calls, observed / not", pair, 1.5)
    with server(0.2) as url:
        pair = against_live(write_agent(folder / "tools", TOOLS), url)
        faster("200 conversations, replayed / live", pair, 5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
