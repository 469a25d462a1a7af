"""The pages that compare two runs, and two of their conversations."""

from functools import lru_cache
from itertools import count, zip_longest
from typing import NamedTuple

import msgspec
from fastapi import APIRouter, Response

from spec27_host.records.errors import ConfigError
from spec27_host.records.figures.comparison import Comparison
from spec27_host.records.results import Result
from spec27_host.records.transcript import HttpStep, Turn
from spec27_host.reports import comparison
from spec27_host.runs.comparisons import comparing, played_run, sides
from spec27_host.runs.view import RunView
from spec27_host.server.pages.common import PAGE_SIZE, SignedIn, query
from spec27_host.server.runs_api import Filter, Offset
from spec27_host.store import browsing
from spec27_host.store.records import Run
from spec27_host.store.store import Store

router = APIRouter(include_in_schema=False)

_RUNS_TO_CHOOSE = 50


@router.get("/compare")
def compare(
    visit: SignedIn, a: Filter = "", b: Filter = "", offset: Offset = 0, skip: Offset = 0
) -> Response:
    """Show a comparison of `a` and `b`, each of which is written as RUN or RUN:AGENT.

    The form offers the runs after the `skip` newest, and the chosen runs.
    """
    store, found, problem, rows = visit.store, None, "", []
    runs = store.runs(_RUNS_TO_CHOOSE + 1, visit.workspace, skip)
    if b and not a and ":" not in b:
        a, b = _likely_sides(store, store.run(b, visit.workspace))
    chosen = {
        label: store.run(name.partition(":")[0], visit.workspace)
        for label, name in (("A", a), ("B", b))
        if name
    }
    pages = {"newer": max(0, skip - _RUNS_TO_CHOOSE)} if skip else {}
    if len(runs) > _RUNS_TO_CHOOSE:
        pages["older"] = skip + _RUNS_TO_CHOOSE
    offered = {run.run_id: run for run in [*runs[:_RUNS_TO_CHOOSE], *chosen.values()]}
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
        runs=sorted(offered.values(), key=lambda run: run.created_at, reverse=True),
        partial=[label for label, run in chosen.items() if not run.is_whole],
        pages=pages,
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


def _likely_sides(store: Store, run: Run) -> tuple[str, str]:
    """Choose the sides when one run is named: its two agents, or its spec's last whole run."""
    name = run.run_id
    if len(run.agents) == 2:
        return f"{name}:{run.agents[0]}", f"{name}:{run.agents[1]}"
    for skip in count(0, _RUNS_TO_CHOOSE):
        earlier = store.runs_named(run.name, run.workspace, _RUNS_TO_CHOOSE, skip, before=run)
        if (whole := next((each.run_id for each in earlier if each.is_whole), "")) or not earlier:
            break
    return whole, name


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
    """Compare two sides. The result is cached, since this may read every conversation of both."""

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
