"""Read a PostgreSQL database as a state: a key for each table, and in it one for each row."""

from collections.abc import Hashable
from typing import Any

import msgspec
import psycopg
from psycopg.sql import SQL, Composed, Identifier, Literal

from spec27_host.records.state import MAX_STATE_BYTES
from spec27_host.runtime.worlds.states import UnusableState

_TABLES = """
SELECT CASE nspname WHEN 'public' THEN relname ELSE nspname || '.' || relname END, nspname, relname,
    ARRAY(SELECT attname::text FROM pg_index, unnest(indkey) WITH ORDINALITY AS key(number, place),
        pg_attribute WHERE indrelid = c.oid AND indisprimary AND place <= indnkeyatts
        AND (attrelid, attnum) = (c.oid, number) ORDER BY place),
    (SELECT string_agg(attname || ' ' || xmin, ' ' ORDER BY attnum) FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0) || ' ' || relfilenode,
    pg_table_size(c.oid)
FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') AND c.oid >= 16384 AND relpersistence <> 't' AND NOT relispartition
AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e'))
ORDER BY 1
"""
_SETTINGS = """
SET LOCAL statement_timeout = '60s'; SET LOCAL lock_timeout = '5s'; SET LOCAL row_security = off;
SET LOCAL timezone = 'UTC'; SET LOCAL search_path = pg_catalog
"""

_first_read: dict[Hashable, tuple[Hashable, bytes]] = {}
"""Each table of the latest database as it was last read unchanged, with its version."""


def read(connection: psycopg.Connection[Any], names: list[str] | None, origin: str) -> bytes | None:
    """Return the tables with these names, or all, as JSON. None if they are over the limit.

    Copies of the database at `origin` share most of their rows, which are then read only once.
    """
    with connection.transaction():
        connection.execute(f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; {_SETTINGS}")
        found = [row for row in connection.execute(_TABLES) if names is None or row[0] in names]
        if missing := set(names or ()) - {row[0] for row in found}:
            raise UnusableState(f"The database has no table {min(missing)}. Correct its `tables`.")
        if sum(row[-1] for row in found) > 4 * MAX_STATE_BYTES:
            return None
        tables = [Identifier(schema, table) for _, schema, table, *_ in found]
        state, size = {}, 0
        for (name, _, _, key, columns, _), table, rows in zip(
            found, tables, _versions(connection, tables), strict=True
        ):
            version, known = (tuple(key), columns, rows), _first_read.get((origin, name))
            if known is None or known[0] != version:
                text = connection.execute(_as_json(table, key)).fetchall()[0][0].encode()
                known = _remembered((origin, name), version, text)
            state[name] = msgspec.Raw(known[1])
            if (size := size + len(known[1])) > MAX_STATE_BYTES:
                return None
    return msgspec.json.encode(state)


def _remembered(key: tuple[str, str], version: Any, text: bytes) -> tuple[Hashable, bytes]:
    if sum(len(kept) for _, kept in list(_first_read.values())) > MAX_STATE_BYTES:
        _first_read.clear()
    _first_read.setdefault(key, (version, text))
    return version, text


def _versions(connection: psycopg.Connection[Any], tables: list[Identifier]) -> list[Any]:
    """Return for each table a value that any change to its rows changes.

    A row's `xmin` is the transaction that wrote it, and `ctid` is its place. A copy has the same.
    """
    one = "(SELECT count(*) || ' ' || coalesce(sum(hashtidextended(ctid, {})), 0) FROM {})"
    parts = (SQL(one).format(SQL("xmin::text::bigint"), table) for table in tables)
    query = SQL("SELECT ARRAY[{}]::text[]").format(SQL(", ").join(parts))
    return list(connection.execute(query).fetchall()[0][0])


def _as_json(table: Identifier, key: list[str]) -> Composed:
    """Return the query for a table's rows: by primary key, or as a list if the table has none."""
    if not key:
        query = "SELECT coalesce(json_agg(t.* ORDER BY (t.*)::text), '[]')::text FROM {} AS t"
        return SQL(query).format(table)
    columns = SQL(", ").join(Identifier("t", column) for column in key)
    query = "SELECT coalesce(json_object_agg(concat_ws(',', {0}), t.* ORDER BY {0}), {1})::text"
    return SQL(f"{query} FROM {{2}} AS t").format(columns, Literal("{}"), table)
