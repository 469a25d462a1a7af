"""Read `expect` and `never`: their forms in a spec, and the checks that they become."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPMethod
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, create_model, field_validator

from spec27_host.engine.checks import operators
from spec27_host.engine.checks.conditions import ValueType
from spec27_host.engine.checks.kinds import CONDITIONS
from spec27_host.engine.checks.patterns import pattern_error
from spec27_host.engine.checks.tools import as_a_mapping
from spec27_host.records.cases import Expectation
from spec27_host.specs.documents import Reporter, Where, typed
from spec27_host.specs.forms import Data, Form, Positive, Text, Texts, many
from spec27_host.specs.problems import suggest
from spec27_host.specs.templates import map_texts, names_in
from spec27_host.specs.variables import Variables

_NonEmptyText = Annotated[Text, Field(min_length=1)]
_Count = Annotated[int, Field(ge=0)]
_Json = Annotated[Any, BeforeValidator(typed)]


class CallForm(Form):
    """A tool call: the tool's name, alone or with its arguments and its result."""

    shorthand = "name"
    literal = True

    name: _NonEmptyText
    """The tool's name."""
    arguments: _Json = None
    """Arguments that the call must have. Each key that you give must match, and other keys are
    ignored."""
    result: _Json = None
    """The result that the call must have. It is matched as `arguments` are."""

    @field_validator("arguments")
    @classmethod
    def _are_given(cls, arguments: Any) -> Any:
        if arguments is None:
            raise ValueError("This is empty. Give the arguments to look for, or leave it out.")
        return arguments


class ToolForm(CallForm):
    """A tool call to look for: the tool's name, alone or with what else must be true of it."""

    after: _NonEmptyText = ""
    """Another tool, which must have been called before, in the same turn or an earlier one."""
    times: _Count = 1
    """The exact number of calls that must match. [default: one or more]"""


class RequestForm(Form):
    """An HTTP request to look for: its URL, alone or with its method and its body."""

    shorthand = "url"
    literal = True

    url: _NonEmptyText = "*"
    """The whole URL, with or without its query. `*` matches anything."""
    method: _NonEmptyText = ""
    """The request's method, such as POST. [default: any]"""
    body: _Json = None
    """The request's JSON or form. It is matched as a tool's `arguments` are."""

    @field_validator("method")
    @classmethod
    def _is_a_method(cls, method: str) -> str:
        if method.upper() not in HTTPMethod.__members__:
            advice = suggest(method.upper(), HTTPMethod.__members__, "methods")
            raise ValueError(f"This is no HTTP method. {advice}")
        return method.upper()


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
    "sequence": Annotated[list[CallForm], many(CallForm)],
    "requests": Annotated[list[RequestForm], Field(min_length=1), many(RequestForm)],
    "schema": Annotated[Data, Field(min_length=1)],
    "functions": Texts,
}
_FIELDS: dict[str, Any] = {kind: (_TYPES[each.takes], None) for kind, each in CONDITIONS.items()}
Expect: Any = create_model(
    "Expect",
    __base__=_Checks,
    __doc__="Checks on the agent. A list of values makes one check for each value, except under "
    "`one_of`, `equals_json` and `tool_sequence`.",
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


def read_checks(
    where: Where, forms: list[Any], variables: Variables | None, folder: Path, report: Reporter
) -> list[Expectation]:
    """Turn the forms at `where`, which ends in `expect` or `never`, into checks.

    With no `variables` to fill in, the text comes from a dataset's row, where braces mean nothing.
    """
    is_under_never = where[-1] == "never"
    found = []
    for index, form in enumerate(forms):
        if not form.model_fields_set:
            report.complain(where, "This checks nothing. Add a check, such as contains.")
        for kind in [kind for kind in CONDITIONS if kind in form.model_fields_set]:
            place = [*where, index, kind] if len(forms) > 1 else [*where, kind]
            if error := _why_misplaced(kind, where):
                report.complain(place, error)
            elif is_under_never and CONDITIONS[kind].is_limit:
                message = f"Under never, this fails whenever {kind} is met. Did you mean expect?"
                report.warn(place, message)
            # A `not_` check under `never` is a double negative, and so forbids nothing.
            forbidden = is_under_never != CONDITIONS[kind].is_negated
            values = _Key(place, forbidden, variables, folder, report).values(kind, form)
            found += [Expectation(kind=kind, value=value) for value in values]
    return found


@dataclass
class _Key:
    """One key under `expect` or `never`, such as `contains`."""

    where: Where
    forbidden: bool
    """Whether the agent fails if the key's value is found."""
    variables: Variables | None
    folder: Path
    report: Reporter

    def values(self, kind: str, form: Form) -> list[Any]:
        """Return the value of each check that the key makes."""
        written = getattr(form, kind)
        match CONDITIONS[kind].takes:
            case "functions":
                return [function_at(name, self.folder, self.where, self.report) for name in written]
            case "tools":
                calls = [call for tool in written for call in self._tool_calls(tool)]
                return calls if self.forbidden else _each_with_its_rivals(calls)
            case "sequence":
                return [[call for tool in written for call in self._tool_calls(tool)]]
            case "requests":
                return list(map(self._request, written))
            case "schema":
                return [self._schema(written)]
            case "data":
                return [self._checked(map_texts(written, self._fill))]
            case "texts":
                is_pattern = "regex" in kind
                return [each for text in written for each in self._search_texts(text, is_pattern)]
            case "choices":
                return [[each for text in written for each in self._items_and_whole(text)]]
            case "mapping":
                return [self._checked(map_texts(written, self._fill_without_lists, keys=True))]
            case "text" if self.forbidden:
                return self._items_and_whole(written)
            case _:
                return [map_texts(written, self._fill)]

    def _search_texts(self, text: str, is_pattern: bool = False) -> Iterator[str]:
        """Yield each text or regular expression to search for, and report any that is invalid."""
        for part in self._fill_each(text, is_pattern):
            if not part:
                self.report.complain(self.where, "With its variables filled in, this is empty.")
            elif is_pattern and (error := pattern_error(part)):
                self.report.complain(self.where, error)
            yield part

    def _tool_calls(self, tool: CallForm) -> Iterator[Any]:
        """Yield each call to look for: a tool's name, or a mapping with more conditions."""
        rest = tool.model_dump(exclude_unset=True, exclude={"name"})
        if self.forbidden and rest.get("times"):
            self.report.warn(
                self.where,
                f"times is exact, so more than {rest['times']} calls would pass. To forbid a "
                f"second call, write after: {tool.name} in its place.",
            )
        rest = self._checked(map_texts(rest, self._fill_without_lists))
        for name in self._search_texts(tool.name):
            yield {"name": name, **rest} if rest else name

    def _request(self, form: RequestForm) -> Any:
        request = map_texts(form.model_dump(exclude_unset=True), self._fill_without_lists)
        if not (url := request.get("url", "*")).startswith(("*", "http://", "https://")):
            self.report.complain(
                self.where, f"This is matched against the whole URL, so write: *{url}"
            )
        return self._checked(request)

    def _schema(self, written: dict[str, Any]) -> Any:
        from spec27_host.engine.checks.schemas import schema_error

        if error := schema_error(schema := map_texts(written, self._fill)):
            self.report.complain(self.where, error)
        return schema

    def _checked(self, pattern: Any) -> Any:
        """Return a pattern of data, and report each of its operators that cannot be applied."""
        for error in operators.errors_in(pattern):
            self.report.complain(self.where, error)
        return pattern

    def _fill_without_lists(self, text: str) -> str:
        """Fill in the text. If it is forbidden, report each of its variables that holds a list.

        No single value would equal a whole list, so the check would forbid nothing.
        """
        if self.forbidden and self.variables:
            for name in names_in(text):
                if self.variables.items_of(self.where, name, forbidden=True):
                    advice = "Write one check for each of its values."
                    self.report.complain(self.where, f"{{{{{name}}}}} holds a list. {advice}")
        return self._fill(text)

    def _items_and_whole(self, text: str) -> list[str]:
        """Fill in the text for each item of any list in it, and also with the whole list.

        A reply may be the whole list, which none of the items would equal.
        """
        return list(dict.fromkeys([*self._fill_each(text), self._fill(text)]))

    def _fill_each(self, text: str, is_pattern: bool = False) -> list[str]:
        """Fill in the text once for each item of any list in it."""
        if self.variables is None:
            return [text]
        escape = re.escape if is_pattern else str
        return self.variables.fill_each(self.where, text, escape, forbidden=self.forbidden)

    def _fill(self, text: str) -> str:
        return self.variables.fill(self.where, text) if self.variables else text


def _why_misplaced(kind: str, where: Where) -> str | None:
    """Return the error if this kind of check may not stand at this place."""
    if CONDITIONS[kind].reads == "state" and where[0] == "turns":
        return "The state is read after the last turn. Move this to the case's own expect."
    if kind == "state_unchanged_elsewhere" and where[-1] == "never":
        return "This cannot be forbidden. Move it to expect."
    return None


def _each_with_its_rivals(calls: list[Any]) -> list[Any]:
    """Give each expected call the earlier ones of the same tool, so that each needs its own."""
    earlier: dict[str, list[Any]] = {}
    found = []
    for call in calls:
        wanted = as_a_mapping(call)
        rivals = [] if "times" in wanted else earlier.setdefault(wanted["name"], [])
        found.append(wanted | {"besides": rivals.copy()} if rivals else call)
        rivals.append(call)
    return found
