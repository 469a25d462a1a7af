"""Read a whole log into a temporary database, so that memory does not grow with its size.

The messages or spans of one conversation may be anywhere in the file, and are gathered there.
"""

import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from spec27_host.authoring.importing import conversations
from spec27_host.authoring.importing.conversations import LoggedConversation
from spec27_host.authoring.importing.json_records import BrokenDocument, records_in
from spec27_host.authoring.importing.spans import Span, spans_in
from spec27_host.formats.messages.conversation import is_a_list_of_messages
from spec27_host.formats.messages.events import Unreadable, is_a_message
from spec27_host.formats.offers import offered_in
from spec27_host.log import warn_once
from spec27_host.records.errors import ConfigError, HostError
from spec27_host.runs.planning import MAX_CONVERSATIONS
from spec27_host.specs.problems import Problem
from spec27_host.textfile import open_text

_MAX_PROBLEMS_KEPT = 100
_MAX_NAME_CHARACTERS = 150
_SCHEMA = """
CREATE TABLE conversations (line INTEGER, name TEXT UNIQUE, data BLOB);
CREATE INDEX conversations_by_line ON conversations (line);
CREATE TABLE pieces (line INTEGER, name TEXT, trace TEXT, kind TEXT, started REAL, data BLOB);
CREATE TABLE traces (trace TEXT PRIMARY KEY, name TEXT);
"""
_NAME_THE_SPANS = """
UPDATE pieces
SET name = coalesce((SELECT name FROM traces WHERE traces.trace = pieces.trace), trace)
WHERE name IS NULL;
CREATE INDEX pieces_by_name ON pieces (name, started);
"""
_encode = msgspec.json.encode


class Log:
    """The conversations in a log file. Close it when done.

    Raises ConfigError if the file holds no conversation.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.count = 0
        self.shows_tools = False
        """Whether the log records tool calls, so that a conversation that shows none made none."""
        self.tools: set[str] = set()
        """The names of the tools that were offered or called."""
        self.unanswered = 0
        """The number of conversations whose last message has no reply."""
        self.skipped = 0
        self.is_cut_short = False
        self.problems: list[Problem] = []
        """Why records were skipped, for the first hundred of them."""
        self._db = sqlite3.connect("", check_same_thread=False)  # A file that SQLite removes.
        try:
            self._db.executescript(_SCHEMA)
            try:
                self._read()
            except BrokenDocument as error:
                self.is_cut_short = True
                self._skip(error.line, f"{error.message} Nothing after it could be read.")
            self._assemble_pieces()
        except sqlite3.Error as error:
            self.close()
            raise HostError(
                f"Cannot keep a temporary copy of {path}: {error}. Make room, or set TMPDIR."
            ) from None
        except BaseException:
            self.close()
            raise
        self.problems.sort(key=lambda problem: problem.line or 0)
        if not self.count:
            self.close()
            causes = [str(problem) for problem in self.problems[:3]]
            raise ConfigError("\n".join([f"{path} holds no conversation.", *causes]))

    def close(self) -> None:
        self._db.close()

    def __iter__(self) -> Iterator[LoggedConversation]:
        """Yield the conversations in the order of the file, each with a unique name."""
        for name, data in self._db.execute("SELECT name, data FROM conversations ORDER BY line"):
            yield msgspec.structs.replace(
                msgspec.json.decode(data, type=LoggedConversation), name=name
            )

    def _read(self) -> None:
        is_lines = bool({".jsonl", ".ndjson"} & set(map(str.lower, self.path.suffixes)))
        with open_text(self.path, "log") as file:
            is_part = conversations.is_part_of_a_record
            for line, record in records_in(file, is_part, self._skip, is_named_as_lines=is_lines):
                try:
                    self._add_record(line, record)
                except Unreadable as error:
                    self._skip(line, str(error))
                except RecursionError:
                    self._skip(line, "This record is nested too deep.")

    def _add_record(self, line: int, record: Any) -> None:
        """Store a record, which may be a message, spans, a list of records or a conversation."""
        if is_a_message(record) and not conversations.has_messages(record):
            name = conversations.id_of(record) or ""
            if not name:
                warn_once(
                    f"The messages in {self.path} have no conversation_id, "
                    "so they are read as one conversation."
                )
            self._add_piece(line, name, None, "message", 0, record)
        elif (spans := spans_in(record)) is not None:
            for span in spans:
                self._add_span(line, span)
        elif isinstance(record, list) and not is_a_list_of_messages(record):
            for inner in record:
                self._add_record(line, inner)
        else:
            self._add_conversation(line, conversations.from_record(record))
            self.tools.update(name for name, _ in offered_in(record, None))

    def _add_span(self, line: int, span: Span) -> None:
        if span.conversation and span.trace:
            row = (span.trace, span.conversation)
            self._db.execute("INSERT OR IGNORE INTO traces VALUES (?, ?)", row)
        if span.kind is not None:
            self.shows_tools |= span.offered_tools is not None
            self.tools.update(span.offered_tools or ())
            # Without a trace or a conversation, nothing ties it to any other span.
            trace = span.trace or f"line-{line}"
            self._add_piece(line, span.conversation, trace, span.kind, span.started, span)

    def _add_piece(
        self, line: int, name: str | None, trace: str | None, kind: str, started: float, piece: Any
    ) -> None:
        """Store a single message or span until the rest of its conversation has been read."""
        row = (line, name, trace, kind, started, _encode(piece))
        self._db.execute("INSERT INTO pieces VALUES (?, ?, ?, ?, ?, ?)", row)

    def _assemble_pieces(self) -> None:
        """Join the stored messages and spans into conversations."""
        self._db.executescript(_NAME_THE_SPANS)
        groups = (
            "SELECT name, min(line), max(kind = 'message'), max(kind = 'model') FROM pieces "
            "GROUP BY name ORDER BY min(rowid)"
        )
        for name, line, has_messages, has_model_spans in self._db.execute(groups):
            try:
                if has_messages:
                    messages = map(msgspec.json.decode, self._pieces(name, "message", "message"))
                    logged = conversations.from_messages(name or None, messages)
                else:
                    # An agent's span repeats the spans of its model calls, which have more detail.
                    pieces = self._pieces(name, "tool", "model" if has_model_spans else "agent")
                    spans = (msgspec.json.decode(piece, type=Span) for piece in pieces)
                    logged = conversations.from_spans(name, spans)
                self._add_conversation(line, logged)
            except Unreadable as error:
                self._skip(line, str(error))

    def _pieces(self, name: str, *kinds: str) -> Iterator[bytes]:
        query = "SELECT data FROM pieces WHERE name = ? AND kind IN (?, ?) ORDER BY started, rowid"
        return (data for (data,) in self._db.execute(query, (name, *kinds)))

    def _add_conversation(self, line: int, logged: LoggedConversation) -> None:
        if self.count >= MAX_CONVERSATIONS:
            raise ConfigError(f"A run may have {MAX_CONVERSATIONS:,} conversations. Split the log.")
        self.count += 1
        if logged.turns[-1].reply is None:
            self.unanswered += 1
        self.shows_tools |= logged.shows_tools
        self.tools.update(call.name for turn in logged.turns for call in turn.tool_calls)
        own = "".join(filter(str.isprintable, (logged.name or "")[:_MAX_NAME_CHARACTERS])).strip()
        name = own or f"{self.path.name.split('.')[0]}-{self.count}"
        data = _encode(logged)
        insert = "INSERT OR IGNORE INTO conversations VALUES (?, ?, ?)"
        while not self._db.execute(insert, (line, name, data)).rowcount:  # The name is taken.
            name += f"-{self.count}"

    def _skip(self, line: int, message: str) -> None:
        self.skipped += 1
        if len(self.problems) < _MAX_PROBLEMS_KEPT:
            self.problems.append(Problem(str(self.path), line, message))
