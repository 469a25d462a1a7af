"""A case's variables, and how they go into its text and its checks."""

import math
import re
from collections.abc import Callable, Container, Mapping
from itertools import product
from typing import Any, NamedTuple

from spec27_host.specs import cells
from spec27_host.specs.documents import Where
from spec27_host.specs.problems import suggest
from spec27_host.specs.sharing import Sharing, as_typed
from spec27_host.specs.tables import normal_name
from spec27_host.specs.templates import (
    MISSING,
    as_text,
    is_identifier,
    look_up,
    names_in,
    render,
    split_at_placeholders,
)

_MAX_CHECKS_FROM_LISTS = 10_000
_NAME = re.compile(r"\w[\w .-]*")


class Reporter(NamedTuple):
    """Where a case's faults go. Each function takes the place within the case, and a message."""

    complain: Callable[[Where, str], None]
    warn: Callable[[Where, str], None]


class Row(NamedTuple):
    """The dataset's row that a case comes from."""

    cells: Mapping[str, Any]
    """By their headers, as those were written."""
    headers: Container[str]
    """Those of the whole dataset."""


class Variables:
    """`shared` are the spec's, and `own` the case's."""

    def __init__(
        self,
        shared: dict[str, Any],
        own: dict[str, Any],
        report: Reporter,
        sharing: Sharing,
        row: Row | None = None,
    ) -> None:
        self.values: dict[str, Any] = sharing.typed(shared) | as_typed(own)
        self._named = self.values | as_typed(dict(row.cells)) if row else self.values
        self._sharing = sharing
        self._report = report
        self._row = row

    def fill(
        self,
        where: Where,
        text: str,
        escape: Callable[[str], str] = str,
        chosen: Mapping[str, str] | None = None,
    ) -> str:
        """`chosen` has one item of each variable that is a list."""

        def value_of(name: str) -> str | None:
            value = chosen[name] if chosen and name in chosen else self._look_up(name)
            if value is MISSING:
                self._report_unknown(where, name)
                return None
            return escape(as_text(value))

        return self._sharing.text(render(text, value_of))

    def fill_in_parts(self, where: Where, text: str) -> list[str]:
        """Joined, they are what `fill` gives. Cases whose texts differ can still share parts."""
        return [self.fill(where, part) for part in split_at_placeholders(text)]

    def fill_each(
        self, where: Where, text: str, escape: Callable[[str], str], *, forbidden: bool
    ) -> list[str]:
        """The text once for each item of any list in it. No reply would hold the list itself."""
        lists = {
            name: items
            for name in names_in(text)
            if (items := self.items_of(where, name, forbidden=forbidden)) is not None
        }
        if math.prod(map(len, lists.values())) > _MAX_CHECKS_FROM_LISTS:
            limit = f"{_MAX_CHECKS_FROM_LISTS:,}"
            self._report.complain(where, f"Its lists make over {limit} checks. Use a Python check.")
            return []
        choices = (dict(zip(lists, items, strict=True)) for items in product(*lists.values()))
        return [self.fill(where, text, escape, chosen) for chosen in choices]

    def items_of(self, where: Where, name: str, *, forbidden: bool) -> list[str] | None:
        """A variable's items, if it is a list.

        To miss a list in a prohibition would let a leak pass, so there even a doubtful one counts.
        """
        value = self._look_up(name)
        if forbidden and isinstance(value, str) and (listed := cells.json_list(value)) is not None:
            value = listed
        nested = value if isinstance(value, list) else [value]
        is_deep = any(isinstance(item, dict | list) for item in nested)
        if is_deep and forbidden:
            self._report.complain(
                where, f"{{{{{name}}}}} holds a mapping or lists of lists. Name one value in it."
            )
        if isinstance(value, list) and not is_deep:
            return list(map(as_text, value)) if value or forbidden else None
        if not isinstance(value, str):
            return None
        if not forbidden:
            return cells.quoted_list(value)
        items = cells.bracketed_list(value)
        return self._separated(where, name, value) if items is None else items

    def _separated(self, where: Where, name: str, value: str) -> list[str] | None:
        if self._row is None:
            return None
        items, is_in_doubt = cells.separated_list(value)
        if is_in_doubt:
            taken = "one value" if items is None else "one value for each part"
            self._report.warn(
                where,
                f"{{{{{name}}}}} may be a list or a phrase, and was taken as {taken}. "
                'To be clear, write the cell as JSON: ["a", "b"] or ["a, b"].',
            )
        return items

    def _look_up(self, name: str) -> Any:
        value = look_up(self._named, name)
        if value is MISSING and self._row is not None:
            is_a_header = any(name.casefold() == key.casefold() for key in self._row.cells)
            if is_a_header or _NAME.fullmatch(name):
                return self.values.get(normal_name(name), MISSING)
        return value

    def _report_unknown(self, where: Where, name: str) -> None:
        is_a_variable = is_identifier(name) or (self._row is not None and name in self._row.headers)
        if is_a_variable or _NAME.fullmatch(name):
            advice = suggest(name, self._named, "variables")
            if is_a_variable:
                self._report.complain(
                    where, f"{{{{{name}}}}} has no value under variables. {advice}"
                )
            else:
                self._report.warn(
                    where, f"{{{{{name}}}}} has no value, so it stays as text. {advice}"
                )
