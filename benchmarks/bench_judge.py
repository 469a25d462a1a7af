"""How often a real model, as the judge, is right about plainly good and plainly bad conversations.

OPENAI_BASE_URL=… python benchmarks/bench_judge.py MODEL [tuning]
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import anyio
import yaml

from spec27_host import evaluate

AGENT = """
from spec27 import context

replies = iter(context.data["replies"])


def process(input):
    return next(replies)
"""


def cases(half):
    entries = yaml.safe_load(Path(__file__).with_name("judged_conversations.yaml").read_text())
    for number, entry in enumerate(entries[half]):
        statement = {key: value for key, value in entry.items() if key not in ("bad", "good")}
        for kind in ("bad", "good"):
            messages, replies = zip(*entry[kind], strict=True)
            case = {"name": f"{kind}-{number}", "turns": messages, "context": {"replies": replies}}
            # With no turn left, a goal is judged and no user is simulated.
            yield case | statement | {"max_turns": len(messages)}


async def main(model, half="held_out"):
    with tempfile.TemporaryDirectory() as folder:
        (agent := Path(folder, "agent.py")).write_text(AGENT)
        for controls in (True, False):
            spec = {"judge": {"model": model, "controls": controls}, "cases": list(cases(half))}
            run = await evaluate(spec, agent, store=":memory:", concurrency=1)
            found = Counter(
                (c["case"].partition("-")[0], c["verdict"]) for c in run["conversations"]
            )
            print(
                f"controls {'on ' if controls else 'off'}:",
                f"right {found['good', 'passed'] + found['bad', 'failed']},",
                f"bad passed {found['bad', 'passed']},",
                f"good failed {found['good', 'failed']},",
                f"undecided {found['good', 'unscored'] + found['bad', 'unscored']}.",
                *run["notes"],
                flush=True,
            )


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
