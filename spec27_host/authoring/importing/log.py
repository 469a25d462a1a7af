"""Read a whole log into a temporary database, so that memory does not grow with its size.

The messages or spans of one conversation may be anywhere in the file, and are gathered there.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import starmap
from pathlib import Path
from typing import Any

import msgspec

from spec27_host.authoring.importing import conversations, csv_rows, parts
from spec27_host.authoring.importing.conversations import LoggedConversation
from spec27_host.authoring.importing.json_records import BrokenDocument, Record, records_in
from spec27_host.authoring.importing.pieces import Pieces
from spec27_host.authoring.importing.spans import seconds_of, written_time
from spec27_host.formats.messages.events import Unreadable
from spec27_host.log import warn_once
from spec27_host.records.errors import ConfigError, HostError
from spec27_host.runs.planning import MAX_CONVERSATIONS
from spec27_host.specs.problems import Problem
from spec27_host.textfile import open_text

_MAX_PROBLEMS_KEPT = 100
_MAX_NAME_CHARACTERS = 150
_NO_MESSAGES = (
    "None of its spans has a model's or an agent's messages in the attributes of OpenTelemetry's "
    "GenAI conventions, OpenInference or Langfuse."
)
_SCHEMA = """
CREATE TABLE conversations (line INTEGER, name TEXT UNIQUE, data BLOB);
CREATE INDEX conversations_by_line ON conversations (line);
"""


def decoded(name: str, data: bytes) -> LoggedConversation:
    return msgspec.structs.replace(msgspec.json.decode(data, type=LoggedConversation), name=name)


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
        self._has_spans = False
        self._db = sqlite3.connect("", check_same_thread=False)  # A file that SQLite removes.
        try:
            self._db.executescript(_SCHEMA)
            self._pieces = Pieces(self._db)
            for line, part in parts.parts_of(self._records()):
                with self._skipping(line):
                    self._add(line, part)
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
            causes = list(map(str, self.problems[:1])) or [_NO_MESSAGES] * self._has_spans
            raise ConfigError("\n".join([f"{path} holds no conversation.", *causes]))

    def close(self) -> None:
        self._db.close()

    def __iter__(self) -> Iterator[LoggedConversation]:
        """Yield the conversations in the order of the file, each with a unique name."""
        return starmap(decoded, self.rows())

    def rows(self) -> Iterator[tuple[str, bytes]]:
        """Yield the same, each as the arguments of `decoded`."""
        return self._db.execute("SELECT name, data FROM conversations ORDER BY line")

    def _records(self) -> Iterator[Record]:
        try:
            yield from self._records_in_the_file()
        except BrokenDocument as error:
            self.is_cut_short = True
            self._skip(error.line, f"{error.message} Nothing after it could be read.")

    def _records_in_the_file(self) -> Iterator[Record]:
        suffixes = set(map(str.lower, self.path.suffixes))
        if suffixes & csv_rows.SUFFIXES:
            yield from csv_rows.records_in(self.path)
            return
        is_lines, is_part = (
            bool({".jsonl", ".ndjson"} & suffixes),
            conversations.is_part_of_a_record,
        )
        with open_text(self.path, "log") as file:
            yield from records_in(file, is_part, self._skip, is_named_as_lines=is_lines)

    @contextmanager
    def _skipping(self, line: int) -> Iterator[None]:
        """Note a record or a conversation that cannot be read, and go on."""
        try:
            yield
        except (Unreadable, RecursionError) as error:
            self._add(line, parts.Skipped.after(error))

    def _add(self, line: int, part: parts.Part) -> None:
        match part:
            case parts.Whole():
                self._add_conversation(line, part)
            case parts.Message():
                self._add_message(line, part.fields)
            case parts.Spans():
                self._has_spans |= part.is_traced
                for span in part.spans:
                    self._pieces.add_span(line, span)
            case parts.Offer():
                self.shows_tools = True
                self.tools.update(part.tools)
            case parts.Skipped():
                self._skip(line, part.why)

    def _add_message(self, line: int, message: dict[str, Any]) -> None:
        if not (name := conversations.id_of(message)):
            warn_once(
                f"Messages in {self.path} have no conversation_id, so they are read as one "
                "conversation."
            )
        if (written := written_time(message)) and not seconds_of(written):
            warn_once(
                f"The times in {self.path} are not written like 2027-01-31T14:05:00, so its "
                "messages are taken in the order of the file."
            )
        self._pieces.add_message(line, name or "", seconds_of(written), message)

    def _assemble_pieces(self) -> None:
        """Join the stored messages and spans into conversations."""
        for line, name, messages, spans in self._pieces.by_conversation():
            with self._skipping(line):
                if messages:
                    self._add(line, parts.Whole.of(conversations.from_messages(name, messages)))
                if any(span.kind in ("model", "tool") or span.inputs for span in spans):
                    self._add(line, parts.Whole.of(conversations.from_spans(name, spans)))

    def _add_conversation(self, line: int, whole: parts.Whole) -> None:
        if self.count >= MAX_CONVERSATIONS:
            raise ConfigError(f"A run may have {MAX_CONVERSATIONS:,} conversations. Split the log.")
        self.count += 1
        self.unanswered += not whole.is_answered
        self.shows_tools |= bool(whole.called)
        self.tools.update(whole.called)
        own = "".join(filter(str.isprintable, (whole.name or "")[:_MAX_NAME_CHARACTERS])).strip()
        name = own or f"{self.path.name.split('.')[0]}-{self.count}"
        data = bytes(whole.logged)
        insert = "INSERT OR IGNORE INTO conversations VALUES (?, ?, ?)"
        while not self._db.execute(insert, (line, name, data)).rowcount:  # The name is taken.
            name += f"-{self.count}"

    def _skip(self, line: int, message: str) -> None:
        self.skipped += 1
        if len(self.problems) < _MAX_PROBLEMS_KEPT:
            self.problems.append(Problem(str(self.path), line, message))
