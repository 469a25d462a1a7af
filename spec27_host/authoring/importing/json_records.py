"""Read the records of a JSON or JSON Lines file one at a time, however large the file is."""

import json
import re
from collections.abc import Callable, Generator, Iterator
from typing import Any, TextIO

from spec27_host.formats.fields import decode_json

MAX_RECORD_MEGABYTES = 64
_MAX_RECORD_CHARACTERS = MAX_RECORD_MEGABYTES * 2**20
_CHUNK_CHARACTERS = 2**18
_TOO_LARGE = f"This record is over {MAX_RECORD_MEGABYTES} MB, the limit."
_SPACE = re.compile(r"\s*")
# A token such as `false` is invalid if a chunk ends inside it. None is longer than this.
_LONGEST_TOKEN_CHARACTERS = 20
_NESTED_LISTS = ("resourceSpans", "batches", "scopeSpans", "instrumentationLibrarySpans")
_decoder = json.JSONDecoder(strict=False)

Record = tuple[int, Any]
"""The number of the line on which a record starts, and its value."""
OnSkip = Callable[[int, str], None]
"""Takes the line number of a record that is skipped, and the reason."""
IsPart = Callable[[str | None, Any], bool]
"""Takes a list's key and its first item, and says whether the list is a part of one record."""


class BrokenDocument(Exception):
    """A JSON document has an error at this line, so nothing after it can be read."""

    def __init__(self, line: int, message: str) -> None:
        self.line, self.message = line, message


def records_in(
    file: TextIO, is_part: IsPart, on_skip: OnSkip, *, is_named_as_lines: bool
) -> Iterator[Record]:
    """Yield a file's records: each line of JSON Lines, or each item of a document's lists.

    A bad line goes to `on_skip`. An error in a document raises BrokenDocument. `is_named_as_lines`
    says whether the file's suffix is that of JSON Lines.
    """
    text, line = file.read(_CHUNK_CHARACTERS), 1
    if not _has_a_record_on_each_line(text, is_named_as_lines):
        text, line = yield from _Document(text, file, is_part).records()
    yield from _by_line(text, line, file, on_skip)


def _has_a_record_on_each_line(start: str, is_named_as_lines: bool) -> bool:
    """Guess from the start of a file whether it is JSON Lines."""
    first, *others = [line.rstrip() for line in start.lstrip().split("\n")]
    unindented = (line.rstrip(",") for line in others[:20] if line.startswith(("{", "[")))
    has_whole_lines = any(decode_json(line) is not None for line in unindented)
    if first == "[" or not first.endswith(("{", "[", ",")):
        return has_whole_lines or (is_named_as_lines and first != "[" and bool(others))
    # The first line is either the start of an indented document, or a line that was cut short.
    return is_named_as_lines and has_whole_lines


def _by_line(start: str, first: int, file: TextIO, on_skip: OnSkip) -> Iterator[Record]:
    """Yield a record for each line. `start` is the text already read, from line `first` on."""
    *whole, unfinished = start.split("\n")

    def lines() -> Iterator[str | None]:
        """Yield each line, or None for a line that is too long."""
        yield from whole
        line = unfinished + file.readline(_MAX_RECORD_CHARACTERS)
        while line:
            is_cut = len(line) >= _MAX_RECORD_CHARACTERS
            while is_cut and line and not line.endswith("\n"):
                line = file.readline(_CHUNK_CHARACTERS)
            yield None if is_cut else line
            line = file.readline(_MAX_RECORD_CHARACTERS)

    for number, line in enumerate(lines(), first):
        if line is None:
            on_skip(number, _TOO_LARGE)
            continue
        # A list that has each item on a line of its own is read in this way too.
        text = line.strip().strip("\ufeff").removesuffix(",")
        if text in ("", "[", "]"):
            continue
        if (value := decode_json(text)) is None:
            on_skip(number, _problem_in(text))
        else:
            yield number, value


def _problem_in(text: str) -> str:
    """Return a sentence that says why `text` is not a record."""
    try:
        _decoder.decode(text)
    except json.JSONDecodeError as error:
        return f"This is not JSON: {error.msg}, at column {error.colno}."
    except (RecursionError, ValueError):
        return "This is nested too deep, or holds a number that is too long."
    return "This is null, which is not a conversation."


class _Document:
    """Walks JSON text, and holds only the record that it is reading.

    Several documents may follow one another, as OpenTelemetry's console exporter writes them.
    """

    def __init__(self, start: str, file: TextIO, is_part: IsPart) -> None:
        self._text = start
        self._at = 0
        self._line = 1
        self._file = file
        self._is_part = is_part

    def records(self) -> Generator[Record, None, tuple[str, int]]:
        """Yield the document's records.

        If the file turns out to be JSON Lines, returns the text that is left, and its line number.
        """
        while mark := self._peek():
            line = self._line
            whole: object
            if mark == "[":
                whole = yield from self._list(None)
            elif mark == "{":
                whole = yield from self._object()
            else:
                raise BrokenDocument(line, "This is not JSON that holds conversations.")
            if whole:
                yield line, whole
            # A value that fills one line, with more on a later line, means JSON Lines. `_peek`
            # skips white space, and so moves `_line` on.
            if self._line == line and self._peek() and self._line > line:
                return self._text[self._at :], self._line
        return "", self._line

    def _object(self) -> Generator[Record, None, dict[str, Any] | None]:
        """Yield the records in an object's lists. If there are none, return the object itself."""
        fields: dict[str, Any] = {}
        holds_records = False
        for _ in self._items("}"):
            key = str(self._value())
            self._expect(":")
            if self._peek() != "[":
                fields[key] = self._value()
            elif (whole := (yield from self._list(key))) is None:
                holds_records = True
            else:
                fields[key] = whole
        return None if holds_records else fields

    def _list(self, key: str | None) -> Generator[Record, None, list[Any] | None]:
        """Yield a list's items as records. If the list is a field of one record, return it."""
        kept: list[Any] | None = []
        for number in self._items("]"):
            line = self._line
            # OTLP nests its spans in two more lists, of which one item may hold all the spans.
            if key in _NESTED_LISTS and self._peek() == "{":
                yield from self._object()
                kept = None
                continue
            value = self._value()
            if number == 0 and not self._is_part(key, value):
                kept = None
            if kept is None:
                yield line, value
            else:
                kept.append(value)
        return kept

    def _items(self, closing: str) -> Iterator[int]:
        """Step through the list or object that starts here, yielding before each of its items."""
        self._move_to(self._at + 1)
        number = 0
        while self._peek() != closing:
            yield number
            number += 1
            if self._peek() != closing:
                self._expect(",")
        self._expect(closing)

    def _value(self) -> Any:
        """Decode the next JSON value, reading more of the file until the value is whole."""
        self._peek()
        while True:
            try:
                _, end = _decoder.raw_decode(self._text, self._at)
                if end + _LONGEST_TOKEN_CHARACTERS < len(self._text) or not self._read_more():
                    break
            except json.JSONDecodeError as error:
                is_at_the_end = error.pos + _LONGEST_TOKEN_CHARACTERS > len(self._text)
                if not ((is_at_the_end or "Unterminated" in error.msg) and self._read_more()):
                    line = self._line + self._text.count("\n", self._at, error.pos)
                    raise BrokenDocument(line, f"This is not JSON: {error.msg}.") from None
            except (RecursionError, ValueError):
                raise BrokenDocument(self._line, _problem_in(self._text[self._at :])) from None
        source = self._text[self._at : end]
        self._move_to(end)
        return decode_json(source)

    def _expect(self, mark: str) -> None:
        """Move past the character `mark`, or raise BrokenDocument if another comes next."""
        if (found := self._peek()) != mark:
            what = f"Expected {mark!r}, not {found!r}" if found else "It ends too early"
            raise BrokenDocument(self._line, f"This is not JSON: {what}.")
        self._move_to(self._at + 1)

    def _peek(self) -> str:
        """Skip white space, and return the next character, or "" at the end of the file."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._move_to(space.end() if space else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _read_more(self) -> bool:
        """Read more of the file, and return False at its end.

        Each call doubles the text that is held, so that a long record is parsed only a few times.
        """
        if (held := len(self._text) - self._at) > _MAX_RECORD_CHARACTERS:
            raise BrokenDocument(self._line, _TOO_LARGE)
        if more := self._file.read(max(_CHUNK_CHARACTERS, held)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
