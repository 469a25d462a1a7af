"""Set up the Jinja templates of the HTML report and the server's pages."""

import time
from datetime import UTC, datetime

import jinja2

from spec27_host.records.results import Wait
from spec27_host.reports import comparison, gate, grid, terminal, timeline
from spec27_host.reports.conversation import outcome
from spec27_host.reports.lines import one_line
from spec27_host.reports.text import counted, duration, plain, state_notes, step_notes, turn_notes


def environment(*extra_loaders: jinja2.BaseLoader) -> jinja2.Environment:
    """Return a Jinja environment with the report's templates and filters. It escapes all values."""
    pages = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*extra_loaders, jinja2.PackageLoader("spec27_host.reports")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "plain": plain,
        "duration": duration,
        "notes": turn_notes,
        "state_notes": state_notes,
        "step_notes": step_notes,
        "counted": counted,
        "logs": timeline.without_colours,
        "shown_turns": timeline.shown_turns,
        "branch_tree": timeline.branch_tree,
        "state": grid.state_of,
        "grid": grid.grid_of,
        "outcome_text": comparison.outcome_text,
        "time_left": _time_left,
        "number": "{:,}".format,
        "clock": _clock,
        "one_line": one_line,
        "outcome": outcome,
        "figures": terminal.figures,
        "reads_advice": terminal.reads_advice,
        "cases_text": terminal.cases_text,
        "gate_sentences": gate.sentences,
        "headline": comparison.headline,
        "percent": "{:.1%}".format,
    }
    return pages


def _clock(moment: float, form: str = "%H:%M:%S") -> str:
    return datetime.fromtimestamp(moment, UTC).strftime(f"{form} UTC")


def _time_left(wait: Wait) -> str:
    seconds = max(0, round(wait.since + wait.timeout - time.time()))
    return f"{seconds} s left" if seconds < 120 else f"{seconds // 60} min left"
