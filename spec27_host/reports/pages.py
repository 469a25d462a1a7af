"""The templates of HTML pages. All that they insert is escaped."""

import json

import jinja2

from spec27_host.reports import comparison, gate, terminal
from spec27_host.reports.text import duration, plain, state_notes, step_notes, turn_notes


def environment(*more: jinja2.BaseLoader) -> jinja2.Environment:
    pages = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*more, jinja2.PackageLoader("spec27_host.reports")]),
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
        "as_json": lambda value: json.dumps(value, indent=1, ensure_ascii=False),
        "one_line": terminal.one_line,
        "outcome": terminal.outcome,
        "figures": terminal.figures,
        "reads_advice": terminal.reads_advice,
        "cases_text": terminal.cases_text,
        "gate_sentences": gate.sentences,
        "headline": comparison.headline,
        "reopening_command": terminal.reopening_command,
        "percent": "{:.1%}".format,
    }
    return pages
