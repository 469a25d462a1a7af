"""A run that is over, as a comparison reads it: from the store, or from a file of `--json`."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from spec27_host.records.errors import ConfigError
from spec27_host.records.results import Result
from spec27_host.runs.pairing import CaseDigest
from spec27_host.runs.view import RunView
from spec27_host.store import upgrading
from spec27_host.textfile import read_text

_MAX_MEGABYTES = 2048
_REMEDY = "Write it with: spec27 run SPEC --json > FILE"


class PlayedRun(NamedTuple):
    """What a comparison needs of a run."""

    run_id: str
    name: str
    agents: list[str]
    has_unscored: bool
    case_digests: list[CaseDigest]
    """Empty for a file from an earlier release, whose cases are known only by name."""
    results: Callable[[], Iterable[Result]]
    is_stored: bool


class _RunFile(msgspec.Struct):
    format: int
    run_id: str
    name: str
    agents: list[str]
    conversations: list[msgspec.Raw]
    case_digests: list[CaseDigest] = []


def from_view(view: RunView) -> PlayedRun:
    run, has_unscored = view.run, view.summary.unscored > 0
    return PlayedRun(
        run.run_id, run.name, run.agents, has_unscored, view.case_digests, view.results, True
    )


def from_file(path: str) -> PlayedRun:
    """Read a run from a file. Raises ConfigError unless `run` or `show` wrote it with `--json`."""
    text = read_text(Path(path), "run", _MAX_MEGABYTES)
    if not text.strip():
        raise ConfigError(f"{path} is empty. {_REMEDY}, to another file than the baseline.")
    try:
        file = msgspec.json.decode(text, type=_RunFile)
        if file.format != 1:
            raise ConfigError(f"{path} has format {file.format}. Upgrade Spec27 to read it.")
        results = [_without_steps(upgrading.decode_result(each)) for each in file.conversations]
    except (msgspec.DecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not the JSON of a run ({error}). {_REMEDY}") from None
    has_unscored = any(result.verdict == "unscored" for result in results)
    return PlayedRun(
        file.run_id, file.name, file.agents, has_unscored, file.case_digests, lambda: results, False
    )


def _without_steps(result: Result) -> Result:
    """Drop a result's steps and its turns' logs, which a comparison does not read."""
    turns = [msgspec.structs.replace(turn, steps=[], logs="") for turn in result.turns]
    return msgspec.structs.replace(result, turns=turns, steps=[])
