"""A run's summary as Markdown, short enough for a pull request's comment."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, TextIO

from spec27_host.records.figures.causes import Cause
from spec27_host.records.figures.summary import Summary
from spec27_host.records.results import Result
from spec27_host.reports import comparison, gate, review, terminal
from spec27_host.reports.commands import Commands
from spec27_host.reports.conversation import conversation_lines
from spec27_host.reports.lines import as_text
from spec27_host.reports.markup import code, code_block, table
from spec27_host.reports.text import counted, short

if TYPE_CHECKING:
    from spec27_host.runs.view import RunView

_MAX_BYTES = 60_000  # GitHub refuses a comment of over 65,536 characters.
_MAX_CAUSES = 20
_MAX_EXAMPLES = 10
_MAX_EXAMPLE_CHARACTERS = 2500
_MAX_GROUPS = 15
_OUTCOME_BY_EXIT_STATUS = {0: "passed", 1: "failed", 3: "undecided"}
_LEFT_OUT = "Some parts are left out, to fit in a comment."


def write_markdown(view: RunView, file: TextIO) -> None:
    """Write a run as Markdown. Any part that would exceed the size limit is left out whole."""
    bytes_left, is_complete = _MAX_BYTES - len(_LEFT_OUT), True
    for part in _parts(view):
        text = f"{part}\n\n"
        if (size := len(text.encode())) <= bytes_left:
            file.write(text)
            bytes_left -= size
        else:
            is_complete = False
    if not is_complete:
        file.write(f"{_LEFT_OUT}\n")


def _parts(view: RunView) -> Iterator[str]:
    """Yield the report's paragraphs and tables, in order of importance."""
    run, summary = view.run, view.summary
    is_cut_short = run.status != "finished" and view.exit_status == 0
    outcome = run.status if is_cut_short else _OUTCOME_BY_EXIT_STATUS[view.exit_status]
    yield f"## Spec27: {code(run.name)} {outcome}"
    yield f"**{terminal.counts_text(summary)}**"
    if view.gate is not None:
        yield " ".join(gate.sentences(view.gate))
    yield from (f"> {code(note, 500)}" for note in run.notes[:10])
    if summary.causes:
        yield "### What did not pass, by cause"
        yield _causes_table(summary.causes)
    if passing := summary.known_failures.now_passing:
        names = ", ".join(map(code, passing[:_MAX_GROUPS]))
        yield f"**Known failures that now pass:** {names}. Remove their `known_failure`."
    yield from review.markdown_parts(view.review)
    if view.gate is not None and view.gate.comparison is not None:
        yield "### This run (B) against the baseline (A)"
        yield from comparison.markdown_parts(view.gate.comparison)
    yield "### Figures"
    figures = [[code(name), code(text, 500)] for name, text in terminal.figures(summary)]
    yield table([["Figure", "Value"], *figures]) if figures else "Nothing was scored."
    yield from _rate_tables(summary)
    yield from _examples(view)
    yield f"Run {code(run.run_id)}"


def _causes_table(causes: list[Cause]) -> str:
    rows = [
        [f"{c.count:,} {c.verdict}", code(c.cause, 200), code(terminal.cases_text(c), 150)]
        for c in causes[:_MAX_CAUSES]
    ]
    if rest := causes[_MAX_CAUSES:]:
        rows.append([f"{sum(c.count for c in rest):,}", counted(len(rest), "other cause"), ""])
    return table([["Conversations", "Cause", "Cases"], *rows])


def _rate_tables(summary: Summary) -> Iterator[str]:
    for title, groups in terminal.rate_groups(summary):
        rows = [
            [code(name), f"{rate.passed:,}", f"{rate.failed:,}", f"{rate.unscored:,}"]
            for name, rate in groups[:_MAX_GROUPS]
        ]
        if more := len(groups[_MAX_GROUPS:]):
            rows.append([f"and {more:,} more", "", "", ""])
        yield table([[title, "Passed", "Failed", "Unscored"], *rows])


def _examples(view: RunView) -> Iterator[str]:
    """Yield an example conversation for each of the largest causes."""
    causes = view.summary.causes[:_MAX_EXAMPLES]
    wanted = {cause.example for cause in causes}
    found: dict[str, Result] = {r.id: r for r in view.results() if r.id in wanted} if wanted else {}
    commands = Commands(view.place, view.specs[0])
    for number, cause in enumerate(causes, 1):
        if cause.example in found:
            lines = conversation_lines(found[cause.example], brief=True, commands=commands)
            transcript = code_block(short(as_text(lines), _MAX_EXAMPLE_CHARACTERS))
            title = f"An example of cause {number}"
            yield f"<details><summary>{title}</summary>\n\n{transcript}\n\n</details>"
