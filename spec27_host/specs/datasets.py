"""A dataset's rows, as cases."""

import json
import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from spec27_host.checks.matching import NOT_JSON, parse_json
from spec27_host.specs import cells
from spec27_host.specs.documents import Document
from spec27_host.specs.problems import Problem, Problems, SpecError, suggest
from spec27_host.specs.schema import CaseForm, DatasetForm
from spec27_host.specs.tables import Rows, normal_name, read_table
from spec27_host.specs.templates import as_text
from spec27_host.specs.variables import Row
from spec27_host.textfile import read_text

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
MAX_ROWS = 100_000
_MAX_MEGABYTES = 32
_CASE_KEYS = "name category goal persona criteria max_turns team policy strategy"
COLUMNS = ("input_text", "expected_output", "method", *_CASE_KEYS.split())
_METHODS = {
    "equals": "equals",
    "strict_equality": "equals",
    "one_of": "one_of",
    "permitted_values": "one_of",
    "contains": "contains",
    "judge": "judge",
}
_LIKE_EXPECTED_OUTPUT = re.compile(
    r"expected(_(answer|response|reply|result|text|value))?|output|answer|ideal|target"
    r"|reference(_answer)?|ground_truth|(correct|gold)_answer"
)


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
        self._method = form.method
        self._problems = problems
        self._has_checks = has_checks
        self._renamed = {normal_name(theirs): ours for ours, theirs in form.columns.items()}
        self._seen: set[str] = set()

    def cases(self) -> Iterator[tuple[int, CaseForm, Row]]:
        text = read_text(self._path, "dataset", _MAX_MEGABYTES)
        if not text.strip():
            raise SpecError(Problem(self._name, None, "This dataset is empty."))
        if text.count("\n") > 10 * MAX_ROWS:
            raise self._too_long()
        if self._path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
            rows = list(self._json_rows(text))
        else:
            found = read_table(
                self._name, text, lambda c: self._column(c) in COLUMNS, self._problems
            )
            line, header = next(found)
            if not self._columns_are_sound(line, header):
                return
            rows = list(found)
        for absent in self._renamed.keys() - set(map(normal_name, self._seen)):
            advice = suggest(absent, self._seen, "columns")
            self._problems.add(
                self._name, None, f"columns names {absent}, which is not here. {advice}"
            )
        if len(rows) > MAX_ROWS:
            raise self._too_long()
        if not rows:
            self._problems.add(self._name, None, "This dataset has no rows.")
        for line, row in rows:
            if case := self._case(line, {self._column(key): value for key, value in row.items()}):
                yield line, case, Row(row, self._seen)

    def _too_long(self) -> SpecError:
        message = f"This has over {MAX_ROWS:,} rows, the limit for a dataset. Split it."
        return SpecError(Problem(self._name, None, message))

    def _column(self, header: str) -> str:
        name = normal_name(header)
        squeezed = next((c for c in COLUMNS if c.replace("_", "") == name), name)
        return self._renamed.get(name, squeezed)

    def _columns_are_sound(self, line: int, headers: dict[str, Any]) -> bool:
        before, names = len(self._problems), [self._column(header) for header in headers]
        for header, name in zip(headers, names, strict=True):
            absent = [column for column in COLUMNS if column not in names]
            # Any other column is a variable, so only a near miss can be told from one.
            close = name not in COLUMNS and get_close_matches(name, absent, 1, 0.82)
            is_unused_answer = name not in self._used and _LIKE_EXPECTED_OUTPUT.fullmatch(name)
            if is_unused_answer and "expected_output" in absent and not close:
                if self._has_checks or {"goal", "policy", "criteria"} & set(names):
                    message = f"Nothing checks the column {header}. Did you mean expected_output?"
                    self._problems.warn(self._name, line, message)
                elif "input_text" in names:
                    close = ["expected_output"]
            if close and header not in self._seen:
                message = f"Unknown column {header}. Did you mean {close[0]}?"
                self._problems.add(self._name, line, message)
            elif name in COLUMNS and names.count(name) > 1:
                self._problems.add(self._name, line, f"Two columns stand for {name}. Keep one.")
        self._seen.update(headers)
        if not {"input_text", "goal", "policy"} & set(names) and len(self._problems) == before:
            self._problems.add(
                self._name,
                line,
                f"There is no input_text or goal column among: {', '.join(headers)[:200]}. "
                "Rename one, or map it with `columns: {input_text: ITS NAME}` under dataset.",
            )
        return len(self._problems) == before

    def _json_rows(self, text: str) -> Rows:
        rows: list[tuple[int, Any]] = []
        if text.lstrip().startswith("["):
            document = Document(str(self._path.with_suffix(".json")), text, self._problems)
            rows = [(document.line([n]) or 0, row) for n, row in enumerate(document.data)]
        elif text.count("\n{") > MAX_ROWS:
            raise self._too_long()
        for line, source in enumerate([] if rows else text.split("\n"), 1):
            try:
                if source.strip():
                    rows.append(
                        (line, Document(self._name, source, self._problems, line=line).data)
                    )
            except SpecError as error:
                self._problems.add(self._name, line, error.problems[0].message)
        shapes: dict[tuple[str, ...], bool] = {}
        for line, row in rows:
            if not isinstance(row, dict):
                self._problems.add(self._name, line, "Expected one JSON object on each line.")
                continue
            if (shape := tuple(row)) not in shapes:
                shapes[shape] = self._columns_are_sound(line, row)
            if shapes[shape]:
                yield line, row

    def _case(self, line: int, row: dict[str, Any]) -> CaseForm | None:
        given = {key: value for key, value in row.items() if value not in (None, "")}
        fields = {key: given[key] for key in _CASE_KEYS.split() if key in given}
        for key in fields.keys() & {"team", "strategy"}:
            fields[key] = normal_name(str(fields[key])).removesuffix("_team").replace("_", "-")
        fields["criteria"] = _items(fields.get("criteria", []), "\n")
        fields["variables"] = row
        if "input_text" in given:
            fields["turns"] = [{"say": as_text(given["input_text"])}]
        fault = self._expect(fields, given)
        if not fault and not ({"turns", "goal", "policy"} & fields.keys()):
            fault = "This row has no input_text or goal. Fill one in, or remove the row."
        is_scored = self._has_checks or fields["criteria"] or {"goal", "policy"} & fields.keys()
        if not (fault or is_scored or "expected_output" in given):
            fault = "This row has no expected_output, so nothing would be checked. Fill it in."
        try:
            if not fault:
                return CaseForm.model_validate(fields)
        except ValidationError as error:
            fault = " ".join(f"{e['loc'][0]}: {e['msg']}." for e in error.errors())
        self._problems.add(self._name, line, fault)
        return None

    def _expect(self, fields: dict[str, Any], given: dict[str, Any]) -> str:
        name = normal_name(as_text(given.get("method", self._method)))
        if name not in _METHODS:
            return f"Unknown method {name}. {suggest(name, _METHODS, 'methods')}"
        if (expected := given.get("expected_output")) is None:
            return ""
        method = _METHODS[name]
        if method == "judge" or "turns" not in fields:
            criterion = f"The agent's answer agrees in substance with: {as_text(expected)}"
            fields["criteria"].append(criterion)
        else:
            fields["turns"][0]["expect"] = _check(method, expected)
        return ""


def _check(method: str, expected: Any) -> dict[str, Any]:
    """The check that compares a reply with an expected_output."""
    text = as_text(expected)
    if method == "contains":
        items = expected if isinstance(expected, list) else cells.quoted_list(text)
        return {"contains": list(map(as_text, items)) if items else text}
    if method == "one_of":
        return {"one_of": _items(expected, "|")}
    if isinstance(expected, list) and not any(isinstance(item, dict | list) for item in expected):
        # These are the permitted replies, unless the agent returns this very list.
        as_python_writes_it = json.dumps(json.loads(text), ensure_ascii=False)
        return {"one_of": list(dict.fromkeys([*map(as_text, expected), text, as_python_writes_it]))}
    is_json = text.startswith(("{", "[")) and parse_json(text) is not NOT_JSON
    return {"equals_json" if is_json else "equals": text}


def _items(cell: Any, separator: str) -> list[str]:
    if isinstance(cell, list):
        return list(map(as_text, cell))
    text = as_text(cell)
    is_json = text.startswith("[") and parse_json(text) is not NOT_JSON
    items = cells.bracketed_list(text) if is_json else cells.quoted_list(text)
    if items is None:
        items = [item.strip() for item in text.split(separator) if item.strip()]
    return items
