"""With nothing configured, one workspace cannot lock out another, and a sign-out holds."""

import sqlite3
from contextlib import closing

import pytest
from fastapi.testclient import TestClient

from spec27_host import HostError
from spec27_host.server import create_app

TOKENS = {"ours": "a", "theirs": "b"}


@pytest.fixture
def client_of(folder, tmp_path):
    def client_of(**options):
        options |= {"store": tmp_path / "runs.db", "isolation": "auto"}
        return TestClient(create_app(folder, tokens=TOKENS, **options))

    return client_of


def start(client, token):
    path, run = (
        f"/v1/workspaces/{TOKENS[token]}/runs",
        {"spec": "people.json", "agents": ["agent.py"]},
    )
    return client.post(path, json=run, headers={"Authorization": f"Bearer {token}"}).status_code


@pytest.mark.parametrize(
    ("quotas", "statuses"),
    [
        ({}, [202, 429, 202]),
        ({"b": {"tokens": 9}}, [202, 429, 202]),
        ({"a": {"runs": 2}}, [202, 202, 429]),
    ],
)
def test_workspaces_share_the_server_equally_unless_a_quota_says_otherwise(
    client_of, quotas, statuses
):
    with client_of(max_runs=2, quotas=quotas) as client:
        assert [start(client, token) for token in ("ours", "ours", "theirs")] == statuses


def test_a_copied_cookie_ends_with_its_session_on_every_server(client_of):
    with client_of() as client, client_of() as other_server:

        def sign_in(token):
            client.post("/login", data={"token": token})
            return {"Cookie": "=".join(*client.cookies.items())}

        def statuses(copy):
            return {each.get("/start", headers=copy).status_code for each in (client, other_server)}

        elsewhere = sign_in("ours")
        client.cookies.clear()
        first = sign_in("ours")
        assert statuses(first) == {200}
        second = sign_in("theirs")
        assert (statuses(first), statuses(second)) == ({401}, {200})
        assert client.post("/logout", data={"csrf": "of an earlier sign-in"}).status_code == 200
        assert (statuses(second), statuses(elsewhere)) == ({401}, {200})
        longer = {"Cookie": elsewhere["Cookie"].replace(".", ".9", 1)}
        assert statuses(longer) == {401}


def test_no_session_counts_while_the_sign_outs_cannot_be_read(client_of, tmp_path):
    with client_of() as client, closing(sqlite3.connect(tmp_path / "runs.db")) as store:
        client.post("/login", data={"token": "ours"})
        assert client.get("/start").status_code == 200
        store.execute("ALTER TABLE spec27_sign_outs RENAME COLUMN session TO damaged")
        with pytest.raises(HostError, match="no such column"):
            client.get("/start")
