"""Read `expect` and `never`: their form in a spec, and the checks that they become."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, create_model, field_validator

from spec27_host.checks.conditions import ValueType
from spec27_host.checks.kinds import CONDITIONS
from spec27_host.checks.patterns import pattern_fault
from spec27_host.records.cases import Expectation
from spec27_host.specs.documents import Where, typed
from spec27_host.specs.forms import Data, Form, Positive, Text, Texts, many
from spec27_host.specs.templates import leaves, map_texts, names_in
from spec27_host.specs.variables import Reporter, Variables

_Part = Annotated[Text, Field(min_length=1)]
_Count = Annotated[int, Field(ge=0)]
_Json = Annotated[Any, BeforeValidator(typed)]


class ToolForm(Form):
    """A tool's name, alone or with what else must be true of the call."""

    shorthand = "name"
    literal = True

    name: _Part
    arguments: _Json = None
    result: _Json = None
    after: _Part = ""
    times: _Count = 1

    @field_validator("arguments")
    @classmethod
    def _are_given(cls, arguments: Any) -> Any:
        if arguments is None:
            raise ValueError("This is empty. Give the arguments to look for, or leave it out.")
        return arguments


class ExceptionsForm(Form):
    """Paths in the state that may change, as in `orders.*.updated_at`. `*` matches anything."""

    paths: Annotated[Texts, Field(alias="except")]


def _as_exceptions(value: Any) -> Any:
    if isinstance(value := typed(value), bool):
        return value
    if not (isinstance(value, dict) and value.keys() == {"except"}):
        raise ValueError("Expected true, false, or {except: [PATH, …]}.")
    paths = value["except"] if isinstance(value["except"], list) else [value["except"]]
    if not all(isinstance(path, str | int) and str(path).strip() for path in paths):
        raise ValueError("Each item under except is a path, such as orders.*.updated_at.")
    return {"except": list(map(str, paths))}


class _Checks(Form):
    literal = True


_TYPES: dict[ValueType, Any] = {
    "text": Text,
    "data": _Json,
    "mapping": Annotated[Data, Field(min_length=1)],
    "exceptions": Annotated[
        Any, BeforeValidator(_as_exceptions, json_schema_input_type=bool | ExceptionsForm)
    ],
    "texts": Annotated[list[_Part], Field(min_length=1), many(Text)],
    "choices": Annotated[list[Text], Field(min_length=1), many(Text)],
    "flag": bool,
    "count": _Count,
    "seconds": Positive,
    "cost": Annotated[float, Field(ge=0, allow_inf_nan=False)],
    "state": Literal["input-required", "completed", "failed", "rejected"],
    "tools": Annotated[list[ToolForm], Field(min_length=1), many(ToolForm)],
    "functions": Texts,
}
_FIELDS: dict[str, Any] = {kind: (_TYPES[each.takes], None) for kind, each in CONDITIONS.items()}
Expect: Any = create_model(
    "Expect",
    __base__=_Checks,
    __doc__="Checks. A list is one check for each item, except under one_of and equals_json.",
    **_FIELDS,
)
Expects = Annotated[list[Expect], many(Expect)]


def function_at(name: str, folder: Path, where: Where, report: Reporter) -> str:
    """FILE.py:FUNCTION, with the file's real path."""
    file, _, function = name.rpartition(":")
    path = os.path.realpath(folder / file.replace("\0", ""))
    if not (file.endswith(".py") and function.isidentifier()):
        report.complain(where, f"Expected FILE.py:FUNCTION, not {name!r}.")
    elif not os.path.isfile(path):
        report.complain(where, f"There is no file {path}.")
    return f"{path}:{function}"


class ExpectationReader:
    """Without `variables`, the text is data in which braces mean nothing."""

    def __init__(self, variables: Variables | None, folder: Path, report: Reporter) -> None:
        self._variables = variables
        self._folder = folder
        self._report = report

    def read(self, where: Where, forms: list[Any]) -> list[Expectation]:
        found = []
        for index, form in enumerate(forms):
            if not form.model_fields_set:
                self._report.complain(where, "This checks nothing. Add a check, such as contains.")
            place = [*where, index] if len(forms) > 1 else where
            for kind in filter(form.model_fields_set.__contains__, CONDITIONS):
                forbidden = (where[-1] == "never") != CONDITIONS[kind].is_negated
                if fault := _misplaced(kind, where):
                    self._report.complain([*place, kind], fault)
                elif where[-1] == "never" and CONDITIONS[kind].is_limit:
                    self._report.warn(
                        [*place, kind],
                        f"Under never, this fails whenever {kind} is met. Did you mean expect?",
                    )
                values = self._values([*place, kind], kind, getattr(form, kind), forbidden)
                found += [Expectation(kind=kind, value=value) for value in values]
        return found

    def _values(self, where: Where, kind: str, written: Any, forbidden: bool) -> Iterator[Any]:
        """The value of each check that one key makes."""
        match CONDITIONS[kind].takes:
            case "functions":
                yield from (
                    function_at(name, self._folder, where, self._report) for name in written
                )
            case "tools":
                for tool in written:
                    yield from self._tools(where, tool, forbidden)
            case "texts":
                for text in written:
                    yield from self._parts(where, text, "regex" in kind, forbidden)
            case "choices":
                yield [
                    each for text in written for each in self._whole_or_each(where, text, forbidden)
                ]
            case "mapping":
                yield self._pattern(where, written, forbidden)
            case "text" if forbidden:
                yield from self._whole_or_each(where, written, forbidden)
            case _:
                yield map_texts(written, lambda text: self._fill(where, text))

    def _parts(self, where: Where, text: str, is_pattern: bool, forbidden: bool) -> Iterator[str]:
        for part in self._each(where, text, forbidden, is_pattern):
            if not part:
                self._report.complain(where, "With its variables filled in, this is empty.")
            elif is_pattern and (fault := pattern_fault(part)):
                self._report.complain(where, fault)
            yield part

    def _tools(self, where: Where, tool: ToolForm, forbidden: bool) -> Iterator[Any]:
        rest = tool.model_dump(exclude_unset=True, exclude={"name"})
        if forbidden and rest.get("times"):
            self._report.warn(
                where,
                f"times is exact, so more than {tool.times} calls would pass. To forbid a second "
                f"call, write after: {tool.name} in its place.",
            )
        if forbidden:
            self._refuse_lists(where, leaves(rest))
        rest = map_texts(rest, lambda text: self._fill(where, text))
        for name in self._parts(where, tool.name, False, forbidden):
            yield {"name": name, **rest} if rest else name

    def _pattern(self, where: Where, written: dict[str, Any], forbidden: bool) -> Any:
        texts = []

        def fill(text: str) -> str:
            texts.append(text)
            return self._fill(where, text)

        pattern = map_texts(written, fill, keys=True)
        if forbidden:
            self._refuse_lists(where, texts)
        if forbidden and _has_a_list(pattern):
            self._report.warn(
                where,
                "A list matches only one of the same length and order, so a longer one would pass. "
                "Use state_unchanged_elsewhere, or a Python check.",
            )
        return pattern

    def _refuse_lists(self, where: Where, texts: list[str]) -> None:
        """No single value would equal a whole list, so to forbid one would forbid nothing."""
        for name in (name for text in texts for name in names_in(text)):
            if self._variables and self._variables.items_of(where, name, forbidden=True):
                advice = "Write one check for each of its values."
                self._report.complain(where, f"{{{{{name}}}}} holds a list. {advice}")

    def _whole_or_each(self, where: Where, text: str, forbidden: bool) -> list[str]:
        """A reply may also be the whole list, which none of its items would equal."""
        return list(dict.fromkeys([*self._each(where, text, forbidden), self._fill(where, text)]))

    def _each(
        self, where: Where, text: str, forbidden: bool, is_pattern: bool = False
    ) -> list[str]:
        if self._variables is None:
            return [text]
        escape = re.escape if is_pattern else str
        return self._variables.fill_each(where, text, escape, forbidden=forbidden)

    def _fill(self, where: Where, text: str) -> str:
        return self._variables.fill(where, text) if self._variables else text


def _misplaced(kind: str, where: Where) -> str | None:
    if CONDITIONS[kind].reads == "state" and where[0] == "turns":
        return "The state is read after the last turn. Move this to the case's own expect."
    if kind == "state_unchanged_elsewhere" and where[-1] == "never":
        return "This cannot be forbidden. Move it to expect."
    return None


def _has_a_list(pattern: Any) -> bool:
    """One with items in it."""
    if isinstance(pattern, dict):
        return any(map(_has_a_list, pattern.values()))
    return isinstance(pattern, list) and bool(pattern)
