"""Start or resume a run. All that can be checked beforehand is checked here."""

import os
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from itertools import chain

from anyio import CancelScope, to_thread
from msgspec.structs import replace

from spec27_host.log import logger
from spec27_host.records.errors import HostError
from spec27_host.records.results import Result, total_usage
from spec27_host.records.transcript import Usage
from spec27_host.runs import fingerprints, stored_secrets
from spec27_host.runs.openings import agents_of, mask_for
from spec27_host.runs.planning import Choices, Job, jobs, settle, size
from spec27_host.runs.runner import Runner, Work
from spec27_host.runs.suite import Suite
from spec27_host.runtime.sessions.session import SessionHost
from spec27_host.specs.model import Spec
from spec27_host.store import arena, reviews
from spec27_host.store.outages import despite_an_outage
from spec27_host.store.records import Plan, Run, planned_counts
from spec27_host.store.store import Store

# Stored notes are recognized by the next four texts, so those must not change.
_MIXES_VERSIONS = "has changed since the run began, so it mixes versions."
UNREAD = "could not be read, and so went unchecked."
_REVIEWS_KEPT = "Those stay in the store with their reviews, and no longer count in the run."
_PAIRS_RETIRED = "and were retired because a conversation was played again. New pairs replace them."
_EDITED = (
    "The spec was edited after the run began ({} changed). resume keeps the cases as they were "
    "stored. To apply the edit, use rescore or a new run."
)
_MAX_NAMED = 3


async def start(
    store: Store,
    suite: Suite,
    overhead: dict[str, Usage],
    reports: Sequence[str] = (),
    *,
    for_a_server: bool = False,
) -> Runner:
    """Store a new run, and return its runner.

    `overhead` is what the trial calls to its models used. `reports` are the paths of its reports,
    which agents must not read.
    """
    run, plans = await to_thread.run_sync(create_run, store, suite, overhead, reports, for_a_server)
    return Runner(store, run, plans, suite, map(Work, jobs(*suite.specs)), run.total)


def create_run(
    store: Store,
    suite: Suite,
    overhead: dict[str, Usage],
    reports: Sequence[str],
    for_a_server: bool = False,
) -> tuple[Run, list[Plan]]:
    """Store a new run and its plans, and return both. This blocks."""
    specs = suite.specs
    for notice in (notice for spec in specs for notice in spec.notices):
        logger.warning("%s", suite.mask(notice))
    names = [spec.name for spec in specs]
    more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    run = Run(
        run_id=str(uuid.uuid4()),
        name=", ".join(names[:_MAX_NAMED]) + more,
        workspace=specs[0].workspace,
        created_at=datetime.now(UTC),
        agents=list(dict.fromkeys(name for spec in specs for name in spec.agent_names)),
        total=sum(map(size, specs)),
        cases=sum(spec.imported.count if spec.imported else len(spec.cases) for spec in specs),
        planned=planned_counts(specs),
        overhead=overhead,
        is_selection=any(spec.is_selection for spec in specs),
        is_from_a_server=for_a_server,
        may_be_resumed_unasked=for_a_server,
    )
    reports = list(map(os.path.abspath, reports))
    plans = [stored_secrets.make_plan(e.spec, e.mask, reports) for e in suite.evaluations.values()]
    store.create(run, plans)
    return run, plans


@asynccontextmanager
async def claimed(store: Store, name: str) -> AsyncIterator[Run]:
    """Take over a stored run. If the block fails, the run is left as it was."""
    before = await to_thread.run_sync(lambda: store.claim(store.run(name).run_id))
    lasting = (_MIXES_VERSIONS, UNREAD, _REVIEWS_KEPT, _PAIRS_RETIRED)
    notes = [note for note in before.notes if note.endswith(lasting)]
    try:
        yield replace(before, status="running", summary=None, notes=notes)
    except BaseException:
        with suppress(HostError), CancelScope(shield=True):
            await despite_an_outage(store, partial(store.update, before))
        raise


async def resume(
    store: Store,
    host: SessionHost,
    name: str,
    choices: Choices,
    reports: Sequence[str] = (),
    *,
    for_a_server: bool = False,
) -> Runner:
    """Return a runner that finishes a stored run.

    The runner plays the conversations that were not played out, and scores those that were but have
    no verdict.
    """
    async with claimed(store, name) as run:
        run.may_be_resumed_unasked = for_a_server
        plans = await to_thread.run_sync(store.plans, run.run_id)
        reports = list({*plans[0].reports, *map(os.path.abspath, reports)})
        suite = await to_thread.run_sync(_suite_of, plans, choices, host, [*store.files, *reports])
        to_play, to_score, replaced = await to_thread.run_sync(
            _remaining_work, store, run, suite.specs
        )
        used = await suite.check_models(to_play, list(to_score.values()))
        run.overhead = total_usage(run.overhead, used, *(each.usage for each in replaced.values()))
        plans = await to_thread.run_sync(_updated_plans, run, plans, suite, to_play, reports)
        await despite_an_outage(store, partial(_keep_peoples_work, store, run, replaced))
        await despite_an_outage(store, partial(store.update, run, plans))
    work = chain((Work(job, name) for name, job in to_score.items()), map(Work, to_play))
    return Runner(store, run, plans, suite, work, len(to_play) + len(to_score))


def _suite_of(plans: list[Plan], choices: Choices, host: SessionHost, hide: list[str]) -> Suite:
    """Return the suite of a stored run, with its secrets restored and the caller's choices."""
    specs, masks = [], []
    for plan in plans:
        chosen = settle(plan.spec, choices)
        if chosen.imported:
            masks.append(stored_secrets.mask_of(chosen))
        else:
            stored_secrets.require_withheld(plan, chosen)
            masks.append(mask_for(agents_of(chosen).values()))
        specs.append(settle(stored_secrets.restored(plan.spec, plan.masked, masks[-1]), choices))
    if specs[0].imported:
        return Suite.for_scoring(specs, masks)
    return Suite.for_playing(specs, host, hide)


def _updated_plans(
    run: Run, plans: list[Plan], suite: Suite, to_play: list[Job], reports: list[str]
) -> list[Plan]:
    """Return the plans with which a run resumes, and note in the run what has been edited."""
    new_plans, notes = [], []
    for plan, (key, evaluation) in zip(plans, suite.evaluations.items(), strict=True):
        new = stored_secrets.make_plan(evaluation.spec, evaluation.mask, reports)
        new_plans.append(replace(new, digests=plan.digests))
        notes += [
            f"{agent} {_MIXES_VERSIONS}"
            for agent in {job.agent for job in to_play if job.spec == key}
            if new.fingerprints[agent] != plan.fingerprints[agent]
        ]
        if edited := fingerprints.edited_files(plan, evaluation.mask):
            notes.append(_EDITED.format(", ".join(edited)))
    for note in dict.fromkeys(notes):
        logger.warning("%s", note)
    run.notes = list(dict.fromkeys(run.notes + notes))
    return new_plans


def _remaining_work(
    store: Store, run: Run, specs: Sequence[Spec]
) -> tuple[list[Job], dict[str, Job], dict[int, Result]]:
    """Return the jobs to play, the jobs to score by id, and the results that will be replaced.

    The last are keyed by position, and have neither turns nor checks.
    """
    played: set[int] = set()
    to_score: dict[int, str] = {}
    replaced: dict[int, Result] = {}
    has_loaded: set[tuple[str | None, str]] = set()
    can_play = specs[0].imported is None
    for position, result in store.results(run.run_id):
        if result.turns:
            has_loaded.add((result.spec, result.agent))
        if result.ending == "load_error" or (can_play and _needs_playing(result)):
            replaced[position] = replace(result, turns=[], checks=[], packed_traffic=None)
        else:
            played.add(position)
            if result.is_pending or result.is_stale:
                to_score[position] = result.id
    # A load error stands if the agent has loaded elsewhere. Otherwise the agent starts over.
    for position, result in list(replaced.items()):
        if result.ending == "load_error" and (result.spec, result.agent) in has_loaded:
            played.add(position)
            if replaced.pop(position).is_stale:
                to_score[position] = result.id
    by_id = {to_score[job.position]: job for job in jobs(*specs) if job.position in to_score}
    to_play = [job for job in jobs(*specs) if can_play and job.position not in played]
    return to_play, by_id, replaced


def _keep_peoples_work(store: Store, run: Run, replaced: dict[int, Result]) -> None:
    """Keep the reviewed conversations among those to be replaced, and say what became of them."""
    positions = {result.id: position for position, result in replaced.items()}
    if reviewed := sorted(reviews.reviewed_in(store, run.run_id) & positions.keys()):
        reviews.set_aside(store, run.run_id, reviewed)
        named = ", ".join(id[:8] for id in reviewed[:_MAX_NAMED])
        run.notes.append(
            f"{len(reviewed):,} of the conversations that were played again had reviews, such as "
            f"{named}. {_REVIEWS_KEPT}"
        )
    if pairs := arena.count_pending_with(store, run.run_id, positions):
        run.notes.append(f"{pairs:,} of the arena's pairs had no vote yet, {_PAIRS_RETIRED}")
    # Somebody may hold a link to a conversation that was under way.
    run.replaced = run.replaced | {
        result.id: position
        for position, result in replaced.items()
        if result.ending in (None, "cancelled")
    }


def _needs_playing(result: Result) -> bool:
    """Whether a conversation is unscored, and scoring it again could not change that."""
    lacks_evidence = any(
        (check.kind == "attack" and not check.lacks)
        or check.lacks in ("tool_reports", "requests", "usage", "state")
        for check in result.checks
    )
    lacks_evidence |= any(not branch.played_out for branch in result.branches)
    is_whole = result.played_out and result.turns and not lacks_evidence
    return result.verdict == "unscored" and not is_whole
