import os
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from spec27_host import ConfigError, evaluate
from spec27_host.store import database, tables
from spec27_host.store.deadline import Deadline
from spec27_host.store.place import Place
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
