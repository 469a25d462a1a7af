"""A run that is over, as a comparison reads it: from the store, or from a file."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from spec27_host.records.errors import ConfigError
from spec27_host.records.figures.case_totals import Totals, totals_of
from spec27_host.records.figures.summary import Summary
from spec27_host.records.results import Result
from spec27_host.runs.comparisons.baseline_file import Baseline
from spec27_host.runs.pairing import CaseDigest
from spec27_host.runs.view import RunView
from spec27_host.store import upgrading
from spec27_host.textfile import read_text

_MAX_MEGABYTES = 2048
_REMEDY = "Write it with: spec27 run SPEC --write-baseline FILE"


class PlayedRun(NamedTuple):
    """What a comparison needs of a run."""

    run_id: str
    name: str
    agents: list[str]
    totals: Callable[[], Totals]
    case_digests: list[CaseDigest]
    """Empty for a file from an earlier release, whose cases are known only by name."""
    results: Callable[[], Iterable[Result]]
    is_stored: bool
    is_replay: bool
    is_selection: bool
    summary: Callable[[], Summary] | None = None
    """Returns the figures of all the run's agents together, if it is a stored run."""


class _RunFile(msgspec.Struct):
    format: int
    run_id: str
    name: str
    agents: list[str]
    conversations: list[msgspec.Raw]
    case_digests: list[CaseDigest] = []
    is_replay: bool | None = None
    is_selection: bool = False


def from_view(view: RunView) -> PlayedRun:
    return PlayedRun(
        run_id=view.run.run_id,
        name=view.run.name,
        agents=view.run.agents,
        totals=lambda: view.totals,
        case_digests=view.case_digests,
        results=view.results,
        is_stored=True,
        is_replay=view.is_replay,
        is_selection=view.is_selection,
        summary=lambda: view.summary,
    )


def from_file(path: str) -> PlayedRun:
    """Read a run from a file. Raises ConfigError unless `--write-baseline` or `--json` wrote it."""
    text = read_text(Path(path), "run", _MAX_MEGABYTES)
    if not text.strip():
        raise ConfigError(f"{path} is empty. {_REMEDY}, to another file than the baseline.")
    try:
        if "spec27_baseline" in msgspec.json.decode(text, type=dict[str, msgspec.Raw]):
            return _from_a_baseline(msgspec.json.decode(text, type=Baseline))
        file = msgspec.json.decode(text, type=_RunFile)
        if file.format != 1:
            raise ConfigError(f"{path} has format {file.format}. Upgrade Spec27 to read it.")
        results = [_without_steps(upgrading.decode_result(each)) for each in file.conversations]
    except (msgspec.DecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not the JSON of a run ({error}). {_REMEDY}") from None
    return PlayedRun(
        run_id=file.run_id,
        name=file.name,
        agents=file.agents,
        totals=cache(lambda: totals_in(results)),
        case_digests=file.case_digests,
        results=lambda: results,
        is_stored=False,
        is_replay=upgrading.was_a_replay(results) if file.is_replay is None else file.is_replay,
        is_selection=file.is_selection,
    )


def _from_a_baseline(file: Baseline) -> PlayedRun:
    results = [each.as_result() for each in file.conversations]
    return PlayedRun(
        run_id="baseline",
        name=file.name,
        agents=file.agents,
        totals=cache(lambda: totals_in(results)),
        case_digests=file.case_digests,
        results=lambda: results,
        is_stored=False,
        is_replay=False,
        is_selection=False,
    )


def totals_in(results: list[Result]) -> Totals:
    return totals_of(results, any(result.verdict == "unscored" for result in results))


def _without_steps(result: Result) -> Result:
    """Drop a result's steps and its turns' logs, which a comparison does not read."""
    turns = [msgspec.structs.replace(turn, steps=[], logs="") for turn in result.turns]
    return msgspec.structs.replace(result, turns=turns, steps=[])
