"""What the private copy of an agent's folder costs, with namespaces and without: `make bench`."""

import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import anyio

from bench import against_fork, conversation
from measure import COUNTER, at_most, compare, describe_machine, ratio, write_agent
from spec27_host import Agent, Host

REFUNDS = """
import sqlite3
from pathlib import Path

db = sqlite3.connect(Path(__file__).with_name("shop.db"))

def process(input):
    with db:
        db.execute("update orders set refunds = refunds + 1")
    return f"{db.execute('select refunds from orders').fetchone()[0]}: {input}"
"""
OPENS = """
import os, time

def process(input):
    started = time.perf_counter()
    for _ in range(500):
        os.close(os.open(os.devnull if input == "write" else os.__file__, int(input == "write")))
    return (time.perf_counter() - started) / 500
"""


def make_database(path: Path) -> None:
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("create table orders as select 0 refunds")
        db.execute("create table notes (note)")
        db.executemany("insert into notes values (randomblob(1000000))", [()] * 100)


async def against_a_copy(host: Host, agent: Agent) -> tuple[float, float]:
    """The other side copies the database by hand, and makes the same six writes to the copy."""

    async def by_hand() -> None:
        with tempfile.TemporaryDirectory() as folder:
            copy = shutil.copy(agent.path.with_name("shop.db"), folder)
            with closing(sqlite3.connect(copy)) as db:
                for _ in range(6):
                    with db:
                        db.execute("update orders set refunds = refunds + 1")

    return await compare(conversation(host, agent), by_hand, (2, 2))


async def against_no_sandbox(host: Host, agent: Agent, mode: str) -> tuple[float, float]:
    unconfined = Agent(agent.path, python=sys.executable, isolation="process")
    async with host.conversation(agent) as ours, host.conversation(unconfined) as theirs:

        async def confined() -> float:
            return float((await ours.send(mode)).reply)

        async def bare() -> float:
            return float((await theirs.send(mode)).reply)

        return await compare(confined, bare, (2, 2))


async def main(folder: Path) -> None:
    def agent(name: str, source: str) -> Agent:
        return Agent(write_agent(folder / name, source), python=sys.executable)

    plain, shop, opens = agent("plain", COUNTER), agent("shop", REFUNDS), agent("opens", OPENS)
    unopened = agent("unopened", COUNTER)
    for owner in (shop, unopened):
        make_database(owner.path.with_name("shop.db"))
    for owner in (unopened, opens):
        (owner.path.parent / "docs").mkdir()
        for number in range(1000):
            (owner.path.parent / f"docs/{number}.txt").write_text("text")

    describe_machine()
    for machine, setting in (("namespaces", "1"), ("no namespaces", "0")):
        os.environ["SPEC27_NAMESPACES"] = setting
        async with Host() as host:
            at_most(f"{machine}: six turns / bare fork", await against_fork(host, plain), 4)
            ratio(f"{machine}: beside unopened files / fork", await against_fork(host, unopened))
            ratio(f"{machine}: 100 MB database / copy by hand", await against_a_copy(host, shop))
            for mode in ("read", "write"):
                pair = await against_no_sandbox(host, opens, mode)
                ratio(f"{machine}: one open to {mode} / unconfined", pair)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        anyio.run(main, Path(temporary))
