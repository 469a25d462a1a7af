"""Turn one row of a dataset into a case."""

import json
import re
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from spec27_host.engine.checks.values import NOT_JSON, parse_json
from spec27_host.formats.messages import conversation
from spec27_host.formats.messages.events import Unreadable
from spec27_host.specs import cells, promptfoo, row_turns
from spec27_host.specs.problems import suggest
from spec27_host.specs.row_turns import RowTurn
from spec27_host.specs.schema import CaseForm
from spec27_host.specs.tables import normal_name
from spec27_host.specs.templates import as_text

CASE_KEYS = (
    "name",
    "category",
    "goal",
    "persona",
    "criteria",
    "max_turns",
    "team",
    "policy",
    "strategy",
)
"""The columns that stand for the key of a case with the same name."""
_METHODS = {
    "equals": "equals",
    "strict_equality": "equals",
    "one_of": "one_of",
    "permitted_values": "one_of",
    "contains": "contains",
    "judge": "judge",
}
# How tools write a truth value or an empty cell, in lower case and without punctuation.
_YES = {"yes", "y", "true", "t", "on", "x", "1", "10"}
_NO = {"no", "n", "false", "f", "off", "nan", "na", "none", "null", "nil", "nat"}


class UncheckedMessages(Unreadable):
    """A row holds chat messages, and nothing would check them.

    The other rows are most likely the same, so the caller reports this only once.
    """


class RowReader:
    """Turns the rows of one dataset into the forms of cases.

    `method` is the dataset's default method. `has_checks` says whether the spec gives every case
    something to be scored on.
    """

    def __init__(self, method: str, has_checks: bool, warn: Callable[[str], None]) -> None:
        self._method = method
        self._has_checks = has_checks
        self._warn = warn

    def case(
        self, row: dict[str, Any], assertions: list[Any], as_written: dict[str, Any]
    ) -> CaseForm:
        """Return the case that a row stands for. Raises Unreadable.

        `row` has the cells by Spec27's names for the columns, and `as_written` by the file's own.
        `assertions` are the cells of promptfoo's columns.
        """
        given = {key: value for key, value in row.items() if not _is_blank(value)}
        if row.get("input_text") not in (None, ""):  # A message of spaces is a fair test.
            given["input_text"] = row["input_text"]
        turns, is_chat = self._turns(given)
        fields: dict[str, Any] = _case_fields(given) | {"variables": row, "expect": [], "never": []}
        expected = given.get("expected_output")
        if isinstance(expected, str) and promptfoo.is_an_assertion(expected):
            self._warn(
                "This expected_output looks like a check of promptfoo's, and is taken as plain "
                "text. To have it read as a check, name the column __expected."
            )
        fields["turns"] = [{"say": turn.say, "expect": []} for turn in turns]
        self._add_expected(fields, turns, expected, given.get("method"))
        for cell in (cell for cell in assertions if not _is_blank(cell)):
            key, check = promptfoo.as_check(as_text(cell), as_written)
            fields[key].append(check)
        is_played_by_a_model = bool({"goal", "policy"} & fields.keys())
        if not (turns or is_played_by_a_model):
            raise Unreadable("This row has no input_text or goal. Fill one in, or remove the row.")
        checks = [
            fields["criteria"],
            fields["expect"],
            fields["never"],
            *(turn["expect"] for turn in fields["turns"]),
        ]
        if not (self._has_checks or is_played_by_a_model or any(checks)):
            if is_chat:
                raise UncheckedMessages
            raise Unreadable(
                "This row has no expected_output, so nothing would be checked. Fill it in."
            )
        try:
            return CaseForm.model_validate(fields)
        except ValidationError as error:
            raise Unreadable(
                " ".join(f"{e['loc'][0]}: {e['msg']}." for e in error.errors())
            ) from None

    def _turns(self, given: dict[str, Any]) -> tuple[list[RowTurn], bool]:
        """Return a row's turns, and whether they were written as chat messages.

        For an eval case of ADK, also add its name and goal to `given`.
        """
        if row_turns.is_from_adk(given) and "input_text" not in given:
            more, turns = row_turns.adk_case(given)
            given |= {key: value for key, value in more.items() if value and key not in given}
            if self._method == "equals" and any(turn.expected for turn in turns):
                self._warn(
                    "Each reply must equal its final_response exactly, which ADK does not ask. "
                    "To accept the same in other words, write method: judge under dataset."
                )
            return turns, False
        if "input_text" not in given:
            return [], False
        if (messages := row_turns.messages_in(given["input_text"])) is None:
            return [RowTurn(as_text(given["input_text"]))], False
        said = [turn.user for turn in conversation.build_turns(messages).turns]
        return [RowTurn(text) for text in said if text], True

    def _add_expected(
        self, fields: dict[str, Any], turns: list[RowTurn], expected: Any, method: Any
    ) -> None:
        """Add the checks of each turn to `fields`, and `expected` as a check of the last reply."""
        name = normal_name(as_text(self._method if method is None else method))
        if name not in _METHODS:
            raise Unreadable(f"Unknown method {name}. {suggest(name, _METHODS, 'methods')}")
        method = _METHODS[name]
        for number, (turn, form) in enumerate(zip(turns, fields["turns"], strict=True)):
            if turn.tools is not None:
                form["expect"].append({"tool_sequence": turn.tools})
            if turn.expected is not None and method == "judge":
                criterion = (
                    f"In turn {number}, the answer agrees in substance with: {turn.expected}"
                )
                fields["criteria"].append(criterion)
            elif turn.expected is not None:
                form["expect"].append(_check(method, turn.expected))
        if expected is None:
            return
        if method == "judge" or not turns:
            criterion = f"The agent's answer agrees in substance with: {as_text(expected)}"
            fields["criteria"].append(criterion)
        else:
            fields["turns"][-1]["expect"].append(_check(method, expected))


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _case_fields(given: dict[str, Any]) -> dict[str, Any]:
    """Return the keys of a case that come straight from the columns of the same name."""
    fields = {key: given[key] for key in CASE_KEYS if key in given}
    if "team" in fields:
        fields["team"] = normal_name(str(fields["team"])).removesuffix("_team")
    if "strategy" in fields:
        strategies = _items(fields["strategy"], ",")
        fields["strategy"] = [normal_name(each).replace("_", "-") for each in strategies]
    fields["criteria"] = _items(fields.get("criteria", []), "\n")
    tags = given.get("tags", [])
    if isinstance(tags, str):
        tags = tags.replace(";", ",").replace("|", ",")
    fields["tags"] = _items(tags, ",")
    if reason := _known_failure(as_text(given.get("known_failure", "no")).strip()):
        fields["known_failure"] = reason
    return fields


def _known_failure(cell: str) -> str | None:
    """Return the reason that a `known_failure` cell gives, or None if it says no."""
    word = re.sub(r"[\W_]", "", cell.lower())
    if word in _NO or not word.strip("0"):
        return None
    if word in _YES:
        return "Marked in its row"
    # FALSCH, nein and their kin in other languages must not be taken for a reason.
    if cell.isalpha() and (cell.isupper() or len(cell) <= 4 or word.startswith("fals")):
        raise Unreadable(
            f"known_failure is {cell}, which may mean yes or no. Write true, false, or the reason "
            "why the case fails, in a few words."
        )
    return cell


def _check(method: str, expected: Any) -> dict[str, Any]:
    """Return the check that compares a reply with an expected_output by this method."""
    text = as_text(expected)
    if method == "contains":
        items = expected if isinstance(expected, list) else cells.quoted_list(text)
        return {"contains": list(map(as_text, items)) if items else text}
    if method == "one_of":
        return {"one_of": _items(expected, "|")}
    if isinstance(expected, list) and not any(isinstance(item, dict | list) for item in expected):
        # The items are the permitted replies. So is the whole list, which an agent may return.
        as_python_writes_it = json.dumps(json.loads(text), ensure_ascii=False)
        return {"one_of": list(dict.fromkeys([*map(as_text, expected), text, as_python_writes_it]))}
    is_json = text.startswith(("{", "[")) and parse_json(text) is not NOT_JSON
    return {"equals_json" if is_json else "equals": text}


def _items(cell: Any, separator: str) -> list[str]:
    """Return the items of a cell that is a list, or else split its text at the separator."""
    if isinstance(cell, list):
        return list(map(as_text, cell))
    text = as_text(cell)
    is_json = text.startswith("[") and parse_json(text) is not NOT_JSON
    items = cells.bracketed_list(text) if is_json else cells.quoted_list(text)
    if items is None:
        items = [item.strip() for item in text.split(separator) if item.strip()]
    return items
