"""The host's speed, with both sides of each ratio measured in this run: `make bench`."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import anyio
import psutil

from measure import (
    COUNTER,
    SPEC27,
    Side,
    at_most,
    command,
    compare,
    describe_machine,
    faster,
    report,
    write_agent,
)
from spec27_host import Agent, Host

FORKER = """
import asyncio, os, sys, time
for line in sys.stdin:
    started = time.perf_counter()
    if (pid := os.fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    print(time.perf_counter() - started, flush=True)
"""
ECHO = "import os\nwhile data := os.read(0, 65536): os.write(1, data)"


def conversation(host: Host, agent: Agent) -> Side:
    async def side() -> None:
        async with host.conversation(agent) as chat:
            for number in range(1, 7):
                assert (await chat.send("hi")).reply == f"{number}: hi"

    return side


def child(source: str) -> subprocess.Popen[bytes]:
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, "-c", source], stdin=pipe, stdout=pipe, bufsize=0)


async def against_fork(host: Host, agent: Agent) -> tuple[float, float]:
    with child(FORKER) as forker:

        async def fork() -> float:
            forker.stdin.write(b"\n")
            return float(forker.stdout.readline())

        return await compare(conversation(host, agent), fork, (40, 40))


async def against_interpreter(host: Host, agent: Agent) -> tuple[float, float]:
    source = agent.path.read_text() + "for _ in range(6): process('hi')"
    return await compare(conversation(host, agent), command(sys.executable, "-c", source), (20, 1))


async def against_echo(host: Host, agent: Agent) -> tuple[float, float]:
    with child(ECHO) as echo:

        async def bare() -> None:
            with anyio.fail_after(60):
                os.write(echo.stdin.fileno(), b"hi")
                await anyio.wait_readable(echo.stdout.fileno())
                assert os.read(echo.stdout.fileno(), 65536) == b"hi"

        async with host.conversation(agent) as chat:

            async def turn() -> None:
                assert (await chat.send("hi")).reply.endswith("hi")

            return await compare(turn, bare, (500, 500))


async def against_sandlock(host: Host, agent: Agent) -> tuple[float, float]:
    import sandlock

    readable = [p for p in ("/usr", "/lib", "/lib64", "/etc") if os.path.exists(p)]
    readable += [sys.prefix, sys.base_prefix]

    async def theirs() -> None:
        result = sandlock.Sandbox(fs_readable=readable).run([sys.executable, "-c", "pass"])
        assert result.success, result

    return await compare(conversation(host, agent), theirs, (20, 5))


async def against_node(host: Host, agent: Agent) -> tuple[float, float]:
    async def ours() -> float:
        await anyio.sleep(0.2)  # For the spare to be ready.
        started = time.perf_counter()
        async with host.conversation(agent) as chat:
            seconds = time.perf_counter() - started
            assert (await chat.send("hi")).reply == "hi"
        await anyio.sleep(0.2)  # Nor may the next spare's start slow the other side.
        return seconds

    return await compare(ours, command(agent.node, "-e", "0", env={}), (2, 4))


async def crowd(host: Host, agent: Agent, size: int = 1000, seconds: float = 10) -> None:
    """Counts every process, the host's included, less what the host used beforehand."""
    me = psutil.Process()
    before = me.memory_full_info().pss
    chats = [await host.open(agent) for _ in range(size)]
    for chat in chats:
        await chat.send("hi")
    family = [me, *me.children(recursive=True)]
    assert len(family) > size
    each = (sum(p.memory_full_info().pss for p in family) - before) / size / 1e6
    report(f"{size:,} live: memory (PSS)", f"{each:.2f} MB each", "at most 2.5", each <= 2.5)

    def others_cpu() -> float:
        # In nanoseconds: the usual clock ticks would round each small process down to nothing.
        return sum(int(Path(f"/proc/{p.pid}/schedstat").read_text().split()[0]) for p in family[1:])

    await anyio.sleep(2)
    others, own = others_cpu(), time.process_time()
    await anyio.sleep(seconds)
    own = time.process_time() - own
    share = 100 * (own + (others_cpu() - others) / 1e9) / seconds
    report(f"{size:,} live: processor while idle", f"{share:.2f}% of a core", "under 3", share < 3)
    for chat in chats:
        assert (await chat.send("hi")).reply == "2: hi"
        await chat.aclose()


async def main(folder: Path, only: list[str]) -> None:
    plain = write_agent(folder / "plain", COUNTER)
    heavy = write_agent(folder / "heavy", "import openai\n" + COUNTER)

    def agent(path: Path, isolation: Any = "auto") -> Agent:
        return Agent(path, python=sys.executable, isolation=isolation)

    describe_machine()
    for isolation, times, speedup in (("process", 2.5, 100), ("auto", 4, 50)):
        async with Host() as host:
            if "fork" in only:
                pair = await against_fork(host, agent(plain, isolation))
                at_most(f"six turns, {isolation} / bare fork", pair, times)
            if "openai" in only:
                pair = await against_interpreter(host, agent(heavy, isolation))
                faster(f"six turns with openai, {isolation} / new interpreter", pair, speedup)
    async with Host() as host:
        if "turn" in only:
            at_most("one turn / anyio pipe echo", await against_echo(host, agent(plain)), 2)
        if "sandlock" in only and find_spec("sandlock"):
            pair = await against_sandlock(host, agent(plain))
            faster("six turns / sandlock's empty Python", pair, 3)
        if "node" in only and shutil.which("node"):
            script = plain.parent.with_name("node") / "agent.mjs"
            script.parent.mkdir()
            script.write_text("export default async function process(input) { return input; }")
            at_most(
                "opening a JavaScript agent / Node's start",
                await against_node(host, Agent(script)),
                0.25,
            )
        if "try" in only:
            ours = command(SPEC27, "try", plain, "-m", "hi")
            imports = command(sys.executable, "-c", "import typer, anyio, msgspec, asyncio")
            at_most("spec27 try -m hi / its imports", await compare(ours, imports, (2, 2)), 2.5)
    if "crowd" in only:
        async with Host() as host:
            await crowd(host, agent(plain))


if __name__ == "__main__":
    names = ["fork", "openai", "turn", "sandlock", "node", "try", "crowd"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    process = psutil.Process()
    process.rlimit(psutil.RLIMIT_NOFILE, (process.rlimit(psutil.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as temporary:
        anyio.run(main, Path(temporary), parser.parse_args().only)
