"""A run's verdicts as a grid of cases by agents and trials."""

from collections.abc import Iterable
from typing import NamedTuple

from spec27_host.records.results import Result
from spec27_host.records.transcript import IMPORTED

MAX_TRIALS_SHOWN = 20
_MAX_ROWS_IN_A_REPORT = 500


class Cell(NamedTuple):
    """One conversation in the grid."""

    trial: int
    state: str
    """A verdict, `known_failure`, `unfinished` or `not_run`."""
    link: str | None


class GridRow(NamedTuple):
    """One case in the grid."""

    label: str
    cells: dict[str, list[Cell]]
    """The cells of each agent."""
    more_trials: int = 0
    """The number of trials that are not shown."""


def state_of(result: Result) -> str:
    """Return a result's verdict, or else `known_failure`, `unfinished` or `not_run`."""
    if result.ending is None:
        return "unfinished"
    if result.is_known_failure:
        return "known_failure"
    return "not_run" if result.reason == "not_run" else result.verdict


def grid_of(results: Iterable[Result]) -> list[GridRow]:
    """Return the grid of an HTML report. Each cell links to its conversation in the same file."""
    rows: dict[str, GridRow] = {}
    for result in results:
        is_full = len(rows) == _MAX_ROWS_IN_A_REPORT and result.label not in rows
        if is_full or result.reason == IMPORTED:
            break
        row = rows.setdefault(result.label, GridRow(result.label, {}))
        if result.trial < MAX_TRIALS_SHOWN:
            cell = Cell(result.trial, state_of(result), f"#{result.id}")
            row.cells.setdefault(result.agent, []).append(cell)
        else:
            rows[result.label] = row._replace(more_trials=result.trial + 1 - MAX_TRIALS_SHOWN)
    return list(rows.values())
