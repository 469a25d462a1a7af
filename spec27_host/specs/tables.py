"""The rows of a CSV or TSV file, as spreadsheets save it and people type it."""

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
_SEARCHED_ROWS = 30
_MAX_CELL = 16 * 2**20


@lru_cache(1000)
def normal_name(header: str) -> str:
    """`Staff Code` and `staffCode` are both `staff_code`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", header).lower()
    return re.sub(r"[\W_]+", "_", words).strip("_")


def read_table(name: str, text: str, is_known: Callable[[str], bool], problems: Problems) -> Rows:
    """Each row with its line. The header is the early row with the most known columns."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL))
    delimiter, skipped = _find_header(text, is_known)
    records = _records(name, text, delimiter, skipped, problems)
    line, header = next(records, (1, []))
    names = [name for name in header if name]
    for repeated in {name for name in names if names.count(name) > 1}:
        problems.add(name, line, f"The column {repeated} is there twice. Keep one.")
    yield line, dict.fromkeys(names, "")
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
    """The delimiter, and how many lines precede the header."""
    best, choice = (-1, 0, True), (",", 0)
    for delimiter in _DELIMITERS:
        reader, line, rows = _reader(text[: 2**18], delimiter), 0, []
        with suppress(csv.Error):
            for cells in islice(reader, _SEARCHED_ROWS):
                rows.append((line, cells))
                line = reader.line_num
        for index, (line, cells) in enumerate(rows):
            known = sum(is_known(cell) for cell in cells if len(cell) < 100)
            # A lone column shows no delimiter, so one that splits no row is best.
            fits = len(cells) > 1 or all(len(later) <= 1 for _, later in rows[index:])
            if any(cells) and (rank := (known, len(cells) if known else 0, fits)) > best:
                best, choice = rank, (delimiter, line)
    return choice


def _records(
    name: str, text: str, delimiter: str, skipped: int, problems: Problems
) -> Iterator[tuple[int, list[str]]]:
    text = text.split("\n", skipped)[-1]
    # Spaces that line up columns are not part of a quoted cell.
    padded = re.sub(rf'" +(?=[{delimiter}\n]|\Z)', '"', text)
    readings = [(text, csv.QUOTE_MINIMAL), (padded, csv.QUOTE_MINIMAL)]
    if delimiter == "\t":
        readings.append((text, csv.QUOTE_NONE))  # Many programs write TSV with no quoting.
    fault = None
    for source, quoting in readings:
        reader, line, records = _reader(source, delimiter, strict=True, quoting=quoting), 0, []
        try:
            for cells in reader:
                records.append((skipped + line + 1, [cell.strip() for cell in cells]))
                line = reader.line_num
        except csv.Error as error:
            fault = fault or (skipped + line + 1, error)
        else:
            yield from records
            return
    assert fault is not None
    advice = 'Close each quote, and write a quote inside quotes as "".'
    problems.add(name, fault[0], f"This row cannot be read ({fault[1]}). {advice}")
    problems.check()
