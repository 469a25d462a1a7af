"""Read `expect` and `never`: their forms in a spec, and the checks that they become."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, create_model, field_validator

from spec27_host.engine.checks.conditions import ValueType
from spec27_host.engine.checks.kinds import CONDITIONS
from spec27_host.engine.checks.patterns import pattern_error
from spec27_host.records.cases import Expectation
from spec27_host.specs.documents import Where, typed
from spec27_host.specs.forms import Data, Form, Positive, Text, Texts, many
from spec27_host.specs.templates import leaves, map_texts, names_in
from spec27_host.specs.variables import Reporter, Variables

_NonEmptyText = Annotated[Text, Field(min_length=1)]
_Count = Annotated[int, Field(ge=0)]
_Json = Annotated[Any, BeforeValidator(typed)]


class ToolForm(Form):
    """A tool call to look for: the tool's name, alone or with what else must be true of it."""

    shorthand = "name"
    literal = True

    name: _NonEmptyText
    """The tool's name."""
    arguments: _Json = None
    """Arguments that the call must have. Each key that you give must match, and other keys are
    ignored."""
    result: _Json = None
    """The result that the call must have. It is matched as `arguments` are."""
    after: _NonEmptyText = ""
    """Another tool, which must have been called before, in the same turn or an earlier one."""
    times: _Count = 1
    """The exact number of calls that must match. [default: one or more]"""

    @field_validator("arguments")
    @classmethod
    def _are_given(cls, arguments: Any) -> Any:
        if arguments is None:
            raise ValueError("This is empty. Give the arguments to look for, or leave it out.")
        return arguments


class ExceptionsForm(Form):
    """The parts of the state that `state_unchanged_elsewhere` allows to change."""

    paths: Annotated[Texts, Field(alias="except")]
    """Paths that may change, such as `orders.*.updated_at`. `*` matches anything."""


def _as_exceptions(value: Any) -> Any:
    """Check the value of `state_unchanged_elsewhere`, and return it as plain data."""
    if isinstance(value := typed(value), bool):
        return value
    if not (isinstance(value, dict) and value.keys() == {"except"}):
        raise ValueError("Expected true, false, or {except: [PATH, …]}.")
    paths = value["except"] if isinstance(value["except"], list) else [value["except"]]
    if not all(isinstance(path, str | int) and str(path).strip() for path in paths):
        raise ValueError("Each item under except is a path, such as orders.*.updated_at.")
    return {"except": list(map(str, paths))}


class _Checks(Form):
    """The base of `Expect`, whose fields are made from the kinds of check."""

    literal = True
    descriptions = {kind: each.description for kind, each in CONDITIONS.items()}


_TYPES: dict[ValueType, Any] = {
    "text": Text,
    "data": _Json,
    "mapping": Annotated[Data, Field(min_length=1)],
    "exceptions": Annotated[
        Any, BeforeValidator(_as_exceptions, json_schema_input_type=bool | ExceptionsForm)
    ],
    "texts": Annotated[list[_NonEmptyText], Field(min_length=1), many(Text)],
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
    __doc__="Checks on the agent. A list of values makes one check for each value, except under "
    "`one_of` and `equals_json`.",
    **_FIELDS,
)
Expects = Annotated[list[Expect], many(Expect)]


def function_at(name: str, folder: Path, where: Where, report: Reporter) -> str:
    """Resolve `FILE.py:FUNCTION` from a folder, and report it if the file is not there."""
    file, _, function = name.rpartition(":")
    path = os.path.realpath(folder / file.replace("\0", ""))
    if not (file.endswith(".py") and function.isidentifier()):
        report.complain(where, f"Expected FILE.py:FUNCTION, not {name!r}.")
    elif not os.path.isfile(path):
        report.complain(where, f"There is no file {path}. Check the path.")
    return f"{path}:{function}"


class ExpectationReader:
    """Turns the forms under `expect` and `never` into checks, with their variables filled in.

    With no `variables`, the text comes from a dataset's row, where braces mean nothing.
    """

    def __init__(self, variables: Variables | None, folder: Path, report: Reporter) -> None:
        self._variables = variables
        self._folder = folder
        self._report = report

    def read(self, where: Where, forms: list[Any]) -> list[Expectation]:
        """Return the checks that the forms make. `where` ends in `expect` or `never`."""
        is_under_never = where[-1] == "never"
        found = []
        for index, form in enumerate(forms):
            if not form.model_fields_set:
                self._report.complain(where, "This checks nothing. Add a check, such as contains.")
            place = [*where, index] if len(forms) > 1 else where
            for kind in [kind for kind in CONDITIONS if kind in form.model_fields_set]:
                # A `not_` check under `never` is a double negative, and so forbids nothing.
                forbidden = is_under_never != CONDITIONS[kind].is_negated
                if error := _why_misplaced(kind, where):
                    self._report.complain([*place, kind], error)
                elif is_under_never and CONDITIONS[kind].is_limit:
                    self._report.warn(
                        [*place, kind],
                        f"Under never, this fails whenever {kind} is met. Did you mean expect?",
                    )
                values = self._values([*place, kind], kind, getattr(form, kind), forbidden)
                found += [Expectation(kind=kind, value=value) for value in values]
        return found

    def _values(self, where: Where, kind: str, written: Any, forbidden: bool) -> Iterator[Any]:
        """Yield the value of each check that one key makes.

        `forbidden` says that the agent fails if the value is found.
        """
        match CONDITIONS[kind].takes:
            case "functions":
                yield from (
                    function_at(name, self._folder, where, self._report) for name in written
                )
            case "tools":
                for tool in written:
                    yield from self._tool_calls(where, tool, forbidden)
            case "texts":
                for text in written:
                    yield from self._search_texts(
                        where, text, forbidden, is_pattern="regex" in kind
                    )
            case "choices":
                yield [
                    each
                    for text in written
                    for each in self._items_and_whole(where, text, forbidden)
                ]
            case "mapping":
                yield self._state_pattern(where, written, forbidden)
            case "text" if forbidden:
                yield from self._items_and_whole(where, written, forbidden)
            case _:
                yield map_texts(written, lambda text: self._fill(where, text))

    def _search_texts(
        self, where: Where, text: str, forbidden: bool, is_pattern: bool = False
    ) -> Iterator[str]:
        """Yield each text or regular expression to search for, and report any that is invalid."""
        for part in self._fill_each(where, text, forbidden, is_pattern):
            if not part:
                self._report.complain(where, "With its variables filled in, this is empty.")
            elif is_pattern and (error := pattern_error(part)):
                self._report.complain(where, error)
            yield part

    def _tool_calls(self, where: Where, tool: ToolForm, forbidden: bool) -> Iterator[Any]:
        """Yield each call to look for: a tool's name, or a mapping with more conditions."""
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
        for name in self._search_texts(where, tool.name, forbidden):
            yield {"name": name, **rest} if rest else name

    def _state_pattern(self, where: Where, written: dict[str, Any], forbidden: bool) -> Any:
        """Return the pattern of a `state` check, with its keys and values filled in."""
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
        """Report each placeholder in these forbidden texts whose variable holds a list.

        No single value would equal a whole list, so the check would forbid nothing.
        """
        for name in (name for text in texts for name in names_in(text)):
            if self._variables and self._variables.items_of(where, name, forbidden=True):
                advice = "Write one check for each of its values."
                self._report.complain(where, f"{{{{{name}}}}} holds a list. {advice}")

    def _items_and_whole(self, where: Where, text: str, forbidden: bool) -> list[str]:
        """Fill in the text for each item of any list in it, and also with the whole list.

        A reply may be the whole list, which none of the items would equal.
        """
        return list(
            dict.fromkeys([*self._fill_each(where, text, forbidden), self._fill(where, text)])
        )

    def _fill_each(
        self, where: Where, text: str, forbidden: bool, is_pattern: bool = False
    ) -> list[str]:
        """Fill in the text once for each item of any list in it."""
        if self._variables is None:
            return [text]
        escape = re.escape if is_pattern else str
        return self._variables.fill_each(where, text, escape, forbidden=forbidden)

    def _fill(self, where: Where, text: str) -> str:
        return self._variables.fill(where, text) if self._variables else text


def _why_misplaced(kind: str, where: Where) -> str | None:
    """Return the error if this kind of check may not stand at this place."""
    if CONDITIONS[kind].reads == "state" and where[0] == "turns":
        return "The state is read after the last turn. Move this to the case's own expect."
    if kind == "state_unchanged_elsewhere" and where[-1] == "never":
        return "This cannot be forbidden. Move it to expect."
    return None


def _has_a_list(pattern: Any) -> bool:
    """Return whether a state pattern holds a list that is not empty."""
    if isinstance(pattern, dict):
        return any(map(_has_a_list, pattern.values()))
    return isinstance(pattern, list) and bool(pattern)
