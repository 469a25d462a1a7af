"""The storm again, while the host's surroundings fail, and a run through outages of its store."""

import json
import random
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import anyio
from storm import Storm

from postgres import running_postgres
from spec27_host import AgentError, HostError
from support import COMMAND


class CleanedStorm(Storm):
    """A cleaner of temporary files removes all the scratch folders, again and again."""

    async def disturb(self):
        while True:
            await anyio.sleep(self._random.uniform(0, 1))
            for root in Path(tempfile.gettempdir()).glob("spec27-scratch-*"):
                shutil.rmtree(root, ignore_errors=True)

    def is_excused(self, transcript):
        return transcript.ending == "host_error"


class CrowdedStorm(Storm):
    """Many agents share fewer descriptors than their templates and sandboxes could use."""

    def __init__(self, host, path, seed):
        super().__init__(host, path, seed)
        self.keeps_its_templates = False
        self._others = [self.make_agent(path, env={"N": str(number)}) for number in range(30)]

    @staticmethod
    def limit_this_process():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    async def disturb(self):
        while True:
            await anyio.sleep(self._random.uniform(0, 0.2))
            await self.converse_with(self._random.choice(self._others))

    async def converse_with(self, agent):
        try:
            async with self._host.conversation(agent) as chat:
                await chat.send("hi")
        except HostError as error:
            assert self.is_excused(error.transcript) or error.transcript.reason == "lost", error
        except AgentError as error:
            assert error.transcript.reason == "SIGKILL", error

    def is_excused(self, transcript):
        return (transcript.ending, transcript.reason) == ("host_error", "EMFILE")


def through_outages(outages, seed):
    """PostgreSQL stops or freezes at random moments, and the run must not notice."""
    chance, total = random.Random(seed), 150 * outages
    with tempfile.TemporaryDirectory() as name, running_postgres() as postgres:
        Path(name, "agent.py").write_text("import time\nprocess = lambda s: time.sleep(0.05) or s")
        spec = {"agent": "agent.py", "trials": total, "cases": [{"turns": ["a", "b"]}]}
        Path(name, "spec.json").write_text(json.dumps(spec))
        store = ["--store", postgres.new_database(), "--json"]
        pipes = {"cwd": name, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([*COMMAND, "run", "spec.json", *store], **pipes) as process:
            while not json.loads(subprocess.run([*COMMAND, "runs", *store], **pipes).stdout):
                assert process.poll() is None
            for _ in range(outages):
                time.sleep(chance.uniform(0.05, 0.6))
                with chance.choice([postgres.stopped, postgres.frozen])():
                    time.sleep(chance.uniform(0, 2))
            process.communicate()
        stored = json.loads(subprocess.run([*COMMAND, "show", "last", *store], **pipes).stdout)
    assert (process.returncode, stored["status"]) == (0, "finished")
    assert [(c["trial"], c["verdict"]) for c in stored["conversations"]] == [
        (trial, "passed") for trial in range(total)
    ]
    print(f"{outages} outages of the store: all {total:,} conversations were stored")
