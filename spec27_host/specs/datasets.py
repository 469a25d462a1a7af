"""Read a dataset's file, and turn its rows into cases."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from spec27._paths import at_path
from spec27_host.formats.messages.events import Unreadable
from spec27_host.specs import json_rows, promptfoo, row_turns
from spec27_host.specs.problems import Problem, Problems, SpecError, suggest
from spec27_host.specs.row_cases import CASE_KEYS, RowReader, UncheckedMessages
from spec27_host.specs.schema import CaseForm, DatasetForm
from spec27_host.specs.tables import Rows, normal_name, read_table
from spec27_host.specs.templates import MISSING
from spec27_host.specs.variables import Row
from spec27_host.textfile import read_text

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
MAX_ROWS = 100_000
_MAX_MEGABYTES = 32
COLUMNS = ("input_text", "expected_output", "method", *CASE_KEYS)
"""The columns that Spec27 reads. Any other column is a variable."""
_LABEL_COLUMNS = ("tags", "known_failure")
"""Spec27 reads these too. A similar header, such as `tag`, is a variable rather than a typo."""
# A header such as INPUTTEXT shows no break between its words.
_BY_JOINED_NAME = {name.replace("_", ""): name for name in (*COLUMNS, *_LABEL_COLUMNS)}
_INPUT_COLUMNS = {"input_text", "goal", "policy"}
_MESSAGE_COLUMNS = ("messages", "conversations")
_LIKE_EXPECTED_OUTPUT = re.compile(
    r"expected(_(answer|response|reply|result|text|value))?|output|answer|ideal|target"
    r"|reference(_answer)?|ground_truth|(correct|gold)_answer"
)
_MIN_SIMILARITY_OF_A_TYPO = 0.82
_MISSING_IN_A_TABLE = ("NaN", "nan", "#N/A")


class Dataset:
    """Reads one dataset, and adds whatever is wrong with it to `problems`.

    `has_checks` says whether the spec gives every case something to be scored on. `used` has the
    names of the columns that the spec itself uses.
    """

    def __init__(
        self, path: Path, form: DatasetForm, problems: Problems, has_checks: bool, used: set[str]
    ) -> None:
        self._used = set(map(normal_name, used))
        self._path = path
        self._name = str(path)
        self._problems = problems
        self._has_checks = has_checks
        self._mapped_headers = list(form.columns.values())
        self._renamed = {normal_name(theirs): ours for ours, theirs in form.columns.items()}
        self._reader = RowReader(form.method, has_checks, self._warn)
        self._seen_headers: set[str] = set()
        self._line = 0
        self._is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json")
        self._reported_no_input = False

    def cases(self) -> Iterator[tuple[int, CaseForm, Row]]:
        """Yield the line, the case and the cells of each row that is valid."""
        before = len(self._problems)
        rows = self._rows()
        if len(rows) > MAX_ROWS:
            raise self._too_many_rows()
        if len(self._problems) == before:
            self._require_mapped_columns(self._seen_headers)
            if not rows:
                self._problems.add(self._name, None, "This dataset has no rows.")
        for line, row in rows:
            self._line = line  # For the warnings about this row.
            assertions = [cell for header, cell in row.items() if self._is_promptfoo_column(header)]
            theirs = {normal_name(header): cell for header, cell in row.items()}
            try:
                case = self._reader.case(self._by_our_names(row), assertions, theirs)
            except UncheckedMessages:
                message = (
                    "This row is a conversation, and nothing would check it. To play its user's "
                    "messages, name this file as the dataset of a spec that has expect, never or "
                    f"criteria. To score it as it was held, run: spec27 import {self._name}"
                )
                raise SpecError(Problem(self._name, line, message)) from None
            except Unreadable as error:
                self._problems.add(self._name, line, str(error))
            else:
                yield line, case, Row(row, self._seen_headers)

    def _rows(self) -> list[tuple[int, dict[str, Any]]]:
        text = read_text(self._path, "dataset", _MAX_MEGABYTES)
        if not text.strip():
            raise SpecError(Problem(self._name, None, "This dataset is empty."))
        if text.count("\n") > 10 * MAX_ROWS:  # Refused before the slow work of parsing it.
            raise self._too_many_rows()
        if self._is_json:
            return list(self._json_rows(text))
        found = read_table(self._name, text, self._is_known, self._problems)
        line, header = next(found)
        return list(found) if self._check_columns(line, header) else []

    def _json_rows(self, text: str) -> Rows:
        if text.count("\n{") > MAX_ROWS:
            raise self._too_many_rows()
        # Rows may differ in their keys. Each different set of keys is checked once.
        are_keys_valid: dict[tuple[str, ...], bool] = {}
        for line, row in json_rows.read_json_rows(
            self._name, text, self._has_input, self._problems
        ):
            if row_turns.messages_in(row) is not None:
                row = {"messages": row}
            if not isinstance(row, dict):
                self._problems.add(self._name, line, "Expected one JSON object for each row.")
                continue
            row = self._with_nested_columns(row)
            if (keys := tuple(row)) not in are_keys_valid:
                are_keys_valid[keys] = self._check_columns(line, row)
            if are_keys_valid[keys]:
                missing = [key for key, value in row.items() if json_rows.is_not_a_number(value)]
                yield line, row | dict.fromkeys(missing, None)

    def _with_nested_columns(self, row: dict[str, Any]) -> dict[str, Any]:
        """Return the row with one more column for each nested path that `columns` names."""
        found = {
            path: at_path(row, path, MISSING) for path in self._mapped_headers if path not in row
        }
        return row | {path: value for path, value in found.items() if value is not MISSING}

    def _by_our_names(self, row: dict[str, Any]) -> dict[str, Any]:
        """Return the row with Spec27's name for each column, and its messages as input_text."""
        ours = {self._column(header): cell for header, cell in row.items()}
        if not self._is_json and ours.get("expected_output") in _MISSING_IN_A_TABLE:
            self._warn(
                f"An expected_output of {ours['expected_output']} is taken as missing. "
                "To expect that very text, use JSON Lines, with the text in quotes."
            )
            ours["expected_output"] = None
        if not _INPUT_COLUMNS & ours.keys():
            held = (ours.get(column) for column in _MESSAGE_COLUMNS)
            ours["input_text"] = next(filter(None, map(row_turns.messages_in, held)), None)
        return ours

    def _too_many_rows(self) -> SpecError:
        message = f"This has over {MAX_ROWS:,} rows, the limit for a dataset. Split it."
        return SpecError(Problem(self._name, None, message))

    def _warn(self, message: str) -> None:
        self._problems.warn(self._name, self._line, message)

    def _column(self, header: str) -> str:
        """Return Spec27's name for the column that has this header."""
        name = normal_name(header)
        if self._is_promptfoo_column(header):
            return header
        return self._renamed.get(name, _BY_JOINED_NAME.get(name, name))

    def _is_promptfoo_column(self, header: str) -> bool:
        """Return whether a column holds promptfoo's checks, and has no other use in the spec."""
        if not promptfoo.COLUMN.fullmatch(header):
            return False
        name = normal_name(header)
        return self._renamed.get(name) == "expected_output" or name not in self._used

    def _is_known(self, header: str) -> bool:
        is_ours = self._column(header) in (*COLUMNS, *_MESSAGE_COLUMNS)
        return is_ours or self._is_promptfoo_column(header)

    def _has_input(self, row: dict[str, Any]) -> bool:
        """Return whether a row has a column that says what the user does."""
        names = set(map(self._column, self._with_nested_columns(row)))
        return bool(names & {*_INPUT_COLUMNS, *_MESSAGE_COLUMNS}) or row_turns.is_from_adk(row)

    def _check_columns(self, line: int, headers: dict[str, Any]) -> bool:
        """Report what is wrong with these headers, and return whether their rows can be read."""
        before = len(self._problems)
        names = [self._column(header) for header in headers]
        for header in headers:
            if not self._is_promptfoo_column(header):
                self._check_column(line, header, names)
        self._seen_headers.update(headers)
        if len(self._problems) > before:
            return False
        if not (self._has_input(headers) or self._reported_no_input):
            self._reported_no_input = True  # Once is enough, even if the rows' keys differ.
            paths = list(json_rows.paths_in(headers))
            if self._require_mapped_columns({*self._seen_headers, *paths}):
                self._problems.add(
                    self._name,
                    line,
                    f"There is no input_text or goal column among: {', '.join(paths)[:600]}. "
                    "Rename one, or name this file in a spec and map the column there: "
                    f"dataset: {{path: {self._path.name}, columns: {{input_text: ITS NAME}}}}. "
                    "If the column says what a simulated user should achieve, map it to goal.",
                )
        return self._has_input(headers)

    def _check_column(self, line: int, header: str, names: list[str]) -> None:
        """Report a header that is a likely typo, a duplicate, or an answer that nothing checks.

        `names` has Spec27's names for all the columns.
        """
        name = self._column(header)
        absent = [column for column in COLUMNS if column not in names]
        # An unknown column is a variable, unless it is close enough to a known one to be a typo.
        close = []
        if name not in COLUMNS:
            close = get_close_matches(name, absent, 1, _MIN_SIMILARITY_OF_A_TYPO)
        is_unused_answer = name not in self._used and _LIKE_EXPECTED_OUTPUT.fullmatch(name)
        if is_unused_answer and "expected_output" in absent and not close:
            if self._has_checks or {"goal", "policy", "criteria"} & set(names):
                message = f"Nothing checks the column {header}. Did you mean expected_output?"
                self._problems.warn(self._name, line, message)
            elif {"input_text", *_MESSAGE_COLUMNS} & set(names):
                close = ["expected_output"]
        if close and header not in self._seen_headers:
            self._problems.add(
                self._name, line, f"Unknown column {header}. Did you mean {close[0]}?"
            )
        elif name in COLUMNS and names.count(name) > 1:
            self._problems.add(self._name, line, f"Two columns stand for {name}. Keep one.")

    def _require_mapped_columns(self, present: set[str]) -> bool:
        """Report each header under `columns` that is absent, and return whether all are there."""
        known = set(map(normal_name, present))
        absent = [name for name in self._mapped_headers if normal_name(name) not in known]
        for name in absent:
            advice = suggest(name, sorted(present), "columns")
            self._problems.add(
                self._name, None, f"columns names {name}, which is not in this file. {advice}"
            )
        return not absent
