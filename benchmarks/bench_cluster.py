"""What a conversation costs on Ray, for sizing. Both nodes share this machine's cores."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import COUNTER, SPEC27, scripted_spec, write_agent

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from ray_cluster import ADDRESS, cluster, in_namespaces

SMALL, LARGE = 200, 3000


def busy_seconds() -> float:
    user, nice, system, _, _, irq, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + soft) / os.sysconf("SC_CLK_TCK")


def run(agent: Path, count: int) -> list[float]:
    store = agent.parent.with_name(f"{count}.db")
    command = [SPEC27, "run", scripted_spec(agent, count), "--store", store, "--ray", ADDRESS]
    started, busy = time.perf_counter(), busy_seconds()
    process = subprocess.Popen([*command, "--concurrency=32"], stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0
    own = usage.ru_utime + usage.ru_stime
    return [time.perf_counter() - started, own, busy_seconds() - busy - own, store.stat().st_size]


if __name__ == "__main__":
    if sys.argv[1:] != ["inside"]:
        sys.exit(subprocess.call(in_namespaces([sys.executable, __file__, "inside"])))
    with tempfile.TemporaryDirectory() as folder, cluster(folder):
        agent = write_agent(Path(folder, "plain"), COUNTER)
        pairs = zip(run(agent, SMALL), run(agent, LARGE), strict=True)
        wall, own, nodes, size = ((large - small) / (LARGE - SMALL) for small, large in pairs)
        print(
            f"On Ray, each further conversation: {wall * 1e3:.1f} ms in all, {own * 1e3:.1f} ms of "
            f"the run's processor, {nodes * 1e3:.1f} ms of the nodes', {size / 1e3:.1f} kB stored"
        )
