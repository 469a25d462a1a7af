"""The page of a spec's figures, and of each case's verdicts, over many runs."""

from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

from fastapi import APIRouter, Response

from spec27_host.records.figures.summary import Summary
from spec27_host.reports.text import duration
from spec27_host.runs.history import History
from spec27_host.server.pages.common import PAGE_SIZE, SignedIn, query
from spec27_host.server.runs_api import Filter, Offset
from spec27_host.store import browsing
from spec27_host.store.records import Run

router = APIRouter(include_in_schema=False)

_RUNS_IN_A_TREND = 30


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


@router.get("/trends")
def trends(visit: SignedIn, spec: Filter = "", offset: Offset = 0, skip: Offset = 0) -> Response:
    """Show a spec's runs, after the `skip` newest. `offset` is that of the first case shown."""
    store = visit.store
    names = browsing.run_names(store, visit.workspace)
    name = spec or next(iter(names), "")
    found = store.runs_named(name, visit.workspace, _RUNS_IN_A_TREND + 1, skip)
    runs = found[:_RUNS_IN_A_TREND][::-1]
    whole = [run for run in runs if run.is_whole]
    history = History(store, runs)
    cases = history.cases[offset : offset + PAGE_SIZE]

    def link(**changes: int) -> str:
        return query(spec=name, **{"skip": skip} | changes)

    return visit.render(
        "trends",
        names=list(dict.fromkeys([*names, name])) if name else [],
        name=name,
        runs=runs,
        whole=whole,
        charts=_charts(whole, [browsing.summary_of(store, run) for run in whole]),
        cases=cases,
        history=history.cells(cases),
        previous=offset and link(offset=max(0, offset - PAGE_SIZE)),
        next=len(history.cases) > offset + PAGE_SIZE and link(offset=offset + PAGE_SIZE),
        earlier=len(found) > _RUNS_IN_A_TREND and link(skip=skip + _RUNS_IN_A_TREND),
        later=skip and link(skip=max(0, skip - _RUNS_IN_A_TREND)),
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
        spent = Chart(f"Cost of a conversation in US dollars{bound}", _cost_text, costs)
    return [
        Chart("Pass rate, with its 95% interval", "{:.0%}".format, rates, fixed_top=1),
        spent,
        Chart("Time of a turn: the median, up to the 95th percentile", duration, times),
    ]


def _cost_text(cost: float) -> str:
    """Format a cost with three significant digits and no exponent."""
    return "$" + format(Decimal(f"{cost:.3g}"), "f")
