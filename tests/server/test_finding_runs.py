"""The store's searches that the server makes, by fields that have no column of their own."""

from datetime import UTC, datetime
from uuid import uuid4

import pytest
from msgspec.structs import replace

from spec27_host.records.transcript import Usage
from spec27_host.store.place import Place
from spec27_host.store.records import Run
from spec27_host.store.store import Store


@pytest.fixture
def store(url):
    with Store(Place(url)) as store:
        yield store


def stored(store, name="n", **fields):
    """Store a run whose record has a NUL, which PostgreSQL's JSON functions refuse."""
    run = Run(run_id=str(uuid4()), name=name, created_at=datetime.now(UTC), agents=["a"], total=1)
    run = replace(run, **{"status": "interrupted", "notes": ["a\0b", r"\u0000"], **fields})
    store.create(run, [])
    return run


def test_runs_are_found_by_their_whole_name(store):
    names = ["shop", "Shop", "shop 2", "sh%p", 'a "é" \\', "a\0b", r"a\u0000b", "7"]
    runs = [stored(store, name) for name in names]
    stored(store, "shop", workspace="theirs")
    for run in runs:
        assert store.runs_named(run.name, "default", 1) == [run]
    newer = stored(store, "shop")
    assert store.runs_named("shop", "default", 5) == [newer, runs[0]]


def test_only_a_servers_runs_that_are_not_under_way_are_to_be_resumed(store):
    waiting = [stored(store, may_be_resumed_unasked=True) for _ in range(2)]
    stored(store, may_be_resumed_unasked=True, status="running")
    stored(store)
    assert store.runs_to_resume() == waiting


def test_a_replaced_conversation_is_found_only_in_its_workspace(store):
    first, other = str(uuid4()), str(uuid4())
    stored(store, overhead={first: Usage()})
    run = stored(store, replaced={first: 0, other: 3})
    assert store.find_replaced(first, "default") == (run.run_id, 0)
    assert store.find_replaced(other, "default") == (run.run_id, 3)
    assert store.find_replaced(first, "theirs") is None
    for name in (str(uuid4()), first[:8], "", "0", 'a"b', "a,b}", "a\0"):
        assert store.find_replaced(name, "default") is None
