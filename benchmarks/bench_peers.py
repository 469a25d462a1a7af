"""200 checked six-turn conversations, as a whole command, here and in peers: `make bench-peers`."""

import os
import sys
import tempfile
from pathlib import Path

import anyio

from measure import (
    COUNTER,
    SPEC27,
    command,
    compare,
    describe_machine,
    faster,
    scripted_spec,
    write_agent,
)

TARGETS = {"openevals": 1.5, "inspect": 5}
QUIET = {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false", "DO_NOT_TRACK": "1"}


async def main(environments: Path, folder: Path) -> None:
    describe_machine()
    spec = scripted_spec(write_agent(folder / "plain", COUNTER), 200)
    ours = command(SPEC27, "run", spec, "--store", folder / "runs.db", says="200 passed")
    for peer, target in TARGETS.items():
        script = Path(__file__).with_name("peers") / f"with_{peer}.py"
        env = {"PATH": os.defpath, "HOME": str(folder), **QUIET}
        theirs = command(environments / peer / "bin/python", script, says="200 passed", env=env)
        faster(f"200 conversations / {peer}", await compare(ours, theirs, (1, 1), blocks=5), target)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        anyio.run(main, Path(sys.argv[1]), Path(temporary))
