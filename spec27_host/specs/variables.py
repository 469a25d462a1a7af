"""Fill a case's variables into its text and its checks."""

import math
import re
from collections.abc import Callable, Container, Mapping
from itertools import product
from typing import Any, NamedTuple

from spec27_host.specs import cells
from spec27_host.specs.documents import Reporter, Where
from spec27_host.specs.problems import suggest
from spec27_host.specs.sharing import Sharing
from spec27_host.specs.tables import normal_name
from spec27_host.specs.templates import (
    MISSING,
    as_plain_text,
    as_text,
    is_identifier,
    look_up,
    names_in,
    render,
    split_at_placeholders,
)

_MAX_CHECKS_FROM_LISTS = 10_000
_POSSIBLE_NAME = re.compile(r"\w[\w .-]*")


class Row(NamedTuple):
    """The dataset's row that a case comes from."""

    cells: dict[str, Any]
    """The row's cells, by their headers as written in the file."""
    headers: Container[str]
    """The headers of the whole dataset, some of which this row may lack."""


class Variables:
    """The values for one case's placeholders, which are its spec's and its own."""

    def __init__(
        self, values: dict[str, Any], report: Reporter, sharing: Sharing, row: Row | None
    ) -> None:
        self.values = values
        # A placeholder may also name a row's cell by its header, as that was written.
        self._by_name = values | as_plain_text(row.cells) if row else values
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
        """Return the text with its placeholders filled in, and report those that have no value.

        `escape` is applied to each value. `chosen` gives the item to use for each variable that is
        a list.
        """

        def value_of(name: str) -> str | None:
            value = chosen[name] if chosen and name in chosen else self._look_up(name)
            if value is MISSING:
                self._report_unknown(where, name)
                return None
            return escape(as_text(value))

        return self._sharing.text(render(text, value_of))

    def fill_in_parts(self, where: Where, text: str) -> list[str]:
        """Fill in the text as `fill` does, but return it in parts, cut at each placeholder.

        Cases whose whole texts differ can still share most parts.
        """
        return [self.fill(where, part) for part in split_at_placeholders(text)]

    def fill_each(
        self, where: Where, text: str, escape: Callable[[str], str], *, forbidden: bool
    ) -> list[str]:
        """Fill in the text once for each item of a list in it, or for each combination of items.

        A check needs the items, since no reply would hold the list itself.
        """
        lists = {
            name: items
            for name in names_in(text)
            if (items := self.items_of(where, name, forbidden=forbidden)) is not None
        }
        if math.prod(map(len, lists.values())) > _MAX_CHECKS_FROM_LISTS:
            limit = f"{_MAX_CHECKS_FROM_LISTS:,}"
            self._report.complain(
                where, f"The lists in this text make over {limit} checks. Use a Python check."
            )
            return []
        choices = (dict(zip(lists, items, strict=True)) for items in product(*lists.values()))
        return [self.fill(where, text, escape, chosen) for chosen in choices]

    def items_of(self, where: Where, name: str, *, forbidden: bool) -> list[str] | None:
        """Return a variable's items if it is a list, and otherwise None.

        With `forbidden`, text that only may be a list counts as one, since to miss a list of
        forbidden values would let a leak pass.
        """
        value = self._look_up(name)
        if forbidden and isinstance(value, str) and (listed := cells.json_list(value)) is not None:
            value = listed
        parts = value if isinstance(value, list) else [value]
        is_nested = any(isinstance(part, dict | list) for part in parts)
        if is_nested and forbidden:
            self._report.complain(
                where, f"{{{{{name}}}}} holds a mapping or lists of lists. Name one value in it."
            )
        if isinstance(value, list) and not is_nested:
            # An empty list forbids nothing. Elsewhere, it stands for the text `[]`.
            return list(map(as_text, value)) if value or forbidden else None
        if not isinstance(value, str):
            return None
        if not forbidden:
            return cells.quoted_list(value)
        items = cells.bracketed_list(value)
        return self._split_cell(where, name, value) if items is None else items

    def _split_cell(self, where: Where, name: str, value: str) -> list[str] | None:
        """Split a dataset's cell at its separators, and warn if it could also be a phrase."""
        if self._row is None:
            return None
        items, is_in_doubt = cells.separated_list(value)
        if is_in_doubt:
            self._report.warn(
                where,
                f"{{{{{name}}}}} may be a list or a phrase, so both readings are forbidden. "
                'To be clear, write the cell as JSON: ["a", "b"] or ["a, b"].',
            )
        return items

    def _look_up(self, name: str) -> Any:
        """Return a variable's value, or MISSING. A header may be spelt in any of its forms."""
        value = look_up(self._by_name, name)
        if value is MISSING and self._row is not None:
            is_a_header = any(name.casefold() == key.casefold() for key in self._row.cells)
            if is_a_header or _POSSIBLE_NAME.fullmatch(name):
                return self.values.get(normal_name(name), MISSING)
        return value

    def _report_unknown(self, where: Where, name: str) -> None:
        """Report a placeholder with no value, unless it is clearly plain text, like `{{7*7}}`."""
        is_a_variable = is_identifier(name) or (self._row is not None and name in self._row.headers)
        if not (is_a_variable or _POSSIBLE_NAME.fullmatch(name)):
            return
        advice = suggest(name, self._by_name, "variables")
        if is_a_variable:
            self._report.complain(where, f"{{{{{name}}}}} has no value under variables. {advice}")
        else:
            self._report.warn(where, f"{{{{{name}}}}} has no value, so it stays as text. {advice}")
