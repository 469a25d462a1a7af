"""The pages that compare runs: two runs side by side, and a spec's trends over many runs."""

from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

import msgspec
from fastapi import APIRouter, Response

from spec27_host.records.errors import ConfigError
from spec27_host.records.figures.comparison import Comparison
from spec27_host.records.figures.summary import Summary
from spec27_host.records.results import Result
from spec27_host.records.transcript import HttpStep, Turn
from spec27_host.reports import comparison
from spec27_host.reports.text import duration
from spec27_host.runs.comparisons import comparing, played_run, sides
from spec27_host.runs.layout import layout_of
from spec27_host.runs.view import RunView
from spec27_host.server.pages.common import PAGE_SIZE, SignedIn, query
from spec27_host.server.runs_api import Filter, Offset
from spec27_host.store import browsing
from spec27_host.store.records import Run
from spec27_host.store.store import Store

router = APIRouter(include_in_schema=False)

_RUNS_IN_A_TREND = 30
_RUNS_TO_CHOOSE = 50


class Point(NamedTuple):
    """One run's value in a chart, and the range that is drawn around it."""

    run: Run
    value: float
    low: float
    high: float


class Chart(NamedTuple):
    """One chart of the trends page."""

    title: str
    format_value: Callable[[float], str]
    points: list[Point | None]
    """A point for each run, oldest first. It is None if the run lacks this figure."""
    fixed_top: float = 0

    @property
    def top(self) -> float:
        """The value at the top of the vertical axis. Unless it is fixed, the points decide it."""
        return self.fixed_top or max((p.high for p in self.points if p), default=0) or 1


@router.get("/compare")
def compare(visit: SignedIn, a: Filter = "", b: Filter = "", offset: Offset = 0) -> Response:
    """Show a comparison of `a` and `b`, each of which is written as RUN or RUN:AGENT."""
    store, found, problem, rows = visit.store, None, "", []
    runs = store.runs(_RUNS_TO_CHOOSE, visit.workspace)
    if b and not a:
        a, b = _likely_sides(runs, b)
    if a and b:
        both = _side(store, visit.workspace, a), _side(store, visit.workspace, b)
        try:
            found = _comparison(store, *both)
        except ConfigError as error:
            problem = str(error)
    if found is not None:
        changed = comparison.changed_rows(found)
        rows = changed + [row for row in found.cases if row.change in ("same", "known_failure")]
    return visit.render(
        "compare",
        runs=runs,
        problem=problem,
        a=a,
        b=b,
        found=found,
        totals=found and comparison.totals(found, str),
        losses=comparison.losses(found, str) if found else (),
        rows=rows[offset : offset + PAGE_SIZE],
        previous=offset and query(a=a, b=b, offset=max(0, offset - PAGE_SIZE)),
        next=len(rows) > offset + PAGE_SIZE and query(a=a, b=b, offset=offset + PAGE_SIZE),
    )


def _likely_sides(newest_first: list[Run], name: str) -> tuple[str, str]:
    """Choose the sides when only one run is named: its two agents, or its spec's previous run."""
    for place, run in enumerate(newest_first):
        if run.run_id != name:
            continue
        if len(run.agents) == 2:
            return f"{name}:{run.agents[0]}", f"{name}:{run.agents[1]}"
        earlier = (each.run_id for each in newest_first[place + 1 :] if each.name == run.name)
        return next(earlier, ""), name
    return "", name


class _Side(NamedTuple):
    """One side of a comparison, and part of the key under which the comparison is cached."""

    run_id: str
    agent: str
    version: bytes
    """A value that changes with the run's results, so that no stale comparison is used."""


def _side(store: Store, workspace: str, name: str) -> _Side:
    id_prefix, _, agent = name.partition(":")
    run = store.run(id_prefix, workspace)
    return _Side(run.run_id, agent, msgspec.json.encode(browsing.summary_of(store, run)))


@lru_cache(maxsize=8)
def _comparison(store: Store, a: _Side, b: _Side) -> Comparison:
    """Compare two sides. The result is cached, since this reads every conversation of both."""

    def choice(side: _Side) -> sides.Choice:
        run = played_run.from_view(RunView(store, store.run(side.run_id)))
        return sides.agent_of(run, side.agent) if side.agent else sides.Choice(run, run.agents)

    chosen = sides.with_shared_agents(choice(a), choice(b), "by choosing them above")
    return comparing.compare(*chosen, {})


@router.get("/compare/{a}/{b}")
def side_by_side(visit: SignedIn, a: str, b: str) -> Response:
    found = [visit.store.conversation(name, visit.workspace) for name in (a, b)]
    results = [result for _, result in found]
    return visit.render("pair", found=found, difference=_first_difference(*results))


def _first_difference(a: Result, b: Result) -> tuple[int | None, str] | None:
    """Return the first turn in which two conversations differ, and what differs in it.

    The turn is None if only their changes in state differ. The result is None if nothing does.
    """
    both_observed = a.view is not None and b.view is not None
    for index, (one, other) in enumerate(zip_longest(a.turns, b.turns)):
        if one is None or other is None:
            return index, "only one of them has this turn"
        if one.user != other.user:
            return index, "the message"
        if one.tool_calls != other.tool_calls:
            return index, "the tool calls"
        if both_observed and _requests_of(one) != _requests_of(other):
            return index, "the HTTP requests"
        if one.reply != other.reply:
            return index, "the reply"
    return (None, "the change in state") if a.state_changes != b.state_changes else None


def _requests_of(turn: Turn) -> list[tuple[str, str]]:
    """Return a turn's HTTP requests, sorted because concurrent requests arrive in any order."""
    return sorted((step.method, step.url) for step in turn.steps if isinstance(step, HttpStep))


@router.get("/trends")
def trends(visit: SignedIn, spec: Filter = "", offset: Offset = 0) -> Response:
    store = visit.store
    names = list(dict.fromkeys(run.name for run in store.runs(_RUNS_TO_CHOOSE, visit.workspace)))
    name = spec or next(iter(names), "")
    runs = store.runs_named(name, visit.workspace, _RUNS_IN_A_TREND)[::-1]
    summaries = [browsing.summary_of(store, run) for run in runs]
    layout = layout_of(store, runs[-1]) if runs else None
    rows = [] if layout is None or layout.is_imported else layout.rows
    labels = (row.label.removesuffix(f" [{row.first.variant}]") for row in rows)
    every_case = list(dict.fromkeys(labels))
    cases = every_case[offset : offset + PAGE_SIZE]
    return visit.render(
        "trends",
        names=list(dict.fromkeys([*names, name])) if name else [],
        name=name,
        runs=runs,
        charts=_charts(runs, summaries),
        cases=cases,
        history=[browsing.verdicts_by_case(store, run.run_id, cases) for run in runs],
        previous=offset and query(spec=name, offset=max(0, offset - PAGE_SIZE)),
        next=len(every_case) > offset + PAGE_SIZE and query(spec=name, offset=offset + PAGE_SIZE),
    )


def _charts(runs: list[Run], summaries: list[Summary]) -> list[Chart]:
    rates: list[Point | None] = []
    costs: list[Point | None] = []
    tokens: list[Point | None] = []
    times: list[Point | None] = []
    for run, summary in zip(runs, summaries, strict=True):
        rate, interval, latency = summary.pass_rate, summary.interval, summary.latency
        rates.append(None if rate is None or interval is None else Point(run, rate, *interval))
        times.append(Point(run, latency.median, latency.median, latency.p95) if latency else None)
        started = max(1, summary.total - summary.not_run)
        priced = [usage.cost for usage in summary.usage.values() if usage.cost is not None]
        used = [usage.tokens for usage in summary.usage.values()]
        for points, amounts in ((costs, priced), (tokens, used)):
            mean = sum(amounts) / started
            points.append(Point(run, mean, mean, mean) if amounts else None)

    if any(tokens) and not any(costs):
        spent = Chart("Tokens of a conversation, which have no price", "{:,.0f}".format, tokens)
    else:
        is_whole = all(u.has_whole_cost for summary in summaries for u in summary.usage.values())
        bound = "" if is_whole else ", at least: some calls have no price"
        spent = Chart(f"Cost of a conversation{bound}", _cost_text, costs)
    return [
        Chart("Pass rate, with its 95% interval", "{:.0%}".format, rates, fixed_top=1),
        spent,
        Chart("Time of a turn: the median, up to the 95th percentile", duration, times),
    ]


def _cost_text(cost: float) -> str:
    """Format a cost with three significant digits and no exponent."""
    return format(Decimal(f"{cost:.3g}"), "f")
