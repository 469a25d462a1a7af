"""What it costs to run an agent as it ships, and to give it a database: `make bench`."""

import sys
import tempfile
from pathlib import Path

import anyio
import psycopg

from bench_gateway import server, settings
from measure import COUNTER, Side, compare, describe_machine, ratio, report, write_agent
from spec27_host import Agent, Host

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from postgres import running_postgres

WEB_APP = f"""{COUNTER}
import json

def app(environ, start_response):
    body = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps({{"reply": process(json.loads(body)["message"])}}).encode()]
"""
SERVER = f"""{WEB_APP}
from wsgiref.simple_server import make_server
make_server("localhost", 3000, app).serve_forever()
"""
TERMINAL = f"""{COUNTER}
while True:
    print(process(input("> ")))
"""
OBJECT = """
from pydantic_ai import Agent

agent = Agent("openai-chat:m")

@agent.tool_plain
def lookup(order: str) -> str:
    return "shipped"
"""
WRAPPED = f"""{OBJECT}
history = []

async def process(input):
    result = await agent.run(input, message_history=history)
    history[:] = result.all_messages()
    return result.output
"""
DATABASE_AGENT = f"""{COUNTER}
import os, psycopg
psycopg.connect(os.environ["DATABASE_URL"]).execute("SELECT * FROM orders LIMIT 1")
"""
ORDERS = """
CREATE TABLE orders (id int PRIMARY KEY, customer text, status text);
INSERT INTO orders SELECT n, md5(n::text), 'paid' FROM generate_series(1, {rows}) AS n
"""


def conversation(host: Host, agent: Agent, message: str = "hi", *, counts: bool = True) -> Side:
    async def side() -> None:
        async with host.conversation(agent) as chat:
            for number in range(1, 7):
                turn = await chat.send(message)
                assert turn.reply == f"{number}: {message}" if counts else turn.reply, turn
        assert bool(chat.transcript.state) == bool(agent.database)

    return side


async def adapters(folder: Path, model: str) -> None:
    def file(name: str, source: str, **options: object) -> Agent:
        return Agent(write_agent(folder / name, source), python=sys.executable, **options)

    def command(name: str, source: str, **options: object) -> Agent:
        root = write_agent(folder / name, source).parent
        return Agent(command="python agent.py", root=root, python=sys.executable, **options)

    function = file("function", COUNTER)
    others = {
        "WSGI app": file("app", WEB_APP, url="/chat"),
        "Python server": command("server", SERVER, url="http://localhost:3000/chat"),
        "Python in a terminal": command("terminal", TERMINAL),
    }
    async with Host() as host:
        for size, message in (("2 B", "hi"), ("100 kB", "hi" * 50_000)):
            for name, agent in others.items():
                sides = (conversation(host, each, message) for each in (agent, function))
                ratio(f"6 turns of {size}, {name} / function", await compare(*sides, (3, 3)))
        pair = (
            file(name, source, env=settings(model))
            for name, source in [("object", OBJECT), ("wrapped", WRAPPED)]
        )
        sides = (conversation(host, agent, counts=False) for agent in pair)
        ratio("6 turns, Pydantic AI object / in a process()", await compare(*sides, (3, 3)))


async def databases(folder: Path) -> None:
    path = write_agent(folder / "database", DATABASE_AGENT)
    with running_postgres() as postgres:
        # An empty database is already 7 MB, which is PostgreSQL's own catalogues.
        for rows in (28_000, 110_000):
            with psycopg.connect(url := postgres.new_database(), autocommit=True) as database:
                database.execute(ORDERS.format(rows=rows))
                database.execute("VACUUM")
                (size,) = database.execute("SELECT pg_database_size(current_database())").fetchone()
            async with Host() as host:
                copied = Agent(path, python=sys.executable, database=url)
                shared = Agent(path, python=sys.executable, env={"DATABASE_URL": url})
                sides = (conversation(host, agent) for agent in (copied, shared))
                ours, theirs = await compare(*sides, (3, 3))
            work = f"A copy of {size / 2**20:.0f} MB with {rows:,} rows, and its state"
            figure = f"adds {(ours - theirs) * 1e3:.0f} ms to {theirs * 1e3:.0f} ms"
            target = 0.2 * size / 2**20 / 10
            report(work, figure, f"at most {target * 1e3:.0f} ms", ours - theirs <= target)


if __name__ == "__main__":
    describe_machine()
    with tempfile.TemporaryDirectory() as temporary, server(0) as model:
        anyio.run(adapters, Path(temporary), model)
        anyio.run(databases, Path(temporary))
