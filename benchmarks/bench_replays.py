"""A replayed suite of a real framework's agent, against pytest with vcrpy: `make bench-peers`.

Both sides are whole commands. Each case has three turns, with one tool call and two model calls in
each. Spec27 is installed apart from the agent, and starts each time with no store.
"""

import json
import os
import shutil
import ssl
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median

import trustme

from measure import describe_machine, faster, report

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests/gateway"))
from providers import TEXT, Provider  # noqa: E402

AGENTS = ("openai", "openai_agents", "langchain")
SIZES = (10, 100)
ROUNDS = 3
PEERS = {
    "loading afresh": {"AFRESH": "1"},
    "loading once": {},
    "forking": {"AFRESH": "1", "FORK": "1"},
}
WORKERS = ("-n0", "-n2")
NO_TELEMETRY = {"LANGSMITH_TRACING": "false", "DO_NOT_TRACK": "1"}


class Project:
    """A folder with an agent, its spec and its pytest suite."""

    def __init__(self, folder: Path, environments: Path, agent: str, size: int, url: str) -> None:
        self.folder, self.size = folder, size
        self._spec27 = environments / "current/bin/spec27"
        self._python = environments / "frameworks/bin/python"
        self._variables = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "made-up"}
        folder.mkdir()
        shutil.copy(HERE / f"peers/agents/with_{agent}.py", folder / "agent.py")
        shutil.copy(HERE / "peers/with_vcrpy.py", folder / "test_agent.py")
        options = {"path": "agent.py", "python": str(self._python), "env": self._variables}
        options["allow_hosts"] = [url.partition("//")[2]]
        cases = [
            {
                "turns": [
                    {"say": f"Where is order {n}-{turn}?", "expect": {"contains": TEXT}}
                    for turn in range(3)
                ],
                "expect": {"tool_called": "look_up"},
            }
            for n in range(size)
        ]
        (folder / "spec.json").write_text(json.dumps({"agent": options, "cases": cases}))

    def _timed(self, *words: object, **more: str) -> float:
        env = {"PATH": os.defpath, "HOME": str(self.folder.parent), **NO_TELEMETRY, **more}
        started = time.perf_counter()
        command = list(map(str, words))
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0 and f"{self.size} passed" in done.stdout, done
        return time.perf_counter() - started

    def spec27(self, flag: str = "--replay", **env: str) -> float:
        shutil.rmtree(self.folder / ".spec27", ignore_errors=True)
        return self._timed(self._spec27, "run", "spec.json", flag, "recordings", **env)

    def pytest(self, *flags: str, mode: str = "none", **env: str) -> float:
        # LangSmith's plugin would only slow this side.
        words = [self._python, "-m", "pytest", "-q", "-p", "no:langsmith_plugin", *flags]
        return self._timed(*words, RECORD_MODE=mode, **self._variables, **env)


def recorded(folder: Path, environments: Path, agent: str, size: int) -> Project:
    """Make a project, and record both of its suites from a model that speaks TLS on loopback."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    with Provider(context) as model, authority.cert_pem.tempfile() as trusted:
        project = Project(folder / f"{agent}-{size}", environments, agent, size, model.url)
        project.spec27("--record", SSL_CERT_FILE=trusted)
        project.pytest(mode="all", SSL_CERT_FILE=trusted)
    return project


def main(environments: Path, folder: Path) -> None:
    describe_machine()
    speeds: dict[str, list[float]] = {name: [] for name in PEERS}
    for agent, size in product(AGENTS, SIZES):
        project = recorded(folder, environments, agent, size)
        sides = [project.spec27]
        sides += [partial(project.pytest, n, **env) for env in PEERS.values() for n in WORKERS]
        ours, *theirs = map(
            median, zip(*([s() for s in sides] for _ in range(ROUNDS)), strict=True)
        )
        for name, peer in zip(PEERS, map(min, theirs[::2], theirs[1::2]), strict=True):
            faster(f"{agent}, {size} cases / vcrpy, {name}", (ours, peer), 1.1)
            speeds[name].append(peer / ours)
    for name, mean in ((name, geometric_mean(each)) for name, each in speeds.items()):
        report(
            f"the geometric mean, {name}", f"{mean:.2f} times faster", "at least 1.4", mean >= 1.4
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]).absolute(), Path(temporary))
