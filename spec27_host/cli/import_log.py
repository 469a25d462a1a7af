"""`spec27 import`."""

from contextlib import closing
from pathlib import Path
from typing import Any

from spec27_host.cli import flags, gate_flags, output
from spec27_host.cli.flags import argument, option
from spec27_host.cli.gate_flags import GateFlags
from spec27_host.records.errors import ConfigError
from spec27_host.store.place import Place

_PROBLEMS_SHOWN = 20


def import_log(
    path: Path = argument(
        "FILE", "A log of chat conversations or of trace spans, in JSON, JSON Lines or CSV."
    ),
    spec_path: str | None = option(
        "SPEC",
        "Score the conversations with the checks that this spec applies to all of its cases.",
        "--spec",
    ),
    cases_path: Path | None = option(
        "FILE",
        "Also write the conversations to this file, as a spec of scripted cases.",
        "--output",
        "-o",
    ),
    force: bool = flags.FORCE,
    as_json: bool = flags.JSON,
    store: str | None = flags.STORE,
    chosen: dict[str, Any] = flags.run_options(
        "workspace concurrency model judge_model token_budget"
    ),
    reports: dict[str, str] = flags.REPORTS,
    gate: GateFlags = gate_flags.ONLY_MIN_PASS_RATE,
) -> None:
    """Store logged conversations as a run, and score them.

    No agent runs. The replies in the log are what is scored.
    """
    from spec27_host.authoring.importing import cases, storing
    from spec27_host.authoring.importing.log import Log
    from spec27_host.cli.driver import drive
    from spec27_host.loading import load_spec
    from spec27_host.reports import files
    from spec27_host.runs.planning import Choices

    if gate.min_pass_rate is not None and spec_path is None:
        raise ConfigError("--min-pass-rate needs checks to score by. Add --spec SPEC.")
    shared = None if spec_path is None else load_spec(spec_path, shared_only=True)
    inputs = [str(path), *(shared.inputs if shared else [])]
    files.check_destinations(reports, inputs)
    if cases_path is not None:
        files.check_new_spec(cases_path, [*inputs, *reports.values()], force=force)
    with closing(Log(path)) as log:
        for problem in log.problems[:_PROBLEMS_SHOWN]:
            output.note(f"warning: {problem} It is skipped.")
        if log.skipped > _PROBLEMS_SHOWN:
            output.note(f"warning: {log.skipped - _PROBLEMS_SHOWN:,} more records are skipped.")
        spec = storing.spec_for(log, shared, Choices(**chosen))
        if cases_path is not None:
            output.note(" ".join(cases.write_cases(cases_path, log, shared)))
        drive(
            lambda _, opened: storing.store_log(opened(), log, spec, list(reports.values())),
            Place(store),
            reports,
            as_json=as_json,
            subject=[spec],
            gate_flags=gate,
        )
