"""Read the rows of a CSV or TSV file, as spreadsheets save it and as people type it."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

from spec27_host.specs.problems import Problems

Rows = Iterator[tuple[int, dict[str, Any]]]

_DELIMITERS = ",;\t|"
_ROWS_SEARCHED_FOR_HEADER = 30
_CHARACTERS_SEARCHED_FOR_HEADER = 2**18
_MAX_CELL_CHARACTERS = 16 * 2**20


@lru_cache(1000)
def normal_name(header: str) -> str:
    """Return a header in snake case: `Staff Code` and `staffCode` both become `staff_code`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", header).lower()
    return re.sub(r"[\W_]+", "_", words).strip("_")


def read_table(name: str, text: str, is_known: Callable[[str], bool], problems: Problems) -> Rows:
    """Yield the header as a row of empty cells, and then each row. Each comes with its line.

    `is_known` says whether a header is one of Spec27's columns.
    """
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARACTERS))
    delimiter, skipped = _find_header(text, is_known)
    records = _records(name, text, delimiter, skipped, problems)
    line, header = next(records, (1, []))
    columns = [column for column in header if column]
    for repeated in {column for column in columns if columns.count(column) > 1}:
        problems.add(name, line, f"The column {repeated} is there twice. Keep one.")
    yield line, dict.fromkeys(columns, "")
    for line, cells in records:
        if not any(cells) or cells == header:
            continue
        if any(cells[len(header) :]):
            advice = f"Put quotes around text that holds {delimiter!r}."
            counts = f"{len(cells)} cells, and the header has {len(header)}"
            problems.add(name, line, f"This row has {counts}. {advice}")
        else:
            yield line, {key: cell for key, cell in zip(header, cells, strict=False) if key}


def _reader(text: str, delimiter: str, **options: Any) -> Any:
    lines = io.StringIO(text, newline="\n")
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, **options)


def _find_header(text: str, is_known: Callable[[str], bool]) -> tuple[str, int]:
    """Return the delimiter, and the number of lines before the header.

    The header is the row near the top that has the most known columns.
    """
    best_rank = (-1, 0, True)
    choice = (",", 0)
    for delimiter in _DELIMITERS:
        reader = _reader(text[:_CHARACTERS_SEARCHED_FOR_HEADER], delimiter)
        line, rows = 0, []
        with suppress(csv.Error):
            for cells in islice(reader, _ROWS_SEARCHED_FOR_HEADER):
                rows.append((line, cells))
                line = reader.line_num
        for index, (line, cells) in enumerate(rows):
            known = sum(is_known(cell) for cell in cells if len(cell) < 100)
            # A single column has no delimiter to find, so prefer a delimiter that splits no row.
            fits = len(cells) > 1 or all(len(later) <= 1 for _, later in rows[index:])
            rank = (known, len(cells) if known else 0, fits)
            if any(cells) and rank > best_rank:
                best_rank, choice = rank, (delimiter, line)
    return choice


def _records(
    name: str, text: str, delimiter: str, skipped: int, problems: Problems
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line and the cells of each row, by the first way of quoting that fits them all."""
    text = text.split("\n", skipped)[-1]
    # Spaces that line up columns are not part of a quoted cell.
    padded = re.sub(rf'" +(?=[{delimiter}\n]|\Z)', '"', text)
    readings = [(text, csv.QUOTE_MINIMAL), (padded, csv.QUOTE_MINIMAL)]
    if delimiter == "\t":
        readings.append((text, csv.QUOTE_NONE))  # Many programs write TSV with no quoting.
    first_error = None
    for source, quoting in readings:
        reader = _reader(source, delimiter, strict=True, quoting=quoting)
        line, records = 0, []
        try:
            for cells in reader:
                records.append((skipped + line + 1, [cell.strip() for cell in cells]))
                line = reader.line_num
        except csv.Error as error:
            first_error = first_error or (skipped + line + 1, error)
        else:
            yield from records
            return
    assert first_error is not None
    line, cause = first_error
    advice = 'Close each quote, and write a quote inside quotes as "".'
    problems.add(name, line, f"This row cannot be read ({cause}). {advice}")
    problems.check()
