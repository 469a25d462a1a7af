"""YAML and JSON as plain data, with the line of every part, and text left as it was typed."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import yaml

from spec27._msgpack import utf8
from spec27_host.specs.problems import Problem, Problems, SpecError

Where = Sequence[str | int]

_MAX_DEPTH = 50
_TOO_DEEP = f"Values may be nested at most {_MAX_DEPTH} deep. Flatten this."
_MAX_VALUES = 1_000_000
_MAX_ALIASED = 16 * 2**20  # In characters, counting each value as 16 or more.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d{1,2})?")
_WORDS = {"true": True, "false": False, "null": None, "~": None}
_NUMBER_SIGN = re.compile(r"[ \t]+#\d")
# A hashtag, or a code that is all of the comment, as in `order # A17`.
_MORE_TEXT = re.compile(r" #\w|[ \t]+# ?[A-Za-z-]*\d[\w-]*\s*$")
_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Bare(str):
    """A value without quotes. Only its place can tell whether `no` or `007` is text."""


def typed(value: Any) -> Any:
    """For free-form data: bare values become numbers, booleans and null where JSON's would."""
    if isinstance(value, dict):
        return {str(key): typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, Bare):
        if _NUMBER.fullmatch(value):
            return json.loads(value)
        return _WORDS.get(value.lower(), str(value))
    return value


class Document:
    """Raises SpecError if the text cannot be parsed. Lesser faults are added to `problems`."""

    def __init__(
        self, name: str, text: str, problems: Problems, *, line: int = 0, is_json: bool = False
    ) -> None:
        """With `line`, the text is that one line of a JSON Lines file."""
        self.name = name
        self.problems = problems
        self._text = text
        self._only_line = line
        self._lines: dict[tuple[int, str | int], int] = {}
        self._located: Any = None
        self.data: Any = None
        if line or is_json or name.lower().endswith(".json"):
            self._read_json()
        else:
            self.data = self._located = self._read_yaml(text, problems)

    def complain(self, where: Where, message: str) -> None:
        self.problems.add(self.name, self.line(where), _placed(where, message))

    def warn(self, where: Where, message: str) -> None:
        self.problems.warn(self.name, self.line(where), _placed(where, message))

    def line(self, where: Where) -> int | None:
        if self._only_line:
            return self._only_line
        if self._located is None:
            self._locate_json(Problems())
        value, line = self._located, None
        for step in where:
            if (id(value), step) in self._lines:
                value, line = value[step], self._lines[id(value), step]
        return line or 1

    def _fail(self, line: int | None, message: str) -> SpecError:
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
            raise self._fail(error.lineno, f"This is not JSON: {error.msg}, at {advice}") from None
        except RecursionError:
            raise self._fail(None, _TOO_DEEP) from None
        before = len(self.problems)
        if repeated and not self._only_line:
            self._locate_json(self.problems)
        if repeated and len(self.problems) == before:
            self.problems.add(self.name, self._only_line, f"{repeated[0]} is given twice.")

    def _locate_json(self, problems: Problems) -> None:
        """JSON is nearly YAML, whose parser knows lines."""
        self._located = {}
        with suppress(SpecError):
            text = re.sub(r"\\u[dD]...|[\t\x7f-\x9f]", " ", self._text)
            self._located = self._read_yaml(text, problems)

    def _read_yaml(self, text: str, problems: Problems) -> Any:
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._commented_lines = _LINE_BREAK.split(text) if "#" in text else []
        self._values = self._size = self._aliased = 0
        documents = []
        try:
            events = yaml.parse(text, _Loader)
            for event in events:
                if isinstance(event, yaml.NodeEvent):
                    if (value := self._build(event, events, problems, 0)) is not None:
                        documents.append(value)
                    if len(documents) > 1:
                        raise self._fail(_line(event), "A second document starts here. Split it.")
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark
            if "nesting depth" in str(error.problem):
                raise self._fail(mark.line + 1 if mark else None, _TOO_DEEP) from None
            if odd := re.search(r"^[ \w-]*:?\xa0", text, re.M):
                line = text.count("\n", 0, odd.start()) + 1
                raise self._fail(line, "This has a no-break space. Type a plain one.") from None
            started = (
                error.context_mark and f" ({error.context}, line {error.context_mark.line + 1})"
            )
            raise self._fail(
                mark.line + 1 if mark else None,
                f"This is not YAML: {error.problem}{started or ''}. Indent with spaces, and put "
                "quotes around text that holds ': ' or starts with a symbol.",
            ) from None
        except yaml.YAMLError:
            odd = re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", text)
            line = text.count("\n", 0, odd.start()) + 1 if odd else 1
            raise self._fail(line, "YAML cannot hold this control character. Remove it.") from None
        return documents[0] if documents else None

    def _build(self, event: Any, events: Iterator[Any], problems: Problems, depth: int) -> Any:
        self._values += 1
        if depth > _MAX_DEPTH:
            raise self._fail(_line(event), _TOO_DEEP)
        if self._values > _MAX_VALUES:
            raise self._fail(
                _line(event), f"A spec may have {_MAX_VALUES:,} values. Use a dataset."
            )
        if isinstance(event, yaml.AliasEvent):
            return self._follow(event)
        if (event.tag and not event.tag.startswith("tag:yaml.org,2002:")) or "python" in str(
            event.tag
        ):
            problems.add(self.name, _line(event), "Put quotes around text that starts with '!'.")
        before = self._size
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._size += 16 + len(event.value)
            is_text = event.style or str(event.tag).endswith(":str")
            value = event.value if is_text else Bare(event.value) or None
            if self._commented_lines and not event.style:
                self._warn_if_cut(event, problems)
        elif isinstance(event, yaml.SequenceStartEvent):
            self._size += 16
            value = []
            while not isinstance(item := next(events), yaml.SequenceEndEvent):
                self._lines[id(value), len(value)] = _line(item)
                value.append(self._build(item, events, problems, depth + 1))
        else:
            self._size += 16
            value = self._mapping(events, problems, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._size - before)
        return value

    def _warn_if_cut(self, event: Any, problems: Problems) -> None:
        """In YAML, `order #4471` is the word order, and then a comment."""
        end = event.end_mark
        rest = self._commented_lines[end.line][end.column :]
        # After a number, a word is most likely a comment with no space before it.
        is_text = isinstance(typed(Bare(event.value)), str)
        if _NUMBER_SIGN.match(rest) or (is_text and _MORE_TEXT.match(rest)):
            problems.warn(
                self.name,
                end.line + 1,
                f"YAML takes {rest.strip()[:40]!r} for a comment, and so leaves it out of the "
                "value. If it is part of the text, put quotes around the text.",
            )

    def _follow(self, alias: Any) -> Any:
        if alias.anchor not in self._anchors:
            advice = "If it is text, put quotes around it."
            raise self._fail(_line(alias), f"*{alias.anchor} names no earlier anchor. {advice}")
        value, size = self._anchors[alias.anchor]
        self._size += size
        self._aliased += size
        if self._aliased > _MAX_ALIASED:
            raise self._fail(_line(alias), "Its aliases expand to over 16 MB, the limit.")
        return value

    def _mapping(self, events: Iterator[Any], problems: Problems, depth: int) -> dict[str, Any]:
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
                mapping[str(key)], self._lines[id(mapping), key] = value, _line(event)
        for other in merged:
            if not isinstance(other, dict):
                raise self._fail(_line(event), "<< must be followed by a mapping or its alias.")
            mapping.update({key: value for key, value in other.items() if key not in mapping})
        return mapping


def _placed(where: Where, message: str) -> str:
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in where)
    return f"{path[1:]}: {message}" if where else message


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _from_json(value: Any, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        return {_from_json(key, depth): _from_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_from_json(item, depth + 1) for item in value]
    if isinstance(value, (bool, float)):
        return Bare(json.dumps(value))
    # An escape can name half of a character, which nothing could store.
    return utf8(value).decode() if isinstance(value, str) and not value.isascii() else value
