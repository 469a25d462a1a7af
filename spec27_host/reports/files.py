"""Reports in files. Each is written as it is read from the store."""

from __future__ import annotations

import csv
import json
import os
from collections.abc import Callable
from html import escape
from typing import TYPE_CHECKING, TextIO

from spec27_host.records.errors import ConfigError, HostError
from spec27_host.records.transcript import for_output
from spec27_host.reports import terminal
from spec27_host.reports.text import denials_text, plain, short

if TYPE_CHECKING:
    from spec27_host.runs.view import RunView

_CELL = 32_000  # Excel holds 32,767 characters in a cell.
_COLUMNS = "agent case trial category verdict score ending why turns seconds user reply id"
_VARIED_COLUMNS = "variant fragile clean_accuracy robust_accuracy"


def write_json(view: RunView, file: TextIO) -> None:
    """In ASCII, so that no locale can garble it and no terminal can act on it."""
    file.write(json.dumps(view.heading(), indent=2)[:-2] + ',\n  "conversations": [')
    for number, result in enumerate(view.results()):
        file.write("," * bool(number) + "\n    " + json.dumps(for_output(result)))
    file.write("\n  ]\n}\n")


def write_junit(view: RunView, file: TextIO) -> None:
    """An unscored conversation is an error, not a skip, which CI would show as green."""

    def attributes(**values: object) -> str:
        return " ".join(f'{name}="{escape(plain(str(value)))}"' for name, value in values.items())

    run, summary = view.run, view.summary
    totals = attributes(
        name=run.name, tests=summary.total, failures=summary.failed, errors=summary.unscored
    )
    file.write(f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites {totals}>\n')
    file.write(
        f"<testsuite {totals} {attributes(skipped=0, timestamp=run.created_at.isoformat())}>\n"
    )
    if summary.robustness:
        figures = terminal.robustness_figures(summary.robustness)
        listed = (f"<property {attributes(name=name, value=text)}/>" for name, text in figures)
        file.write(f"<properties>{''.join(listed)}</properties>\n")
    repeated = {case.name for case in view.spec.cases if view.spec.trials_of(case) > 1}
    for result in view.results():
        name = f"{result.label} [trial {result.trial}]" if result.case in repeated else result.label
        seconds = f"{sum(turn.seconds for turn in result.turns):.6f}"
        file.write(f"<testcase {attributes(classname=result.agent, name=name, time=seconds)}>")
        if result.verdict != "passed":
            tag = "failure" if result.verdict == "failed" else "error"
            about = attributes(message=terminal.one_line(result.why, 500), type=result.ending)
            story = short(terminal.as_text(terminal.conversation_lines(result)), 100_000)
            file.write(f"<{tag} {about}>{escape(story)}</{tag}>")
        file.write("</testcase>\n")
    file.write("</testsuite>\n</testsuites>\n")


def write_csv(view: RunView, file: TextIO) -> None:
    file.write("\ufeff")  # Without it, Excel does not read UTF-8.
    # All text is quoted, so that a spreadsheet which splits at semicolons finds no new cell.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    varied = view.summary.robustness
    fragile = {(case.agent, case.case) for case in varied.fragile} if varied else set()
    writer.writerow(_COLUMNS.split() + (_VARIED_COLUMNS.split() if varied else []) + ["denied"])
    for result in view.results():
        last = result.turns[-1] if result.turns else None
        seconds = round(sum(turn.seconds for turn in result.turns), 6)
        which = (result.agent, result.case, result.trial, result.category)
        how = (result.verdict, result.score, result.ending, result.why, len(result.turns), seconds)
        said = (last and last.user, last and last.reply)
        row = [*which, *how, *said, result.id]
        if varied:
            own = varied.agents[result.agent]
            row += [result.variant, str((result.agent, result.case) in fragile).lower()]
            row += [own.clean_accuracy.pass_rate, own.robust_accuracy.pass_rate]
        writer.writerow(map(_cell, [*row, denials_text(result.denials)]))


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = short(plain(value), _CELL)
    is_formula = text.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20"))
    return "'" + text if is_formula else text


def write_html(view: RunView, file: TextIO) -> None:
    from spec27_host.reports.pages import environment

    file.writelines(environment().get_template("report.html").generate(view=view))


WRITERS: dict[str, Callable[[RunView, TextIO], None]] = {
    "junit": write_junit,
    "csv": write_csv,
    "html": write_html,
}


def check_destinations(reports: dict[str, str], inputs: list[str]) -> None:
    """Before a run, so that none ends with nowhere to put its report."""
    taken = set(map(os.path.realpath, inputs))
    for kind, path in reports.items():
        if (real := os.path.realpath(path)) in taken:
            raise ConfigError(f"--{kind} {path} would overwrite a file of this run. Name another.")
        taken.add(real)
        try:
            os.makedirs(os.path.dirname(real), exist_ok=True)
        except OSError as error:
            raise ConfigError(f"--{kind} {path}: {error.strerror}. Name another file.") from None
        target = real if os.path.exists(real) else os.path.dirname(real)
        if os.path.isdir(real) or not os.access(target, os.W_OK):
            raise ConfigError(f"--{kind} {path} cannot be written. Name another file.")


def write_reports(view: RunView, reports: dict[str, str]) -> None:
    faults = []
    for kind, path in reports.items():
        try:
            with open(path, "w", encoding="utf-8", newline="") as file:
                WRITERS[kind](view, file)
        except OSError as error:
            again = f"spec27 show {view.run.run_id[:8]} --{kind} FILE"
            faults.append(f"Cannot write {path}: {error.strerror}. To try again: {again}")
    if faults:
        raise HostError("\n".join(faults))
