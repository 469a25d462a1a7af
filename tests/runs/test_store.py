import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from uuid import uuid4

import anyio
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from msgspec.structs import replace

from spec27_host import ConfigError, evaluate
from spec27_host.records.results import Result
from spec27_host.records.transcript import Ending, Turn
from spec27_host.store import database, tables
from spec27_host.store.deadline import Deadline
from spec27_host.store.place import Place
from spec27_host.store.records import Run
from spec27_host.store.store import Store
from support import ECHO

SPEC = {"cases": [{"turns": ["a\0é", "b"]}], "trials": 30}


def test_the_migrations_arrive_at_the_schema(url):
    engine = database.connect(Place(url), Deadline())
    with engine.begin() as connection:
        database.migrate(connection)
        options = {"version_table": tables.VERSION_TABLE}
        context = MigrationContext.configure(connection, opts=options)
        assert context.get_current_revision() == tables.VERSION
        assert compare_metadata(context, tables.metadata) == []
    engine.dispose()


def test_a_new_store_indexes_only_the_causes_that_exist(url):
    catalogue = {
        "sqlite": "SELECT sql FROM sqlite_master WHERE name = 'spec27_causes'",
        "postgresql": "SELECT indexdef FROM pg_indexes WHERE indexname = 'spec27_causes'",
    }
    with Store(Place(url)) as store, store.transaction() as db:
        assert "cause IS NOT NULL" in db.scalar(sa.text(catalogue[db.dialect.name]))


def test_saving_replaces_the_conversation_at_a_position_and_its_turns(url):
    run = Run(run_id=str(uuid4()), name="n", created_at=datetime.now(UTC), agents=["a"], total=2)
    begun = Result(id=str(uuid4()), agent="a", case="c")
    other = replace(begun, id=str(uuid4()))
    turn = Turn(index=0, user="hi", reply="hello")
    with Store(Place(url)) as store:
        store.create(run, [])
        store.save(run.run_id, {0: begun, 1: other}, [(begun.id, 0, turn), (other.id, 0, turn)])
        ended = replace(begun, ending=Ending.FINISHED, verdict="passed", turns=[turn, turn])
        played_again = replace(ended, id=str(uuid4()), verdict="failed")
        for result in (ended, ended, played_again):
            store.save(run.run_id, {0: result}, [])
            assert dict(store.results(run.run_id)) == {0: result, 1: replace(other, turns=[turn])}
            with store.transaction() as db:
                assert db.scalars(sa.select(tables.turns.c.conversation_id)).all() == [other.id]
                row = db.execute(sa.select(tables.conversations).filter_by(position=0)).one()
                assert (row.id, row.verdict, row.ending) == (result.id, result.verdict, "finished")


def test_a_newer_store_is_refused(url):
    with Store(Place(url)) as store, store.transaction(writes=True) as db:
        db.execute(sa.text(f"UPDATE {tables.VERSION_TABLE} SET version_num = '9999'"))
    with pytest.raises(ConfigError, match="Upgrade Spec27"):
        Store(Place(url))


def test_a_file_that_is_no_store_is_left_alone(write):
    with pytest.raises(ConfigError, match="not a database"):
        Store(Place(path := write("my notes " * 100, "notes.txt")))
    assert path.read_text() == "my notes " * 100


def test_runs_can_share_a_new_store(write, url):
    agent = write(ECHO)

    def play(backend):
        return anyio.run(lambda: evaluate(SPEC, agent, store=url), backend=backend)

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(play, ["asyncio", "trio"]))
    with Store(Place(url)) as store:
        for result in results:
            stored = [found.to_dict() for _, found in store.results(result["run_id"])]
            assert stored == result["conversations"] and result["summary"]["passed"] == 30
            assert stored[0]["turns"][0]["reply"] == "a\0é"


def test_a_store_in_memory_leaves_nothing(run):
    assert run(SPEC, store=":memory:")["summary"]["passed"] == 30
    assert os.listdir() == ["project"]


@pytest.mark.slow
@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_a_store_of_the_first_format_opens_even_if_it_cannot_be_migrated(url):
    engine = database.connect(Place(url), Deadline())
    with engine.begin() as connection:
        database.migrate(connection, "0001")
    engine.dispose()
    read_only = f"{url}{'&' if '?' in url else '?'}options=-cdefault_transaction_read_only%3Don"
    for address, is_migrated in ((read_only, False), (url, True)):
        with Store(Place(address)) as store, store.transaction() as db:
            assert store.runs() == []
            assert sa.inspect(db).has_table(tables.states.name) == is_migrated
