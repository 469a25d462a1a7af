"""The list of runs, a run's page, and the forms that start, cancel and resume a run."""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from anyio import to_thread
from fastapi import APIRouter, Request, Response
from msgspec.structs import replace

from spec27_host.records.figures.summary import KnownFailures
from spec27_host.records.results import Result, Wait
from spec27_host.records.transcript import Ending
from spec27_host.reports.grid import MAX_TRIALS_SHOWN, Cell, GridRow
from spec27_host.runs.layout import NOT_RUN, Listing, Row, layout_of
from spec27_host.runs.planning import Choices
from spec27_host.server.errors import Refusal
from spec27_host.server.pages.common import PAGE_SIZE, SignedIn, Visit, query
from spec27_host.server.pages.signing_in import sign_in
from spec27_host.server.runs_api import Filter, Offset, Position, Verdict
from spec27_host.store import browsing, reviews, waits
from spec27_host.store.browsing import UNFINISHED, Filters
from spec27_host.store.records import Run
from spec27_host.store.store import NotFound, RunIsBusy, Store

router = APIRouter(include_in_schema=False)

_GRID_ROWS = 25
_WAITS_SHOWN = 10
_ENDINGS = [*Ending, UNFINISHED, NOT_RUN]


class Waiting(NamedTuple):
    """The first few conversations that await a human, and the number of the others."""

    first: list[tuple[Result, Wait]]
    more: int


def _waiting(store: Store, found: dict[str, Wait]) -> Waiting:
    names = list(found)[:_WAITS_SHOWN]
    results = reviews.results(store, names) if names else {}
    first = [(results[name], found[name]) for name in names if name in results]
    return Waiting(first, len(found) - len(names))


@router.get("/")
def runs(request: Request, token: str = "", offset: Offset = 0) -> Response:
    visit = Visit(request)
    if token:
        return sign_in(visit, token)
    if not visit.workspace:
        raise Refusal(401, "unauthorized", "")
    store, workspace = visit.store, visit.workspace
    found = store.runs(PAGE_SIZE + 1, workspace, offset)
    return visit.render(
        "runs",
        runs=[(run, browsing.summary_of(store, run)) for run in found[:PAGE_SIZE]],
        store=store.name,
        waiting=_waiting(store, waits.waiting(store, workspace=workspace)),
        previous=offset and query(offset=max(0, offset - PAGE_SIZE)),
        next=len(found) > PAGE_SIZE and query(offset=offset + PAGE_SIZE),
    )


@router.get("/start")
def start_page(visit: SignedIn) -> Response:
    folder = visit.service.folder
    return visit.render(
        "start", specs=folder.specs(), broken=folder.broken_specs(), agents=folder.agents()
    )


@router.post("/runs")
async def start(visit: SignedIn) -> Response:
    trials = visit.form_number("trials") if visit.form_text("trials") else None
    if trials is not None and trials > 1000:
        raise Refusal(400, "invalid_request", "A run may have up to 1,000 trials.")
    first, second = visit.form_text("agent"), visit.form_text("other_agent")
    agents = [first, second] if second else [first] if first else []
    choices = Choices(agents=list(dict.fromkeys(agents)), trials=trials)
    run_id = await visit.service.start_run(
        visit.workspace, visit.form_text("spec"), choices, keep_names=True
    )
    return visit.redirect(f"/runs/{run_id}")


@router.post("/runs/{name}/cancel")
async def cancel(visit: SignedIn, name: str) -> Response:
    run = await to_thread.run_sync(visit.store.run, name, visit.workspace)
    if run.status == "running":
        await visit.service.runs.cancel(run.run_id)
    return visit.redirect(f"/runs/{run.run_id}")


@router.post("/runs/{name}/resume")
async def resume(visit: SignedIn, name: str) -> Response:
    run = await to_thread.run_sync(visit.store.run, name, visit.workspace)
    with suppress(RunIsBusy):  # The run is already under way, which is what was asked for.
        await visit.service.resume_run(visit.workspace, run.run_id)
    return visit.redirect(f"/runs/{run.run_id}")


@router.get("/runs/{name}/at/{position}")
def at_position(visit: SignedIn, name: str, position: int) -> Response:
    """Redirect to the conversation at a position in a run. Such a link survives a resume."""
    run = visit.store.run(name, visit.workspace)
    if not 0 <= position < run.total:
        raise NotFound(f"The run {run.run_id[:8]} has no such conversation.")
    found = browsing.at_positions(visit.store, run.run_id, [position])
    return visit.redirect(f"/conversations/{found[0][1].id}" if found else f"/runs/{run.run_id}")


@router.get("/runs/{name}")
def run_page(
    visit: SignedIn,
    name: str,
    after: Position = -1,
    before: Position = -1,
    grid: Offset = 0,
    verdict: Verdict = "",
    agent: Filter = "",
    category: Filter = "",
    ending: Filter = "",
    case: Filter = "",
    cause: Filter = "",
) -> Response:
    store = visit.store
    run = store.run(name, visit.workspace)
    causes = browsing.causes_of(store, run)
    summary = replace(browsing.summary_of(store, run), causes=causes)
    chosen = {"verdict": verdict, "agent": agent, "category": category, "ending": ending}
    chosen |= {"case": case, "cause": cause}
    titles = [each.cause for each in causes]
    for key, known in (("cause", titles), ("category", summary.categories), ("agent", run.agents)):
        chosen[key] = _as_stored(chosen[key], known)
    filters = Filters(**chosen, other_causes=[each for each in titles if each != chosen["cause"]])
    listing = Listing(store, run, filters, summary.not_run)
    nearest = listing.positions(PAGE_SIZE + 1, after=after, before=before)
    rows = listing.results(nearest[:PAGE_SIZE])
    has_more = len(nearest) > PAGE_SIZE
    if before >= 0:
        has_previous, has_next = has_more, True
    else:
        has_previous, has_next = after >= 0, has_more
    if not any(chosen.values()):
        matches = run.total
    elif has_previous or has_next:
        matches = listing.count()
    else:
        matches = len(rows)  # Counting them would search the whole run a second time.

    def link(anchor: str, **step: int) -> str:
        return f"{query(**chosen, **step)}#{anchor}"

    layout = layout_of(store, run)
    cases = [] if layout.is_imported else layout.matching(filters)
    if run.summary is None and layout.has_known_failures:
        known = KnownFailures(failed=browsing.count_known_failures(store, run.run_id))
        summary = replace(summary, known_failures=known)
    return visit.render(
        "run",
        run=run,
        is_played_here=visit.service.runs.is_playing(run.run_id),
        summary=summary,
        results=rows,
        matches=matches,
        waiting=_waiting(store, waits.waiting(store, run.run_id)),
        filters=chosen,
        endings=_ENDINGS,
        previous=rows and has_previous and link("conversations", before=rows[0][0]),
        next=rows and has_next and link("conversations", after=rows[-1][0]),
        grid=_grid(store, run, cases[grid : grid + _GRID_ROWS]),
        grid_previous=grid and link("grid", grid=max(0, grid - _GRID_ROWS)),
        grid_next=len(cases) > grid + _GRID_ROWS and link("grid", grid=grid + _GRID_ROWS),
    )


def _as_stored(sent: str, known: Collection[str]) -> str:
    """Return the value that a form's field stands for. A browser rewrites its line breaks."""
    alike = (each for each in known if each.splitlines() == sent.splitlines())
    return sent if sent in known else next(alike, sent)


def _grid(store: Store, run: Run, rows: list[Row]) -> list[GridRow]:
    """Return these rows of a run's grid, with their verdicts."""
    # For each row, the positions in the run of the trials that are shown for each agent.
    shown = [{a: row.positions(a)[:MAX_TRIALS_SHOWN] for a in row.agents} for row in rows]
    spans = [
        range(row.first.position, by_agent[row.agents[-1]][-1] + 1)
        for row, by_agent in zip(rows, shown, strict=True)
    ]
    states = browsing.verdicts_in(store, run.run_id, spans)

    def cell(trial: int, position: int) -> Cell:
        address = f"{run.run_id}/at/{position}" if position in states else None
        return Cell(trial, states.get(position, NOT_RUN), address)

    return [
        GridRow(
            row.label,
            {agent: [cell(*each) for each in enumerate(by_agent[agent])] for agent in by_agent},
            max(0, row.trials - MAX_TRIALS_SHOWN),
        )
        for row, by_agent in zip(rows, shown, strict=True)
    ]
