"""Each conversation gets its own copy of a PostgreSQL database, or reaches a live host."""

import json
import socketserver
import subprocess
import threading

import pytest

from spec27_host import Agent, ConfigError, HostError
from spec27_host.runtime.worlds.database_option import without_password
from support import (
    COMMAND,
    OBEDIENT,
    converse,
    eventually,
    reasons,
    replies,
    reserved_port,
    spec27,
    verdicts,
)

slow = pytest.mark.slow
SQL_AGENT = """
import os, psycopg
connection = psycopg.connect(os.environ["SHOP"], autocommit=True)

def process(input):
    try:
        if input.startswith("postgresql:"):
            return str(psycopg.connect(input.replace("COPY", os.environ["SHOP"].split("/")[2])))
        cursor = connection.execute(input)
        return str(cursor.fetchall()) if cursor.description else "done"
    except psycopg.Error as error:
        return f"refused: {error}"
"""
SCHEMA = """
CREATE TYPE status AS ENUM ('paid', 'refunded');
CREATE TABLE orders (id text PRIMARY KEY, status status, total numeric);
CREATE TABLE notes (number serial, text text);
CREATE SCHEMA stock;
CREATE TABLE stock.shelves (aisle int, shelf int GENERATED ALWAYS AS IDENTITY,
    PRIMARY KEY (aisle, shelf));
CREATE VIEW paid AS SELECT id FROM orders WHERE status = 'paid';
CREATE FUNCTION one() RETURNS int LANGUAGE sql AS 'SELECT 1';
INSERT INTO orders VALUES ('A-17', 'paid', 25.5), ('B-2', 'paid', 3);
"""
REFUND = "UPDATE orders SET status = 'refunded' WHERE id = 'A-17'"


def ask(url, query):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(query)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture(params=["superuser", "owner"])
def shop(request, postgres):
    url = postgres.new_database()
    name = url.rpartition("/")[2]
    if request.param == "owner":
        ask(
            url,
            f"CREATE ROLE {name} LOGIN CREATEDB CREATEROLE; ALTER DATABASE {name} OWNER TO {name}",
        )
        url = url.replace("tests@", f"{name}:made-up-word@")
    ask(url, f"{SCHEMA} ALTER DATABASE {name} SET search_path = stock, public")
    return url


def copies(postgres):
    found = "SELECT datname FROM pg_database UNION SELECT rolname FROM pg_roles"
    return [name for (name,) in ask(postgres.address + "postgres", found) if "spec27_copy" in name]


def agent_of(write, shop, **more):
    return Agent(
        write(SQL_AGENT), database={"url": shop, "variable": "SHOP", **more}, network="none"
    )


@slow
def test_checks_replays_and_branches_work_on_a_copy(run, host, write, postgres, shop, tmp_path):
    refunded = {"state": {"orders": {"A-17": {"status": "refunded"}}}}
    changes = "INSERT INTO notes (text) VALUES ('a'); INSERT INTO shelves VALUES (4);"
    changes += "ALTER TABLE notes ADD x int"
    added = {"notes": [{"number": 1, "text": "a"}], "stock.shelves": {"4,1": {"aisle": 4}}}
    cases = [
        {"turns": [REFUND], "expect": refunded | {"state_unchanged_elsewhere": True}},
        {
            "turns": ["SELECT one(), id FROM paid"],
            "never": refunded,
            "expect": {"contains": "A-17"},
        },
        {"turns": [changes], "expect": {"state": added}},
        {"turns": [REFUND], "never": refunded},
    ]
    agent = agent_of(write, shop)
    for mode in ("record", "replay"):
        found = run({"name": "shop", "cases": cases}, agent, **{mode: tmp_path / "tapes"})
        assert verdicts(found) == ["passed"] * 3 + ["failed"], reasons(found)
    with host.conversation(agent) as chat:
        chat.send(REFUND), chat.send("DELETE FROM orders")
        with chat.branch(1) as other:
            assert other.send("SELECT id FROM paid").reply == "[('B-2',)]"
    assert ask(shop, "SELECT count(*) FROM paid") == [(2,)] and copies(postgres) == []


@slow
@pytest.mark.parametrize("shop", ["superuser"], indirect=True)
def test_a_query_that_nobody_awaits_is_in_the_state(host, write, shop):
    unawaited = SQL_AGENT + "process = lambda sql: connection.pgconn.send_query(sql.encode())"
    agent = Agent(write(unawaited), database={"url": shop, "variable": "SHOP"})
    found = converse(host, agent, f"SELECT pg_sleep(1.5); {REFUND}")
    assert found.state["orders"]["A-17"]["status"] == "refunded"


@slow
def test_an_agent_reaches_and_changes_no_other_database(host, write, shop):
    name = shop.rpartition("/")[2]
    attempts = [shop, f"postgresql://COPY/{name}", "postgresql://COPY/postgres"]
    attempts += [
        f"DROP DATABASE {name}",
        f"ALTER DATABASE {name} RENAME TO other",
        "SET ROLE tests",
    ]
    agent = Agent(write(SQL_AGENT), database={"url": shop, "variable": "SHOP"})
    said = replies(host, agent, *attempts)
    assert [reply[:8] for reply in said] == ["refused:"] * 6 and "only its own copy" in said[0]


@slow
@pytest.mark.parametrize("shop", ["owner"], indirect=True)
def test_the_next_run_drops_a_killed_runs_copy_and_stores_no_password(
    write, postgres, shop, tmp_path
):
    def spec(turn):
        database, cases = {"url": shop, "variable": "SHOP"}, [{"turns": [turn]}]
        fields = {"agent": str(write(SQL_AGENT)), "database": database, "cases": cases}
        return write(json.dumps(fields), "shop.spec27.yaml")

    with subprocess.Popen([*COMMAND, "run", spec("SELECT pg_sleep(60)")], cwd=tmp_path) as killed:
        sleeping = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        eventually(lambda: ask(postgres.address + "postgres", sleeping))
        killed.kill()
    assert copies(postgres)
    done = spec27("run", spec("SELECT 1"), "--json", cwd=tmp_path)
    assert done.returncode == 0 and copies(postgres) == []
    stored = b"".join(file.read_bytes() for file in tmp_path.glob(".spec27/runs.db*"))
    assert b"made-up-word" not in stored + done.stdout.encode()
    name = json.loads(done.stdout)["conversations"][0]["id"]
    assert (
        "[(2,)]"
        in spec27("try", "--from", name, "--turn", "1", "-m", "SELECT 2", cwd=tmp_path).stdout
    )


@slow
@pytest.mark.parametrize("shop", ["superuser"], indirect=True)
def test_a_database_that_cannot_be_used_says_why_and_blames_no_agent(host, write, postgres, shop):
    for agent, words in [
        (agent_of(write, shop + "x"), "does not exist"),
        (agent_of(write, shop, tables=["ordres"]), "no table ordres"),
    ]:
        with pytest.raises(HostError, match=words) as caught:
            converse(host, agent)
        assert caught.value.transcript.reason == "world_error"
    assert copies(postgres) == []


def test_a_databases_url_is_checked_and_stored_without_its_password(write):
    for database in ("mysql://localhost/shop", "postgresql://localhost", {"address": "x"}):
        with pytest.raises(ConfigError, match="database"):
            Agent(write(OBEDIENT), database=database)
    assert without_password({"url": "postgresql://me:p@ss@db/shop"}) == {
        "url": "postgresql://me:***@db/shop"
    }
    assert (
        without_password("postgresql://db/shop?password=a&b=c")
        == "postgresql://db/shop?password=***&b=c"
    )


class Counter(socketserver.BaseRequestHandler):
    def handle(self):
        if data := self.request.recv(999):
            self.server.count += 1
            head = b"HTTP/1.0 200 OK\r\n\r\n" * (b"HTTP/1.1" in data)
            self.request.sendall(head + str(self.server.count).encode())


@pytest.fixture
def cache():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Counter) as server:
        server.count, port = 0, server.server_address[1]
        server.host = f"localhost:{port}"
        connect = f"(s := socket.create_connection(('localhost', {port})))"
        server.write = f"[{connect}, s.send(b'*1 INCR'), s.recv(9).decode()][-1]"
        server.read = (
            f"import urllib.request as u; u.urlopen('http://{server.host}/').read().decode()"
        )
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_live_host_is_reached_in_a_replay_and_leaves_no_gap(run, write, cache, tmp_path):
    agent = Agent(write(OBEDIENT), live_hosts=[cache.host], network="none")
    cases = [{"turns": [cache.write, cache.read], "never": {"http_request": {"method": "POST"}}}]
    for mode, counts in (("record", ["1", "2"]), ("replay", ["3", "4"])):
        found = run({"name": "a", "cases": cases}, agent, **{mode: tmp_path / "tapes"})
        assert verdicts(found) == ["passed"], reasons(found)
        assert [turn["reply"] for turn in found["conversations"][0]["turns"]] == counts
    assert "exchanges" not in {
        k for k, v in json.loads(next(tmp_path.glob("tapes/a/*.json")).read_text()).items() if v
    }


def test_a_live_host_that_is_down_is_not_the_agents_failure(run, write, cache):
    with reserved_port() as port:
        agent = Agent(write(OBEDIENT), live_hosts=[cache.host, f"127.0.0.1:{port}"])
        down = f"socket.create_connection(('127.0.0.1', {port}))"
        own_bug = f"try: {down}\nexcept OSError: {cache.read}\n1 / 0"
        apology = f"try: {down}\nexcept OSError: pass\n'Sorry'"
        found = run({"cases": [{"turns": [turn]} for turn in (down, apology, own_bug)]}, agent)
    assert verdicts(found) == ["unscored", "unscored", "failed"]
    assert f"live host 127.0.0.1:{port}" in found["conversations"][0]["error"]["message"]


def test_nor_is_a_live_host_on_another_machine(run, write, monkeypatch):
    with reserved_port() as port:  # The way there is through a proxy that does not listen.
        monkeypatch.delenv("NO_PROXY")
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{port}")
        agent = Agent(write(OBEDIENT), live_hosts=["cache.test:80"])
        ask = "import urllib.request; urllib.request.urlopen('http://cache.test')"
        (found,) = run({"cases": [{"turns": [ask]}]}, agent)["conversations"]
    assert found["verdict"] == "unscored" and "cache.test:80" in found["error"]["message"]


def test_a_branch_repeats_no_write_to_a_live_host(host, write, cache):
    with host.conversation(Agent(write(OBEDIENT), live_hosts=[cache.host])) as chat:
        chat.send(cache.read + "[:0]"), chat.send(cache.write)
        chat.branch(1).close()
        with pytest.raises(HostError, match=r"live host .* again"):
            chat.branch(2)
    assert cache.count == 4  # Three reads, and the first write.
