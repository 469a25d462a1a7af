"""Read the rows of a CSV or TSV log as records."""

from contextlib import suppress
from datetime import datetime
from itertools import product
from pathlib import Path
from typing import Any

from spec27_host.authoring.importing.json_records import MAX_RECORD_MEGABYTES, Record
from spec27_host.authoring.importing.spans import seconds_of, written_time
from spec27_host.records.errors import ConfigError
from spec27_host.specs.problems import Problems
from spec27_host.specs.tables import normal_name, read_table
from spec27_host.textfile import open_text

SUFFIXES = {".csv", ".tsv"}
_NAMES = {
    "role": ("role", "speaker", "sender", "author", "from"),
    "content": ("content", "text", "message", "body", "utterance"),
    "conversation_id": ("conversation_id", "conversation", "session", "thread", "chat"),
    "tool_name": ("tool_name", "tool", "function_name", "function"),
    "arguments": ("arguments", "tool_arguments", "tool_args", "tool_input", "args"),
}
_DATES = ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%Y-%m-%d")
_CLOCKS = ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_OTHER_COLUMNS = ("session_id", "thread_id", "timestamp", "input", "output", "messages")


def records_in(path: Path) -> list[Record]:
    """Return each row with its line. Raises ConfigError if the file is not a table."""
    with open_text(path, "log") as file:
        text = file.read(MAX_RECORD_MEGABYTES * 2**20).lstrip("\ufeff")
        if file.read(1):
            raise ConfigError(
                f"{path} is over {MAX_RECORD_MEGABYTES} MB, the limit for a table. Split it."
            )
    known, problems = {*_OTHER_COLUMNS}.union(*_NAMES.values()), Problems()
    rows = read_table(str(path), text, lambda header: normal_name(header) in known, problems)
    next(rows)
    records = [
        (line, _as_a_record({normal_name(k): v for k, v in row.items()})) for line, row in rows
    ]
    problems.check()
    _read_local_times(path, [record for _, record in records])
    return records


def _read_local_times(path: Path, records: list[dict[str, Any]]) -> None:
    """Give each record a `timestamp` that can be read, if a spreadsheet has rewritten the times."""
    written = [written_time(record) for record in records]
    if not (odd := next((each for each in written if each and not seconds_of(each)), None)):
        return
    readings = []
    for form in map(" ".join, product(_DATES, _CLOCKS)):
        with suppress(ValueError):
            readings.append(
                [each and datetime.strptime(each, form).isoformat() for each in written]
            )
    # 01/02 and 02/01 may be either way round, which matters only if it changes the order.
    if len({str(sorted(range(len(r)), key=lambda n: r[n] or "")) for r in readings}) != 1:
        raise ConfigError(
            f"{path} has times such as {odd[:40]}, whose order is not clear. Write them like "
            "2027-01-31 14:05:00, or remove that column to keep the order of the rows."
        )
    for record, time in zip(records, readings[0], strict=True):
        record["timestamp"] = time


def _as_a_record(row: dict[str, Any]) -> dict[str, Any]:
    """Give a message's columns the usual names. Any other row is left as it is."""
    found = {key: next((n for n in names if n in row), None) for key, names in _NAMES.items()}
    if not (found["role"] and found["content"]):
        return row
    message = row | {key: row[column] for key, column in found.items() if column}
    message["role"] = message["role"] or "(blank)"
    if name := message.pop("tool_name", None):
        call = {
            "id": message.get("tool_call_id"),
            "name": name,
            "arguments": message.get("arguments"),
        }
        is_a_result = message["role"].lower() in ("tool", "function")
        message |= {"name": name} if is_a_result else {"tool_calls": [call]}
    return message
