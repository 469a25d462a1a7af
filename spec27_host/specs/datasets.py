"""A dataset's rows, as cases."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from spec27_host.specs import json_rows, promptfoo, row_turns
from spec27_host.specs.problems import Problem, Problems, SpecError, suggest
from spec27_host.specs.row_cases import CASE_KEYS, BadRow, RowReader, UncheckedMessages
from spec27_host.specs.schema import CaseForm, DatasetForm
from spec27_host.specs.tables import Rows, normal_name, read_table
from spec27_host.specs.templates import MISSING
from spec27_host.specs.variables import Row
from spec27_host.textfile import read_text

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
MAX_ROWS = 100_000
_MAX_MEGABYTES = 32
COLUMNS = ("input_text", "expected_output", "method", *CASE_KEYS)
LABELS = ("tags", "known_failure")
"""Further columns. A name that is close to one of these is a variable, and no mistake."""
_INPUTS = {"input_text", "goal", "policy"}
_MESSAGE_COLUMNS = ("messages", "conversations")
_LIKE_EXPECTED_OUTPUT = re.compile(
    r"expected(_(answer|response|reply|result|text|value))?|output|answer|ideal|target"
    r"|reference(_answer)?|ground_truth|(correct|gold)_answer"
)
_MISSING_IN_A_TABLE = ("NaN", "nan", "#N/A")


class Dataset:
    """`has_checks` says whether the spec gives every case something to be scored on.

    `used` has the names of the columns that the spec makes use of.
    """

    def __init__(
        self, path: Path, form: DatasetForm, problems: Problems, has_checks: bool, used: set[str]
    ) -> None:
        self._used = set(map(normal_name, used))
        self._path = path
        self._name = str(path)
        self._problems = problems
        self._has_checks = has_checks
        self._mapped = list(form.columns.values())
        self._renamed = {normal_name(theirs): ours for ours, theirs in form.columns.items()}
        self._reader = RowReader(form.method, has_checks, self._warn)
        self._seen: set[str] = set()
        self._line = 0
        self._is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json")
        self._lacks_input = False

    def cases(self) -> Iterator[tuple[int, CaseForm, Row]]:
        before = len(self._problems)
        rows = self._rows()
        if len(rows) > MAX_ROWS:
            raise self._too_long()
        if len(self._problems) == before:
            self._require_mapped_columns(self._seen)
            if not rows:
                self._problems.add(self._name, None, "This dataset has no rows.")
        for self._line, row in rows:
            assertions = [cell for header, cell in row.items() if self._is_promptfoos(header)]
            theirs = {normal_name(header): cell for header, cell in row.items()}
            try:
                case = self._reader.case(self._by_our_names(row), assertions, theirs)
            except UncheckedMessages:
                message = (
                    "This row is a conversation, and nothing would check it. To play its user's "
                    "messages, name this file as the dataset of a spec that has expect, never or "
                    f"criteria. To score it as it was held, run: spec27 import {self._name}"
                )
                raise SpecError(Problem(self._name, self._line, message)) from None
            except BadRow as error:
                self._problems.add(self._name, self._line, str(error))
            else:
                yield self._line, case, Row(row, self._seen)

    def _rows(self) -> list[tuple[int, dict[str, Any]]]:
        text = read_text(self._path, "dataset", _MAX_MEGABYTES)
        if not text.strip():
            raise SpecError(Problem(self._name, None, "This dataset is empty."))
        if text.count("\n") > 10 * MAX_ROWS:
            raise self._too_long()
        if self._is_json:
            return list(self._json_rows(text))
        found = read_table(self._name, text, self._is_known, self._problems)
        line, header = next(found)
        return list(found) if self._columns_are_sound(line, header) else []

    def _json_rows(self, text: str) -> Rows:
        if text.count("\n{") > MAX_ROWS:
            raise self._too_long()
        shapes: dict[tuple[str, ...], bool] = {}
        for line, row in json_rows.read_json_rows(
            self._name, text, self._has_input, self._problems
        ):
            if row_turns.messages_in(row) is not None:
                row = {"messages": row}
            if not isinstance(row, dict):
                self._problems.add(self._name, line, "Expected one JSON object for each row.")
                continue
            row = self._with_nested_columns(row)
            if (shape := tuple(row)) not in shapes:
                shapes[shape] = self._columns_are_sound(line, row)
            if shapes[shape]:
                yield line, {k: None if json_rows.is_not_a_number(v) else v for k, v in row.items()}

    def _with_nested_columns(self, row: dict[str, Any]) -> dict[str, Any]:
        """Each path under `columns` becomes a column of its own."""
        found = {path: json_rows.at_path(row, path) for path in self._mapped if path not in row}
        return row | {path: value for path, value in found.items() if value is not MISSING}

    def _by_our_names(self, row: dict[str, Any]) -> dict[str, Any]:
        ours = {self._column(header): cell for header, cell in row.items()}
        if not self._is_json and ours.get("expected_output") in _MISSING_IN_A_TABLE:
            self._warn(
                f"An expected_output of {ours['expected_output']} is taken as missing. "
                "To expect that very text, use JSON Lines, with the text in quotes."
            )
            ours["expected_output"] = None
        if not _INPUTS & ours.keys():
            held = (ours.get(column) for column in _MESSAGE_COLUMNS)
            ours["input_text"] = next(filter(None, map(row_turns.messages_in, held)), None)
        return ours

    def _too_long(self) -> SpecError:
        message = f"This has over {MAX_ROWS:,} rows, the limit for a dataset. Split it."
        return SpecError(Problem(self._name, None, message))

    def _warn(self, message: str) -> None:
        self._problems.warn(self._name, self._line, message)

    def _column(self, header: str) -> str:
        name = normal_name(header)
        if self._is_promptfoos(header):
            return header
        squeezed = next((c for c in (*COLUMNS, *LABELS) if c.replace("_", "") == name), name)
        return self._renamed.get(name, squeezed)

    def _is_promptfoos(self, header: str) -> bool:
        """Unless the spec makes its own use of the column."""
        if not promptfoo.COLUMN.fullmatch(header):
            return False
        name = normal_name(header)
        return self._renamed.get(name) == "expected_output" or name not in self._used

    def _is_known(self, header: str) -> bool:
        return self._column(header) in (*COLUMNS, *_MESSAGE_COLUMNS) or self._is_promptfoos(header)

    def _has_input(self, row: dict[str, Any]) -> bool:
        names = set(map(self._column, self._with_nested_columns(row)))
        return bool(names & {*_INPUTS, *_MESSAGE_COLUMNS}) or row_turns.is_from_adk(row)

    def _columns_are_sound(self, line: int, headers: dict[str, Any]) -> bool:
        before, names = len(self._problems), [self._column(header) for header in headers]
        for header in headers:
            if not self._is_promptfoos(header):
                self._review_column(line, header, names)
        self._seen.update(headers)
        if len(self._problems) > before:
            return False
        if not (self._has_input(headers) or self._lacks_input):
            self._lacks_input = True  # Said once, however many shapes the rows have.
            paths = list(json_rows.paths_in(headers))
            if self._require_mapped_columns({*self._seen, *paths}):
                self._problems.add(
                    self._name,
                    line,
                    f"There is no input_text or goal column among: {', '.join(paths)[:600]}. "
                    "Rename one, or name this file in a spec and map the column there: "
                    f"dataset: {{path: {self._path.name}, columns: {{input_text: ITS NAME}}}}. "
                    "For what a model's user is to achieve, map goal.",
                )
        return self._has_input(headers)

    def _review_column(self, line: int, header: str, names: list[str]) -> None:
        name, absent = self._column(header), [column for column in COLUMNS if column not in names]
        # Any other column is a variable, so only a near miss can be told from one.
        close = name not in COLUMNS and get_close_matches(name, absent, 1, 0.82)
        is_unused_answer = name not in self._used and _LIKE_EXPECTED_OUTPUT.fullmatch(name)
        if is_unused_answer and "expected_output" in absent and not close:
            if self._has_checks or {"goal", "policy", "criteria"} & set(names):
                message = f"Nothing checks the column {header}. Did you mean expected_output?"
                self._problems.warn(self._name, line, message)
            elif {"input_text", *_MESSAGE_COLUMNS} & set(names):
                close = ["expected_output"]
        if close and header not in self._seen:
            self._problems.add(
                self._name, line, f"Unknown column {header}. Did you mean {close[0]}?"
            )
        elif name in COLUMNS and names.count(name) > 1:
            self._problems.add(self._name, line, f"Two columns stand for {name}. Keep one.")

    def _require_mapped_columns(self, present: set[str]) -> bool:
        """Whether every column that `columns` names is there."""
        known = set(map(normal_name, present))
        absent = [name for name in self._mapped if normal_name(name) not in known]
        for name in absent:
            advice = suggest(name, sorted(present), "columns")
            self._problems.add(
                self._name, None, f"columns names {name}, which is not here. {advice}"
            )
        return not absent
