"""Read the rows of a JSON dataset: JSON Lines, a list, or an object that holds the list."""

from collections.abc import Callable, Iterator
from typing import Any

from spec27_host.engine.checks.values import NOT_JSON, parse_json
from spec27_host.specs.documents import Bare, Document
from spec27_host.specs.problems import Problem, Problems, SpecError

_MAX_DEPTH_SUGGESTED = 4


def read_json_rows(
    name: str, text: str, is_a_row: Callable[[dict[str, Any]], bool], problems: Problems
) -> list[tuple[int, Any]]:
    """Return each row with its line.

    `is_a_row` tells a file that is a single row from an object that holds the list of rows.
    """
    first, _, rest = text.strip().partition("\n")
    # A first line that is not JSON by itself is the start of an indented document, or is broken.
    is_one_document = first.rstrip().endswith(("{", "[", ",")) and not rest.startswith("{")
    if first.startswith("[") and (not rest or parse_json(first) is NOT_JSON):
        is_one_document = True
    if rest and not is_one_document:
        return list(_rows_of_json_lines(name, text, problems))
    document = Document(name, text, problems, is_json=True)
    rows, where = document.data, []
    if isinstance(rows, dict) and not is_a_row(rows) and (keys := keys_of_lists(rows)):
        if len(keys) > 1:
            message = f"This holds several lists: {', '.join(keys)}. Keep only the list of rows."
            raise SpecError(Problem(name, None, message))
        rows, where = rows[keys[0]], keys
    if not isinstance(rows, list):
        return [(document.line([]) or 1, rows)]
    return [(document.line([*where, number]) or 0, row) for number, row in enumerate(rows)]


def _rows_of_json_lines(name: str, text: str, problems: Problems) -> Iterator[tuple[int, Any]]:
    for line, source in enumerate(text.split("\n"), 1):
        try:
            if source.strip():
                yield line, Document(name, source, problems, line=line).data
        except SpecError as error:
            problems.add(name, line, error.problems[0].message)


def keys_of_lists(data: dict[str, Any]) -> list[str]:
    """Return the keys whose value is a list of objects."""
    return [
        key
        for key, value in data.items()
        if isinstance(value, list) and value and all(isinstance(row, dict) for row in value)
    ]


def is_not_a_number(value: Any) -> bool:
    """Return whether this is the bare NaN that pandas and Python write for a missing value."""
    return isinstance(value, Bare) and value == "NaN"


def paths_in(row: dict[str, Any], depth: int = 1) -> Iterator[str]:
    """Yield the path of each value in a row, as a dataset's `columns` could name it."""
    for key, value in row.items():
        if isinstance(value, dict) and value and depth < _MAX_DEPTH_SUGGESTED:
            yield from (f"{key}.{inner}" for inner in paths_in(value, depth + 1))
        else:
            yield key
