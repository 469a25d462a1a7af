"""A Ray cluster of two nodes, which exists only in namespaces of its own."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from support import eventually

ADDRESS = "10.27.0.1:6379"
RAY = [sys.executable, "-m", "ray.scripts.scripts"]


def in_namespaces(command):
    """With no network but its own, and no process that can outlive it."""
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    setup = 'ip link set lo up && ip address add 10.27.0.1/24 dev lo && exec "$@"'
    unshare = ["unshare", *user, "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    # As the first process, the outer shell reaps the orphans.
    return [*unshare, "sh", "-c", '"$@"; exit $?', "-", "sh", "-c", setup, "-", *command]


class Cluster:
    def __init__(self, folder, unseen):
        assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
        self.folder, self._unseen, self._nodes = Path(folder), unseen, []
        os.environ.update(
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=secrets.token_hex(32),
            RAY_USAGE_STATS_ENABLED="0",
            RAY_TMPDIR=folder,
            RAY_health_check_period_ms="500",
            HOME=folder,
        )

    def start_node(self, **variables):
        """Each is like a machine: it cannot see the project, and all of it dies at once."""
        number = len(self._nodes) + 1
        head = ["--head", "--port=6379", "--include-dashboard=false", "--disable-usage-stats"]
        command = [*RAY, "start", "--block", "--num-cpus=1", f"--node-ip-address=10.27.0.{number}"]
        command += ["--object-store-memory=100000000", f"--min-worker-port={number + 10}000"]
        command += [f"--max-worker-port={number + 10}999"]
        command += [f"--address={ADDRESS}"] if self._nodes else head
        own = ["--pid", "--fork", "--kill-child", "--mount-proc"] if self._nodes else []
        blind = ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', self._unseen]
        log = self.folder / f"node-{number}.log"
        with log.open("w") as file:
            quiet = {"stdout": file, "stderr": file, "cwd": "/"}
            env = {k: v for k, v in os.environ.items() if not k.startswith(("OPENAI", "SHOP"))}
            env |= {"TMPDIR": str(self.folder), **variables}
            node = subprocess.Popen(
                ["unshare", "--mount", *own, *blind, *command], env=env, **quiet
            )
        self._nodes.append(node)
        eventually(lambda: "will now block" in log.read_text() or node.poll() is not None, 120)
        assert node.poll() is None, log.read_text()
        return node

    def kill_the_head(self):
        head = psutil.Process(self._nodes[0].pid)
        for process in [head, *head.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def stop(self):
        for node in self._nodes:
            node.kill()
            node.wait()


@contextmanager
def cluster(unseen):
    """Its second node is `second`."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        started = Cluster(folder, unseen)
        try:
            started.start_node()
            started.second = started.start_node()
            yield started
        finally:
            started.stop()
