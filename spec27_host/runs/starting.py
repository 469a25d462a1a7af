"""Start a run, or go on with one. All that can be checked beforehand is checked here."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from anyio import to_thread
from msgspec.structs import replace

from spec27_host.log import logger
from spec27_host.records.errors import HostError
from spec27_host.records.results import Result, total_usage
from spec27_host.records.transcript import Usage
from spec27_host.runs import fingerprints, keeping
from spec27_host.runs.planning import Choices, Job, jobs, settle, size
from spec27_host.runs.player import Player, agents_of, mask_for
from spec27_host.runs.runner import Runner, Work
from spec27_host.runtime.session import SessionHost
from spec27_host.specs.model import Spec
from spec27_host.store.records import Run
from spec27_host.store.store import Store

_MIXES_VERSIONS = "has changed since the run began, so it mixes versions."


async def start(
    store: Store, player: Player, overhead: dict[str, Usage], reports: Sequence[str] = ()
) -> Runner:
    """`overhead` is what checking its models used. `reports` will be written from the run."""
    reports = list(map(os.path.abspath, reports))
    spec, mask = player.evaluation.spec, player.evaluation.mask
    for notice in spec.notices:
        logger.warning("%s", mask(notice))
    run = Run(
        run_id=str(uuid.uuid4()),
        name=spec.name,
        workspace=spec.workspace,
        created_at=datetime.now(UTC),
        agents=[agent.name for agent in spec.agents],
        total=size(spec),
        cases=len(spec.cases),
        overhead=overhead,
    )
    await to_thread.run_sync(lambda: store.create(run, keeping.make_plan(spec, mask, reports)))
    return Runner(store, run, player.evaluation, map(Work, jobs(spec)), run.total, player)


@contextmanager
def claimed(store: Store, name: str) -> Iterator[Run]:
    """Take over a stored run. If the block fails, the run is left as it was."""
    before = store.claim(store.run(name).run_id)
    notes = [note for note in before.notes if note.endswith(_MIXES_VERSIONS)]
    try:
        yield replace(before, status="running", summary=None, notes=notes)
    except BaseException:
        with suppress(HostError):
            store.update(before)
        raise


async def resume(
    store: Store, host: SessionHost, name: str, choices: Choices, reports: Sequence[str] = ()
) -> Runner:
    """Play what was not played out, and judge what was and has no verdict."""
    with claimed(store, name) as run:
        plan = store.plan(run.run_id)
        spec = settle(plan.spec, choices)
        keeping.require_withheld(plan, spec)
        mask = mask_for(agents_of(spec).values())
        restored = keeping.with_services(plan.spec, mask)
        restored = replace(restored, cases=keeping.true_cases(plan, mask))
        spec = settle(keeping.with_model_keys(restored), choices)
        reports = list({*plan.reports, *map(os.path.abspath, reports)})
        player = Player(spec, host, [*store.files, *reports])
        to_play, to_score, wasted = _what_remains(store, run, spec)
        played = [job.case for job in to_play]
        judged = played + [job.case for job in to_score.values()]
        used = await player.evaluation.check_models(played, judged)
        run.overhead = total_usage(run.overhead, used, wasted)
        new_plan = replace(keeping.make_plan(spec, mask, reports), digests=plan.digests)
        notes = [
            f"{agent} {_MIXES_VERSIONS}"
            for agent in {job.agent for job in to_play}
            if new_plan.fingerprints[agent] != plan.fingerprints[agent]
        ]
        if edited := fingerprints.edited_files(plan, run.created_at, mask):
            notes.append(
                f"The spec was edited after the run began ({', '.join(edited)} changed). resume "
                "keeps the cases as they were stored. To apply the edit, use rescore or a new run."
            )
        for note in notes:
            logger.warning("%s", note)
        run.notes = list(dict.fromkeys(run.notes + notes))
        store.update(run, new_plan)

    def work() -> Iterator[Work]:
        yield from (Work(job, store.conversation(name)[1]) for name, job in to_score.items())
        yield from map(Work, to_play)

    return Runner(store, run, player.evaluation, work(), len(to_play) + len(to_score), player)


def _what_remains(
    store: Store, run: Run, spec: Spec
) -> tuple[list[Job], dict[str, Job], dict[str, Usage]]:
    """The jobs to play, the conversations to score by id, and what the abandoned ones used."""
    settled: set[int] = set()
    to_score: dict[int, str] = {}
    unloaded: dict[int, str] = {}
    has_loaded: set[str] = set()
    wasted: dict[str, Usage] = {}
    for position, result in store.results(run.run_id):
        if result.turns:
            has_loaded.add(result.agent)
        if result.ending == "load_error":
            unloaded[position] = result.agent
        elif _needs_playing(result):
            wasted = total_usage(wasted, result.usage)
        else:
            settled.add(position)
            # A failure is left out of the rates until its judge has answered too.
            is_stale = any(check.kind == "rescoring" for check in result.checks)
            if result.verdict == "unscored" or result.awaits_judge or is_stale:
                to_score[position] = result.id
    # An agent that never loaded stopped its run, which starts over for it.
    settled |= {position for position, agent in unloaded.items() if agent in has_loaded}
    by_id = {to_score[job.position]: job for job in jobs(spec) if job.position in to_score}
    return [job for job in jobs(spec) if job.position not in settled], by_id, wasted


def _needs_playing(result: Result) -> bool:
    """Whether it is unscored, and scoring it again could not change that."""
    lacks_evidence = any(
        check.kind == "attack" or check.lacks in ("tool_reports", "usage", "state")
        for check in result.checks
    )
    is_whole = result.played_out and result.turns and not lacks_evidence
    return result.verdict == "unscored" and not is_whole
