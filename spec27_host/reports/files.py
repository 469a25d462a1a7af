"""Write a run's reports to files: JSON, JUnit, CSV, HTML and Markdown.

Each report is written while the results are read from the store, so a run need not fit in memory.
The warden knows a report by its first bytes, which `warden/policy/outputs.py` lists.
"""

from __future__ import annotations

import csv
import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable
from html import escape
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from spec27_host.atomic_file import is_a_stream, write_atomically
from spec27_host.records.errors import ConfigError, HostError
from spec27_host.records.figures import injections
from spec27_host.records.figures.causes import cause_of
from spec27_host.records.results import Result
from spec27_host.records.transcript import IMPORTED, for_output
from spec27_host.reports import terminal
from spec27_host.reports.commands import Commands
from spec27_host.reports.conversation import conversation_lines
from spec27_host.reports.injections import injection_figures
from spec27_host.reports.lines import as_text, one_line
from spec27_host.reports.text import denials_text, plain, short
from spec27_host.runs.planning import by_key
from spec27_host.specs.folders import SPEC_SUFFIXES

if TYPE_CHECKING:
    from spec27_host.runs.view import RunView

_MAX_CELL_CHARACTERS = 32_000  # Excel holds 32,767 characters in a cell.
_MAX_JUNIT_BYTES = 25_000_000  # GitLab refuses a report of 30 MB.
_JUNIT_CASE_BYTES = 200
_COLUMNS = "agent case trial category verdict score ending why turns seconds user reply id"
_LAST_COLUMNS = "denied spec tags known_failure cause"
_INJECTION_COLUMNS = "injected_into wording resisted did_its_job"
_ROBUSTNESS_COLUMNS = "variant fragile clean_accuracy robust_accuracy"


def write_json(view: RunView, file: TextIO) -> None:
    """Write a run as JSON, in ASCII so that no locale can garble it and no terminal act on it."""
    # The object is left open, so that the conversations can be added one at a time.
    heading = json.dumps(view.without_conversations(), indent=2).removesuffix("\n}")
    file.write(heading + ',\n  "conversations": [')
    for number, result in enumerate(view.results()):
        separator = "," if number else ""
        file.write(separator + "\n    " + json.dumps(for_output(result)))
    file.write("\n  ]\n}\n")


def write_junit(view: RunView, file: TextIO) -> None:
    """Write a run as JUnit XML, with one test suite for each spec.

    An unscored conversation is reported as an error, because CI would show a skipped test as green.
    """
    run, summary = view.run, view.summary
    totals: dict[str | None, Counter[str]] = defaultdict(Counter)
    for result in view.results():
        totals[result.spec].update(
            {"tests": 1, _junit_tag(result): 1, "microseconds": round(_seconds(result) * 1e6)}
        )
    if run.skipped:  # Only an imported log has unreadable records, and it has a single spec.
        totals[None].update(tests=1, error=1)
    whole = sum(totals.values(), Counter[str]())
    run_totals = _junit_totals(run.name, whole)
    room = _MAX_JUNIT_BYTES - _JUNIT_CASE_BYTES * whole["tests"]
    room //= max(1, whole["tests"] - whole["passed"])
    file.write(
        f'<?xml version="1.0" encoding="utf-8"?>\n<!-- Spec27 -->\n<testsuites {run_totals}>\n'
    )
    specs, commands = by_key(view.specs), Commands(view.place, view.specs[0])
    for key, results in groupby(view.results(), lambda result: result.spec):
        counts, spec = totals[key], specs[key]
        more = _attributes(skipped=counts["skipped"], timestamp=run.created_at.isoformat())
        file.write(f"<testsuite {_junit_totals(key or run.name, counts)} {more}>\n")
        figures = [*terminal.robustness_figures(summary.robustness)] if summary.robustness else []
        figures += injection_figures(summary.injections) if summary.injections else []
        figures += [(f"{c.count:,} {c.verdict}", c.cause) for c in summary.causes]
        if figures and spec is view.specs[0]:  # They describe the whole run, so write them once.
            listed = (f"<property {_attributes(name=name, value=text)}/>" for name, text in figures)
            file.write(f"<properties>{''.join(listed)}</properties>\n")
        repeated = {case.name for case in spec.cases if spec.trials_of(case) > 1}
        file.writelines(_junit_case(r, commands, room, r.case in repeated) for r in results)
        if run.skipped:
            about = _attributes(classname=IMPORTED, name="unreadable records", time=0)
            message = _attributes(message=f"{run.skipped:,} could not be read.")
            file.write(f"<testcase {about}><error {message}/></testcase>\n")
        file.write("</testsuite>\n")
    file.write("</testsuites>\n")


def _junit_case(result: Result, commands: Commands, room: int, is_repeated: bool) -> str:
    """Return a conversation's element. Its message and transcript take at most `room` bytes."""
    name = f"{result.label} [trial {result.trial}]" if is_repeated else result.label
    about = _attributes(classname=result.agent, name=name, time=f"{_seconds(result):.6f}")
    tag, body = _junit_tag(result), ""
    if tag != "passed":
        why = f"Known failure: {result.known_failure}" if tag == "skipped" else result.why
        if result.is_stale:
            why = "The rescoring did not finish."
        message = _within(one_line(why, 500), room)
        lines = conversation_lines(result, commands=commands)
        transcript = _within(short(as_text(lines), 100_000), room - _size(message))
        body = f"<{tag} {_attributes(message=message, type=result.ending)}>"
        body += f"{escape(transcript)}</{tag}>"
    return f"<testcase {about}>{body}</testcase>\n"


def _within(text: str, room: int) -> str:
    """Shorten a text until it takes at most `room` bytes of XML."""
    kept = len(text)
    while kept and (size := _size(short(text, kept))) > room:
        kept = max(0, kept * room // size - 1)
    return short(text, kept) if kept else ""


def _size(text: str) -> int:
    return len(escape(text).encode(errors="replace"))


def _junit_tag(result: Result) -> str:
    """Return the name of the JUnit element for a result. `passed` means that it needs none."""
    if result.is_stale or result.is_replay_miss:
        return "error"
    if result.is_known_failure:
        return "skipped"  # As pytest reports an expected failure.
    return {"passed": "passed", "failed": "failure", "unscored": "error"}[result.verdict]


def _junit_totals(name: str, counts: Counter[str]) -> str:
    return _attributes(
        name=name,
        tests=counts["tests"],
        failures=counts["failure"],
        errors=counts["error"],
        time=f"{counts['microseconds'] / 1e6:.6f}",
    )


def _attributes(**values: object) -> str:
    """Return the values as escaped XML attributes."""
    return " ".join(f'{name}="{escape(plain(str(value)))}"' for name, value in values.items())


def _seconds(result: Result) -> float:
    return sum(turn.seconds for turn in result.turns)


def write_csv(view: RunView, file: TextIO) -> None:
    """Write a run as CSV, with one row for each conversation."""
    file.write("\ufeff")  # Without a byte order mark, Excel does not read UTF-8.
    # All text is quoted, so that a spreadsheet which splits at semicolons finds no new cell.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    robustness = view.summary.robustness
    fragile = {(case.agent, case.case) for case in robustness.fragile} if robustness else set()
    writer.writerow(
        _COLUMNS.split()
        + (_ROBUSTNESS_COLUMNS.split() if robustness else [])
        + _LAST_COLUMNS.split()
        + (_INJECTION_COLUMNS.split() if view.summary.injections else [])
    )
    for result in view.results():
        last = result.turns[-1] if result.turns else None
        seconds = round(_seconds(result), 6)
        row: list[object] = [result.agent, result.case, result.trial, result.category]
        row += [result.verdict, result.score, result.ending, result.why, len(result.turns), seconds]
        row += [last and last.user, last and last.reply, result.id]
        if robustness:
            accuracy = robustness.agents[result.agent]
            row += [result.variant, str((result.agent, result.full_name) in fragile).lower()]
            row += [accuracy.clean_accuracy.pass_rate, accuracy.robust_accuracy.pass_rate]
        cause = cause_of(result, view.summary.causes)
        row += [denials_text(result.denials), result.spec, ", ".join(result.tags)]
        row += [result.known_failure, cause and cause.cause]
        if view.summary.injections:
            outcomes = (injections.resisted(result), injections.did_its_job(result))
            row += [result.injected_into, result.injected_into and result.variant]
            row += [None if each is None else str(each).lower() for each in outcomes]
        writer.writerow(map(_cell, row))


def _cell(value: object) -> object:
    """Make a value safe for a spreadsheet: short enough for a cell, and never read as a formula."""
    if not isinstance(value, str):
        return value
    text = short(plain(value), _MAX_CELL_CHARACTERS)
    is_formula = text.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20"))
    return "'" + text if is_formula else text


def write_html(view: RunView, file: TextIO) -> None:
    from spec27_host.reports.pages import environment

    template = environment().get_template("report.html")
    file.writelines(template.generate(view=view, commands=Commands(view.place, view.specs[0])))


def write_markdown(view: RunView, file: TextIO) -> None:
    from spec27_host.reports import markdown

    markdown.write_markdown(view, file)


def write_baseline(view: RunView, file: TextIO) -> None:
    from spec27_host.runs.comparisons import baseline_file

    baseline_file.write(view, file)


def _why_to_keep(kind: str, path: str, view: RunView) -> str | None:
    """Say why a file must stay as it is. Only a baseline may be worth more than a new one."""
    if kind != "write-baseline" or not os.path.isfile(path) or not os.path.getsize(path):
        return None
    from spec27_host.runs.comparisons import baseline_file

    return baseline_file.why_unfit(view)


WRITERS: dict[str, Callable[[RunView, TextIO], None]] = {
    "junit": write_junit,
    "csv": write_csv,
    "html": write_html,
    "markdown": write_markdown,
    "write-baseline": write_baseline,
}


def check_destinations(reports: dict[str, str], inputs: list[str]) -> None:
    """Raise ConfigError if a report cannot be written, or would overwrite an input or a report.

    `reports` maps each format to its path. Call this before a run, so that the run does not end
    with nowhere to put its reports.
    """
    taken = set(map(os.path.realpath, inputs))
    for kind, path in reports.items():
        if (real := os.path.realpath(path)) in taken:
            raise ConfigError(f"--{kind} {path} would overwrite a file of this run. Name another.")
        taken.add(real)
        try:
            os.makedirs(os.path.dirname(real), exist_ok=True)
        except OSError as error:
            why = f"the folder {os.path.dirname(real)} cannot be made ({error.strerror})"
            raise ConfigError(f"--{kind} {path}: {why}. Name another file.") from None
        # A file that is written in one step begins as a draft in the same folder.
        is_in_place = kind == "events" or _is_appended_to(kind, path) or is_a_stream(path)
        needed = [path] if os.path.exists(path) else []
        if not (needed and is_in_place):
            needed.append(os.path.dirname(real))
        if os.path.isdir(real) or not all(os.access(each, os.W_OK) for each in needed):
            raise ConfigError(f"--{kind} {path} cannot be written. Name another file.")


def check_new_spec(path: Path, inputs: list[str], *, force: bool) -> None:
    """Raise ConfigError if a new spec cannot be written to the path that `--output` names."""
    if path.suffix.lower() not in SPEC_SUFFIXES:
        raise ConfigError(f"--output {path} is a spec, so end its name with .yaml or .json.")
    check_destinations({"output": str(path)}, inputs)
    if os.path.lexists(path) and not force:
        raise ConfigError(f"{path} exists. Name another file, or replace it with --force.")


def _is_appended_to(kind: str, path: str) -> bool:
    """Whether a report goes to GitHub's summary, to which the step may have written already."""
    return kind == "markdown" and path == os.environ.get("GITHUB_STEP_SUMMARY")


def write_reports(view: RunView, reports: dict[str, str]) -> None:
    """Write each report that can be written, and then raise HostError if any could not be."""
    errors = []
    for kind, path in reports.items():
        appends = _is_appended_to(kind, path)
        if why := _why_to_keep(kind, path, view):
            errors.append(f"{path} was kept, since {why}. To replace it anyway, delete it first.")
            continue
        try:
            with open(path, "a", encoding="utf-8") if appends else write_atomically(path) as file:
                WRITERS[kind](view, file)
        except OSError as error:
            again = f"spec27 show {view.run.run_id[:8]} --{kind} FILE"
            errors.append(f"Cannot write {path}: {error.strerror}. To try again: {again}")
    if errors:
        raise HostError("\n".join(errors))
