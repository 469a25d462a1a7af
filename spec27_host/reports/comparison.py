"""A comparison, for a terminal or as Markdown."""

import re
from collections.abc import Callable, Iterator

from spec27_host.reports.terminal import Lines, one_line
from spec27_host.reports.text import duration, plain
from spec27_host.runs.comparing import Comparison, Outcome, Row, Side

_ORDER = ("newly_failing", "worse", "newly_passing", "better", "unscored")
_MOST_ROWS = 50
_STYLES = {"regression": "red", "improvement": "green", "unscored": "yellow"}
Quote = Callable[[str], str]


def lines(found: Comparison) -> Lines:
    for table in _tables(found, lambda text: plain(one_line(text, 80))):
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for number, row in enumerate(table):
            yield "  ".join(map(str.ljust, row, widths)).rstrip(), None if number else "dim"
        yield "", None
    yield from ((note, None) for note in _notes(found, one_line))
    yield _headline(found), _STYLES.get(found.verdict, "bold")


def markdown(found: Comparison) -> Lines:
    yield f"**{_headline(found)}**", None
    for header, *rows in _tables(found, _code):
        body = [header, ["---"] * len(header), *rows]
        yield "".join(f"\n| {' | '.join(row)} |" for row in body), None
    yield from ((f"\n{note}", None) for note in _notes(found, _code))


def _code(text: str) -> str:
    """As code, so that it can be no markup, link or mention."""
    if not re.search(r"[`|\\]", text := plain(one_line(text))):
        return f"`{text}`" * bool(text)
    return "<code>" + re.sub(r"[^\w ]|_", lambda match: f"&#{ord(match[0])};", text) + "</code>"


def _headline(found: Comparison) -> str:
    if found.difference is None or found.interval is None:
        return "No case was scored on both sides."
    change, low, high = (f"{100 * value:+.1f}" for value in (found.difference, *found.interval))
    return (
        f"{found.verdict.replace('_', ' ').capitalize()}: the pass rate changed by {change} points "
        f"(95% interval {low} to {high}), over {found.compared:,} case{'s' * (found.compared > 1)}."
    )


def _changed(found: Comparison) -> list[Row]:
    return [row for change in _ORDER for row in found.cases if row.change == change]


def _tables(found: Comparison, quote: Quote) -> Iterator[list[list[str]]]:
    roles = sorted(found.a.usage.keys() | found.b.usage.keys())
    labels = ["", "Run", "Agent", "Pass rate", "Median turn", "95% of turns"]
    labels += [f"Tokens, {role}" for role in roles]
    a, b = (_column(side, roles, quote) for side in (found.a, found.b))
    yield [list(row) for row in zip(labels, ["A", *a], ["B", *b], strict=True)]
    if rows := _changed(found)[:_MOST_ROWS]:
        yield [["Change", "Case", "A", "B", "Why B fails"]] + [
            [r.change.replace("_", " "), quote(r.case), _cell(r.a), _cell(r.b), quote(r.b.why)]
            for r in rows
        ]


def _column(side: Side, roles: list[str], quote: Quote) -> list[str]:
    latency = side.latency
    return [
        side.run_id[:8],
        quote(", ".join(side.agents)),
        "-" if side.pass_rate is None else f"{side.pass_rate:.1%}",
        *([duration(latency.median), duration(latency.p95)] if latency else ["-", "-"]),
        *(f"{side.usage[role].tokens:,}" if role in side.usage else "-" for role in roles),
    ]


def _cell(outcome: Outcome) -> str:
    if not outcome.scored:
        return "unscored"
    tokens = f", {outcome.tokens:,.0f} tokens" * bool(outcome.tokens)
    return f"{outcome.passed} of {outcome.scored}, {duration(outcome.seconds)}{tokens}"


def _notes(found: Comparison, quote: Quote) -> Iterator[str]:
    more = len(_changed(found)) - _MOST_ROWS
    failing, passing = len(found.newly_failing), len(found.newly_passing)
    rest = f" {more:,} more changes are in --json." * (more > 0)
    yield f"{failing:,} newly failing, {passing:,} newly passing.{rest}"
    for side, names in (("A", found.only_in_a), ("B", found.only_in_b)):
        if names:
            yield f"{len(names):,} only in {side}, and not compared: {quote(', '.join(names[:10]))}"
    if found.unscored:
        yield f"{found.unscored:,} conversations are unscored or unrated, and left out."
    if found.newly_failing and found.verdict == "no_clear_change":
        yield "Chance could explain this. More --trials would tell, and --strict fails on it."
    if failure := next((row.b.failure for row in _changed(found) if row.b.failure), None):
        yield f"To look into one: {quote(f'spec27 shrink {failure[:8]} --output FILE')}"
