"""What the benchmarks share. The two sides of a ratio take turns, and figures are medians."""

import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import median

SPEC27 = Path(sys.executable).with_name("spec27")
COUNTER = """
turns = 0

def process(input):
    global turns
    turns += 1
    return f"{turns}: {input}"
"""

Side = Callable[[], Awaitable[float | None]]


async def compare(
    ours: Side, theirs: Side, rounds: tuple[int, int], blocks: int = 10
) -> tuple[float, float]:
    """A side is timed from outside unless it returns its own time."""
    times: tuple[list[float], list[float]] = ([], [])
    for block in range(blocks + 1):
        for side, count, samples in zip((ours, theirs), rounds, times, strict=True):
            for _ in range(count):
                started = time.perf_counter()
                seconds = await side() or time.perf_counter() - started
                if block:  # The first block warms up.
                    samples.append(seconds)
    return median(times[0]), median(times[1])


def report(work: str, figure: str, target: str, holds: bool) -> None:
    print(f"{work:<52}{figure:<46}{target:<16}{'ok' if holds else 'MISSED'}", flush=True)


def _both(times: tuple[float, float]) -> str:
    return " / ".join(f"{t:.3g} s" if t >= 1 else f"{t * 1e3:.3g} ms" for t in times)


def at_most(work: str, times: tuple[float, float], target: float) -> None:
    ours, theirs = times
    figure = f"{ours / theirs:.2f} times ({_both(times)})"
    report(work, figure, f"at most {target:g}", ours / theirs <= target)


def ratio(work: str, times: tuple[float, float]) -> None:
    """For work that has no target."""
    print(f"{work:<52}{times[0] / times[1]:.2f} times ({_both(times)})", flush=True)


def faster(work: str, times: tuple[float, float], target: float) -> None:
    ours, theirs = times
    figure = f"{theirs / ours:.2f} times faster ({_both(times)})"
    report(work, figure, f"at least {target:g}", theirs / ours >= target)


def write_agent(folder: Path, source: str) -> Path:
    folder.mkdir()
    (folder / "agent.py").write_text(source)
    return folder / "agent.py"


def describe_machine() -> None:
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")


def scripted_spec(agent: Path, cases: int) -> Path:
    """Six turns to a case, each with a check."""
    turns = [{"say": "hi", "expect": {"equals": f"{n}: hi"}} for n in range(1, 7)]
    path = agent.parent.with_name(f"{agent.parent.name}-{cases}.json")
    spec = {"agent": str(agent), "cases": [{"turns": turns}] * min(cases, 200)}
    path.write_text(json.dumps(spec | {"trials": max(1, cases // 200)}))
    return path


def command(
    *words: str | Path, says: str = "", env: dict[str, str] | None = None, status: int = 0
) -> Side:
    """`says` must be in its output, which shows that it did the work."""

    async def side() -> None:
        done = subprocess.run(words, capture_output=True, input="", text=True, env=env)
        assert done.returncode == status and says in done.stdout, done

    return side
