"""Whole commands of today's code against those of the last release: `make bench-peers`.

Each side is installed in an environment of its own, and starts each time with no store.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import anyio

import bench_server
import bench_worlds
from bench_gateway import server
from bench_runs import write_log
from measure import COUNTER, at_most, command, describe_machine, scripted_spec, write_agent

RELEASE = "a1dda19"
VERSIONS = ("current", "release")
# Each version fills a store in its own format, with its own benchmark.
FILL = """
import bench_server, pathlib, sys
print(bench_server.fill(pathlib.Path(sys.argv[1]), sys.argv[2])[0])
"""


class Versions:
    def __init__(self, environments: Path, folder: Path) -> None:
        self._environments, self.folder = environments, folder
        self.released, archive = folder / "released", folder / "released.zip"
        words = ["git", "archive", f"--output={archive}", RELEASE, "benchmarks", "examples"]
        subprocess.run(words, check=True, cwd=Path(__file__).parent.parent)
        shutil.unpack_archive(archive, self.released)

    def python(self, version: str) -> Path:
        return self._environments / version / "bin/python"

    def seconds(self, version: str, *words: str | Path, says: str, status: int = 0) -> float:
        env = {"PATH": os.defpath, "HOME": str(self.folder)}
        program = self.python(version).with_name("spec27")
        started = time.perf_counter()
        anyio.run(command(program, *words, says=says, env=env, status=status))
        return time.perf_counter() - started

    def afresh(self, *words: str | Path, says: str, status: int = 0) -> Callable[[str], float]:
        def side(version: str) -> float:
            with tempfile.TemporaryDirectory() as empty:
                store = f"--store={empty}/runs.db"
                return self.seconds(version, *words, store, says=says, status=status)

        return side


def measure(work: str, side: Callable[[str], float], rounds: int, target: float) -> None:
    ours, theirs = zip(*([side(each) for each in VERSIONS] for _ in range(rounds)), strict=True)
    at_most(f"{work} / the release", (median(ours), median(theirs)), target)


def comparing(versions: Versions, agent: Path) -> Callable[[str], float]:
    urls = {each: f"{versions.folder}/{each}.db" for each in VERSIONS}
    runs = {"current": [bench_server.fill(agent, urls["current"])[0] for _ in range(2)]}
    bench_server.finish(urls["current"], *runs["current"])
    fill = [versions.python("release"), "-c", FILL, agent, urls["release"]]
    runs["release"] = [
        subprocess.check_output(fill, cwd=versions.released / "benchmarks", text=True).strip()
        for _ in range(2)
    ]
    return lambda v: versions.seconds(v, "compare", *runs[v], "--store", urls[v], says="200 cases")


def main(environments: Path, folder: Path) -> None:
    def project(name: str) -> Path:
        """A run searches its spec's folder, so each has one of its own."""
        (folder / name).mkdir()
        return folder / name

    describe_machine()
    versions = Versions(environments, project("versions"))
    agent = write_agent(project("scripted") / "plain", COUNTER)
    for count, rounds, target in ((1, 21, 1), (1000, 5, 0.75)):
        side = versions.afresh("run", scripted_spec(agent, count), says=f"{count:,} passed")
        measure(f"a run of {count:,}", side, rounds, target)

    shop = versions.released / "examples/shop"
    words = "run", shop / "shop.spec27.yaml", "--replay", shop / "recordings"
    words += "--python", sys.executable  # It has the libraries of the shop.
    measure("the shop, replayed", versions.afresh(*words, says="1 failed", status=1), 5, 0.5)

    log, spec = write_log(project("import") / "log", 100_000)
    side = versions.afresh("import", log, "--spec", spec, says="100,000 passed")
    measure("importing 100,000", side, 1, 0.5)

    path, service = bench_worlds.write_project(project("world"))
    bench_worlds.write_large_state(service.with_name("orders.json"))
    with server(0) as model:
        spec = bench_worlds.write_spec(path, service, model)
        measure("200 over 5 MB of state", versions.afresh("run", spec, says="200 passed"), 1, 0.35)

    measure("comparing two runs of 100,000", comparing(versions, agent), 1, 0.05)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]).absolute(), Path(temporary))
