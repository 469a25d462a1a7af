"""Keep single messages and spans in a database until the rest of their conversation has come."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from spec27_host.authoring.importing.spans import Span
from spec27_host.authoring.importing.traces import links_of
from spec27_host.formats.messages.events import Unreadable

_SCHEMA = """
CREATE TABLE pieces (
    line INTEGER, name TEXT, trace TEXT, started REAL, data BLOB, digest BLOB UNIQUE,
    follows TEXT, leaves TEXT
);
CREATE TABLE traces (trace TEXT PRIMARY KEY, name TEXT);
CREATE TABLE endings (digest TEXT, name TEXT);
CREATE INDEX endings_by_digest ON endings (digest);
CREATE INDEX pieces_by_trace ON pieces (trace, started);
"""
_NAMELESS_TRACES = """
SELECT trace FROM pieces WHERE leaves IS NOT NULL AND trace NOT IN (SELECT trace FROM traces)
GROUP BY trace ORDER BY min(started), min(rowid)
"""
_NAME_THE_SPANS = """
UPDATE pieces
SET name = coalesce((SELECT name FROM traces WHERE traces.trace = pieces.trace), trace)
WHERE name IS NULL;
CREATE INDEX pieces_by_name ON pieces (name);
"""
_encode = msgspec.json.encode


class Pieces:
    """The messages and spans of a log. One that the log has twice is kept once."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database
        database.executescript(_SCHEMA)

    def add_message(self, line: int, name: str, time: float, message: dict[str, Any]) -> None:
        # People repeat themselves, so without an id or a time a repeat is another message.
        is_unique = bool(time or message.get("id") or message.get("message_id"))
        self._add(line, name, None, time, message, is_unique)

    def add_span(self, line: int, span: Span) -> None:
        # Without a trace or a conversation, nothing ties it to any other span.
        trace, links = span.trace or span.conversation or f"line-{line}", None
        if span.conversation:
            row = (trace, span.conversation)
            self._db.execute("INSERT OR IGNORE INTO traces VALUES (?, ?)", row)
        elif span.kind == "model":
            with suppress(Unreadable):  # That is reported when its conversation is read.
                links = links_of(span)
        is_unique = bool(span.id or span.started)
        self._add(line, span.conversation, trace, span.started, span, is_unique, links)

    def _add(
        self,
        line: int,
        name: str | None,
        trace: str | None,
        started: float,
        piece: Any,
        is_unique: bool,
        links: tuple[str, str] | None = None,
    ) -> None:
        data = _encode(piece)
        digest = hashlib.sha256(data).digest() if is_unique else None
        row = (line, name, trace, started, data, digest, *(links or (None, None)))
        self._db.execute("INSERT OR IGNORE INTO pieces VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def by_conversation(self) -> Iterator[tuple[int, str | None, list[Any], list[Span]]]:
        """Yield each conversation's first line, name, messages and spans, in order of time."""
        self._chain_traces()
        self._db.executescript(_NAME_THE_SPANS)
        groups = (
            "SELECT name, min(line), min(started) FROM pieces GROUP BY name ORDER BY min(rowid)"
        )
        for name, line, earliest in self._db.execute(groups):
            order = "started, rowid" if earliest else "rowid"
            query = f"SELECT trace, data FROM pieces WHERE name = ? ORDER BY {order}"
            rows = self._db.execute(query, [name]).fetchall()
            messages = [msgspec.json.decode(data) for trace, data in rows if trace is None]
            spans = [msgspec.json.decode(data, type=Span) for trace, data in rows if trace]
            yield line, name or None, messages, spans

    def _chain_traces(self) -> None:
        """Join a trace that names no conversation to an earlier one whose messages it repeats."""
        for (trace,) in self._db.execute(_NAMELESS_TRACES).fetchall():
            query = "SELECT follows, leaves FROM pieces WHERE trace = ? AND leaves IS NOT NULL"
            links = self._db.execute(f"{query} ORDER BY started, rowid", [trace]).fetchall()
            query = "SELECT rowid, name FROM endings WHERE digest = ? AND digest != '' LIMIT 1"
            earlier, name = self._db.execute(query, [links[0][0]]).fetchone() or (None, trace)
            self._db.execute("DELETE FROM endings WHERE rowid = ?", [earlier])
            self._db.execute("INSERT INTO endings VALUES (?, ?)", [links[-1][1], name])
            self._db.execute("INSERT INTO traces VALUES (?, ?)", [trace, name])
