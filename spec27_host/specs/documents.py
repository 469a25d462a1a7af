"""Read YAML and JSON as plain data. Keep the line of every part, and text as it was typed."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from spec27._msgpack import utf8
from spec27_host.specs.problems import Problem, Problems, SpecError

Where = Sequence[str | int]
"""A place in a document: the keys and list positions that lead to it."""

_MAX_DEPTH = 50
_TOO_DEEP = f"Values may be nested at most {_MAX_DEPTH} deep. Flatten this."
_MAX_VALUES = 1_000_000
_MAX_ALIASED_CHARACTERS = 16 * 2**20
_CHARACTERS_PER_VALUE = 16  # What a value counts towards that limit, in addition to its text.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d{1,2})?")
_CONSTANTS = {"true": True, "false": False, "null": None, "~": None}
# Comments that are probably part of the text before them. The first is as in `order #4471`.
_NUMBER_SIGN = re.compile(r"[ \t]+#\d")
# The second is a hashtag, or a code that is all of the comment, as in `order # A17`.
_MORE_TEXT = re.compile(r" #\w|[ \t]+# ?[A-Za-z-]*\d[\w-]*\s*$")
_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Bare(str):
    """A value that was written without quotes.

    It stays text, since only the key that it stands under tells whether `no` or `007` is text.
    """


def typed(value: Any) -> Any:
    """Convert the bare values in free-form data to numbers, booleans and null, as JSON would."""
    if isinstance(value, dict):
        return {str(key): typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, Bare):
        if _NUMBER.fullmatch(value):
            return json.loads(value)
        return _CONSTANTS.get(value.lower(), str(value))
    return value


class Reporter(NamedTuple):
    """Receives the errors and warnings about one part of a spec, with their places in it."""

    complain: Callable[[Where, str], None]
    warn: Callable[[Where, str], None]

    def within(self, *place: str | int) -> "Reporter":
        """Return the reporter for the part that is at this place."""
        return Reporter(
            lambda where, message: self.complain([*place, *where], message),
            lambda where, message: self.warn([*place, *where], message),
        )


class Document:
    """A YAML or JSON text, with its `data` and the means to report a problem at a place in it.

    Raises SpecError if the text cannot be parsed. Other errors are added to `problems`.
    """

    def __init__(
        self, name: str, text: str, problems: Problems, *, line: int = 0, is_json: bool = False
    ) -> None:
        """Parse the text. With `line`, the text is that one line of a JSON Lines file."""
        self.name = name
        self.problems = problems
        self._text = text
        self._only_line = line
        # The line of each item, by the id() of its list or mapping and its position or key.
        self._lines: dict[tuple[int, str | int], int] = {}
        # The data that `_lines` is about. For JSON, it is a second copy that is made on demand.
        self._data_with_lines: Any = None
        self.data: Any = None
        if line or is_json or name.lower().endswith(".json"):
            self._read_json()
        else:
            self.data = self._data_with_lines = self._read_yaml(text, problems)

    def within(self, *place: str | int) -> Reporter:
        """Return the reporter for a part of the document, or with no place for all of it."""
        return Reporter(self.complain, self.warn).within(*place)

    def complain(self, where: Where, message: str) -> None:
        """Record an error at a place in the document."""
        self.problems.add(self.name, self.line(where), _with_place(where, message))

    def warn(self, where: Where, message: str) -> None:
        self.problems.warn(self.name, self.line(where), _with_place(where, message))

    def line(self, where: Where) -> int | None:
        """Return the line of a place, or of the nearest place around it that exists."""
        if self._only_line:
            return self._only_line
        if self._data_with_lines is None:
            self._locate_json(Problems())
        value, line = self._data_with_lines, 1
        for step in where:
            if (id(value), step) in self._lines:
                value, line = value[step], self._lines[id(value), step]
        return line

    def _error(self, line: int | None, message: str) -> SpecError:
        return SpecError(Problem(self.name, self._only_line or line, message))

    def _read_json(self) -> None:
        repeated: list[str] = []

        def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            if len(found := dict(pairs)) < len(pairs):
                repeated.append(Counter(key for key, _ in pairs).most_common(1)[0][0])
            return found

        try:
            data = json.loads(
                self._text, object_pairs_hook=mapping, parse_int=Bare, parse_float=Bare
            )
            self.data = _from_json(data, 0)
        except json.JSONDecodeError as error:
            advice = f"column {error.colno}. Look for a missing or extra comma, quote or bracket."
            raise self._error(error.lineno, f"This is not JSON: {error.msg}, at {advice}") from None
        except RecursionError:
            raise self._error(None, _TOO_DEEP) from None
        if repeated:
            self._report_repeated_key(repeated[0])

    def _report_repeated_key(self, key: str) -> None:
        before = len(self.problems)
        if not self._only_line:
            self._locate_json(self.problems)  # This reports each repeated key with its line.
        if len(self.problems) == before:
            self.problems.add(self.name, self._only_line, f"{key} is given twice. Keep one.")

    def _locate_json(self, problems: Problems) -> None:
        """Find the lines of a JSON document by reading it as YAML, whose parser gives lines."""
        self._data_with_lines = {}
        with suppress(SpecError):
            text = re.sub(r"\\u[dD]...|[\t\x7f-\x9f]", " ", self._text)
            self._data_with_lines = self._read_yaml(text, problems)

    def _read_yaml(self, text: str, problems: Problems) -> Any:
        self._anchors: dict[str, tuple[Any, int]] = {}
        # The lines are needed only to look at comments.
        self._source_lines = _LINE_BREAK.split(text) if "#" in text else []
        self._values = self._size = self._aliased = 0
        documents = []
        try:
            events = yaml.parse(text, _Loader)
            for event in events:
                if isinstance(event, yaml.NodeEvent):
                    if (value := self._build(event, events, problems, 0)) is not None:
                        documents.append(value)
                    if len(documents) > 1:
                        raise self._error(_line(event), "A second document starts here. Split it.")
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error, text) from None
        except yaml.YAMLError:
            culprit = re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", text)
            line = text.count("\n", 0, culprit.start()) + 1 if culprit else 1
            raise self._error(line, "YAML cannot hold this control character. Remove it.") from None
        return documents[0] if documents else None

    def _syntax_error(self, error: yaml.MarkedYAMLError, text: str) -> SpecError:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        if "nesting depth" in str(error.problem):
            return self._error(line, _TOO_DEEP)
        if culprit := re.search(r"^[ \w-]*:?\xa0", text, re.M):
            line = text.count("\n", 0, culprit.start()) + 1
            return self._error(line, "This line has a no-break space. Type a plain one.")
        context = ""
        if error.context_mark:
            context = f" ({error.context}, line {error.context_mark.line + 1})"
        return self._error(
            line,
            f"This is not YAML: {error.problem}{context}. Indent with spaces, and line up "
            "the keys that belong together. Put quotes around text that holds ': ' or starts with "
            "a symbol.",
        )

    def _build(self, event: Any, events: Iterator[Any], problems: Problems, depth: int) -> Any:
        """Return the value that starts with this event of the parser, and consume its events."""
        self._values += 1
        if depth > _MAX_DEPTH:
            raise self._error(_line(event), _TOO_DEEP)
        if self._values > _MAX_VALUES:
            raise self._error(
                _line(event), f"A spec may have at most {_MAX_VALUES:,} values. Use a dataset."
            )
        if isinstance(event, yaml.AliasEvent):
            return self._follow_alias(event)
        tag = event.tag or ""
        if tag and (not tag.startswith("tag:yaml.org,2002:") or "python" in tag):
            problems.add(self.name, _line(event), "Put quotes around text that starts with '!'.")
        before = self._size
        self._size += _CHARACTERS_PER_VALUE
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            if event.style or tag.endswith(":str"):  # It is in quotes, or in a block.
                value = event.value
            else:
                value = Bare(event.value) if event.value else None
            if self._source_lines and not event.style:
                self._warn_if_cut(event, problems)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(events), yaml.SequenceEndEvent):
                self._lines[id(value), len(value)] = _line(item)
                value.append(self._build(item, events, problems, depth + 1))
        else:
            value = self._mapping(events, problems, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._size - before)
        return value

    def _warn_if_cut(self, event: Any, problems: Problems) -> None:
        """Warn if a comment seems to be part of the value: YAML reads `order #4471` as `order`."""
        end = event.end_mark
        rest = self._source_lines[end.line][end.column :]
        # After a number, a word is most likely a comment with no space before it.
        is_text = isinstance(typed(Bare(event.value)), str)
        if _NUMBER_SIGN.match(rest) or (is_text and _MORE_TEXT.match(rest)):
            problems.warn(
                self.name,
                end.line + 1,
                f"YAML takes {rest.strip()[:40]!r} for a comment, and so leaves it out of the "
                "value. If it is part of the text, put quotes around the text.",
            )

    def _follow_alias(self, alias: Any) -> Any:
        if alias.anchor not in self._anchors:
            advice = "If it is text, put quotes around it."
            raise self._error(_line(alias), f"*{alias.anchor} names no earlier anchor. {advice}")
        value, size = self._anchors[alias.anchor]
        self._size += size
        self._aliased += size
        if self._aliased > _MAX_ALIASED_CHARACTERS:
            message = "The aliases in this file expand to over 16 MB, the limit. Use fewer."
            raise self._error(_line(alias), message)
        return value

    def _mapping(self, events: Iterator[Any], problems: Problems, depth: int) -> dict[str, Any]:
        """Consume the events of a mapping, and return it with any `<<` keys merged in."""
        mapping: dict[str, Any] = {}
        merged: list[Any] = []
        while not isinstance(event := next(events), yaml.MappingEndEvent):
            key = self._build(event, events, problems, depth)
            value = self._build(next(events), events, problems, depth)
            if not isinstance(key, str):
                problems.add(
                    self.name, _line(event), "Put quotes around text that starts with '{'."
                )
            elif key == "<<":
                merged += value if isinstance(value, list) else [value]
            elif key in mapping:
                first = self._lines[id(mapping), key]
                message = f"{key} is given twice, first on line {first}. Keep one."
                problems.add(self.name, _line(event), message)
            else:
                mapping[str(key)] = value
                self._lines[id(mapping), key] = _line(event)
        for other in merged:
            if not isinstance(other, dict):
                raise self._error(_line(event), "<< must be followed by a mapping or its alias.")
            mapping.update({key: value for key, value in other.items() if key not in mapping})
        return mapping


def _with_place(where: Where, message: str) -> str:
    """Put the place before a message, as in `cases[0].turns: MESSAGE`."""
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in where)
    return f"{path[1:]}: {message}" if where else message


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _from_json(value: Any, depth: int) -> Any:
    """Give parsed JSON the form of parsed YAML, in which numbers and booleans are `Bare`."""
    if depth > _MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        return {_from_json(key, depth): _from_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_from_json(item, depth + 1) for item in value]
    if isinstance(value, (bool, float)):
        return Bare(json.dumps(value))
    # A \u escape can name half of a surrogate pair, which could not be stored as UTF-8.
    return utf8(value).decode() if isinstance(value, str) and not value.isascii() else value
