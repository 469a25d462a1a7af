"""Show a comparison of two runs, A and B, in a terminal or as Markdown."""

from collections.abc import Callable, Iterator

from spec27_host.records.figures.comparison import Comparison, Outcome, Row, Side
from spec27_host.records.figures.rises import Rise
from spec27_host.reports.lines import Lines, one_line
from spec27_host.reports.markup import code, table
from spec27_host.reports.text import counted, duration, plain

_CHANGE_ORDER = ("newly_failing", "worse", "newly_passing", "better", "unscored")
_MAX_ROWS = 50
_MAX_NAMES = 10
_MEAN = "Mean over cases"
_STYLES = {"regression": "red", "improvement": "green", "unscored": "yellow"}
_FORMATTERS: dict[str, Callable[[float], str]] = {
    "tokens": "{:,.0f}".format,
    "cost": "{:.6f}".format,
    "latency": duration,
}
Quote = Callable[[str], str]
"""Makes a name or a reason safe to show in the output's format."""


def lines(found: Comparison) -> Lines:
    """Yield a comparison as styled lines for a terminal."""
    for rows in _tables(found, lambda text: plain(one_line(text, 80))):
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for number, row in enumerate(rows):
            style = "dim" if number == 0 else None
            yield "  ".join(map(str.ljust, row, widths)).rstrip(), style
        yield "", None
    yield from ((note, None) for note in _notes(found, one_line))
    yield headline(found), _STYLES.get(found.verdict, "bold")


def markdown(found: Comparison) -> Lines:
    """Yield a comparison as one unstyled piece of Markdown."""
    yield "\n\n".join(markdown_parts(found)), None


def markdown_parts(found: Comparison) -> Iterator[str]:
    """Yield a comparison's paragraphs and tables, as Markdown."""
    yield f"**{headline(found)}**"
    yield from map(table, _tables(found, code))
    yield from _notes(found, code)


def headline(found: Comparison) -> str:
    """Return the comparison's conclusion, with the change in the pass rate."""
    if found.difference is None:
        start = "Regression, although no" if found.verdict == "regression" else "No"
        return f"{start} case was scored on both sides."
    interval = ""
    if found.interval is not None:
        interval = " (95% interval {:+.1f} to {:+.1f})".format(*(100 * x for x in found.interval))
    figures = (
        f"pass rate changed by {100 * found.difference:+.1f} points{interval}, "
        f"over {counted(found.compared, 'case')}."
    )
    if found.verdict == "unscored":
        return f"Undecided: what is unscored in B may hide a regression. In the rest, the {figures}"
    if found.is_replay:
        verdict = "No change" if found.verdict == "no_clear_change" else found.verdict.capitalize()
        return f"{verdict}: the {figures} B is a replay, so nothing in it is chance."
    if found.verdict == "no_clear_change" and (failing := len(found.newly_failing)):
        verb = "fails" if failing == 1 else "fail"
        return (
            f"{counted(failing, 'case')} newly {verb}. {_why_not_a_regression(found)} The {figures}"
        )
    return f"{found.verdict.replace('_', ' ').capitalize()}: the {figures}"


def _why_not_a_regression(found: Comparison) -> str:
    """Explain why newly failing cases are not called a regression, and what would settle it."""
    trials = min(min(r.a.scored, r.b.scored) for r in found.cases if r.change == "newly_failing")
    trials_text = "one trial" if trials == 1 else f"{trials} trials"
    remedy = (
        f"The same rates with --trials {found.trials_to_tell} on both sides would be a regression"
        if found.trials_to_tell
        else "More --trials on both sides would show whether they fail every time"
    )
    return (
        f"With {trials_text} on each side, that could be chance. {remedy}. "
        "--strict fails on any newly failing case."
    )


def _rise_text(rise: Rise) -> str:
    """Describe how one measure compares with its `--max-rise` limit."""
    name, limit = rise.measure.capitalize(), f"the limit of {rise.limit * 100:+g}%"
    if rise.a is None or rise.b is None:
        return f"{name}: cannot be checked against {limit}. {rise.reason}"
    before, after = map(_FORMATTERS[rise.measure], (rise.a, rise.b))
    change = "" if rise.rise is None else f" ({rise.rise:+,.1%})"
    if rise.passed is None:
        outcome = "which cannot be checked against"
    else:
        outcome = "within" if rise.passed else "over"
    figures = f"from {before} to {after} in a conversation{change}"
    return f"{name}: {figures}, {outcome} {limit}. {rise.reason}".strip()


def changed_rows(found: Comparison) -> list[Row]:
    """Return the cases that changed or are unscored, with the newly failing cases first."""
    return [row for change in _CHANGE_ORDER for row in found.cases if row.change == change]


def totals(found: Comparison, quote: Quote) -> list[list[str]]:
    """Return a table of the two sides' figures. Its first row is the header."""
    roles = sorted(found.a.usage.keys() | found.b.usage.keys())
    labels = ["", "Run", "Agent", "Pass rate", _MEAN, "Median turn", "95% of turns"]
    labels += [f"Tokens, {role}" for role in roles]
    a, b = (_column(side, roles, quote) for side in (found.a, found.b))
    rows = [list(row) for row in zip(labels, ["A", *a], ["B", *b], strict=True)]
    # The mean over cases differs from the pass rate only if cases have different numbers of trials.
    differs = any(side.mean_over_cases != side.pass_rate for side in (found.a, found.b))
    return [row for row in rows if differs or row[0] != _MEAN]


def _tables(found: Comparison, quote: Quote) -> Iterator[list[list[str]]]:
    """Yield the table of totals, and then the table of changed cases if there are any."""
    yield totals(found, quote)
    body = [
        [
            row.change.replace("_", " "),
            quote(row.case),
            outcome_text(row.a),
            outcome_text(row.b),
            quote(row.b.why),
        ]
        for row in changed_rows(found)[:_MAX_ROWS]
    ]
    if body:
        yield [["Change", "Case", "A", "B", "Why B fails"], *body]


def _column(side: Side, roles: list[str], quote: Quote) -> list[str]:
    """Return one side's column of the table of totals."""
    latency = side.latency
    return [
        side.run_id[:8],
        quote(", ".join(side.agents)),
        *("-" if x is None else f"{x:.1%}" for x in (side.pass_rate, side.mean_over_cases)),
        *([duration(latency.median), duration(latency.p95)] if latency else ["-", "-"]),
        *(f"{side.usage[role].tokens:,}" if role in side.usage else "-" for role in roles),
    ]


def outcome_text(outcome: Outcome) -> str:
    """Describe how one side did on one case, as in `2 of 3, 1.2 s, 480 tokens`."""
    if not outcome.scored:
        return "unscored"
    tokens = f", {outcome.tokens:,.0f} tokens" if outcome.tokens else ""
    seconds = f", {duration(outcome.seconds)}" if outcome.seconds else ""  # A baseline has none.
    return f"{outcome.passed} of {outcome.scored}{seconds}{tokens}"


def _notes(found: Comparison, quote: Quote) -> Iterator[str]:
    """Yield the sentences that follow the tables."""
    more = len(changed_rows(found)) - _MAX_ROWS
    failing, passing = len(found.newly_failing), len(found.newly_passing)
    rest = f" --json has {counted(more, 'more change')}." if more > 0 else ""
    yield f"{failing:,} newly failing, {passing:,} newly passing.{rest}"
    yield from losses(found, quote)
    for side, names in (("A", found.only_in_a), ("B", found.only_in_b)):
        if names:
            yield f"{len(names):,} only in {side}, and not compared: {_listed(names, quote)}"
    if found.gone:
        yield (
            f"Of those in A, {len(found.gone):,} passed. If you removed them on purpose, write the "
            "baseline again. To run only some cases, choose them with --case or --tag."
        )
    if found.unscored:
        verb = "is" if found.unscored == 1 else "are"
        yield f"{counted(found.unscored, 'conversation')} {verb} unscored or unrated, and left out."
    if known := sum(row.change == "known_failure" for row in found.cases):
        yield f"Left out of the pass rates, as known failures in B: {counted(known, 'case')}."
    yield from map(_rise_text, found.rises)
    failure = next((row.b.failure for row in changed_rows(found) if row.b.failure), None)
    if failure and found.b.stored:
        yield f"To look into one: {quote(f'spec27 show {failure[:8]}')}"


def losses(found: Comparison, quote: Quote) -> Iterator[str]:
    """Yield a sentence for each loss that the table of changed cases does not show."""
    shown = set(found.newly_failing)
    checks = [each for each in found.newly_failing_checks if each.case not in shown]
    for each in checks[:_MAX_NAMES]:
        yield f"In {quote(each.case)}, this passed in A and fails in B: {quote(each.check)}"
    if more := len(checks[_MAX_NAMES:]):
        yield f"--json has {counted(more, 'more newly failing check')}."
    if found.newly_unscored:
        cases = _listed(found.newly_unscored, quote)
        yield f"B does not decide, or no longer checks, what passed in: {cases}"


def _listed(names: list[str], quote: Quote) -> str:
    return quote(", ".join(names[:_MAX_NAMES]))
