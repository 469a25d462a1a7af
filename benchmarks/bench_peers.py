"""`spec27 run` as a whole command, against other tools: `make bench-peers`.

Every side is installed in an environment of its own, and plays checked six-turn conversations.
"""

import os
import sys
import tempfile
from pathlib import Path

import anyio

from measure import (
    COUNTER,
    command,
    compare,
    describe_machine,
    faster,
    scripted_spec,
    write_agent,
)

TIMES_FASTER_THAN = {"openevals": 1.3, "inspect": 5}
NO_TELEMETRY = {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false", "DO_NOT_TRACK": "1"}


async def main(environments: Path, folder: Path) -> None:
    describe_machine()
    agent = write_agent(folder / "plain", COUNTER)
    env = {"PATH": os.defpath, "HOME": str(folder), **NO_TELEMETRY}

    words = environments / "current/bin/spec27", "run", scripted_spec(agent, 200)
    ours = command(*words, "--store", folder / "runs.db", says="200 passed", env=env)
    for peer, target in TIMES_FASTER_THAN.items():
        script = Path(__file__).with_name("peers") / f"with_{peer}.py"
        theirs = command(environments / peer / "bin/python", script, says="200 passed", env=env)
        times = await compare(ours, theirs, (1, 1), blocks=9)
        faster(f"200 conversations / {peer}", times, target)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        anyio.run(main, Path(sys.argv[1]), Path(temporary))
