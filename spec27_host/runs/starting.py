"""Start a run, or go on with one. All that can be checked beforehand is checked here."""

import os
import uuid
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial

from anyio import to_thread
from msgspec.structs import replace

from spec27_host.log import logger
from spec27_host.records.results import Result, add_usage
from spec27_host.records.transcript import Usage
from spec27_host.runs import keeping, rescoring
from spec27_host.runs.planning import Choices, Job, jobs, settle, size
from spec27_host.runs.player import Player
from spec27_host.runs.runner import Runner, Work
from spec27_host.runtime.host import Host
from spec27_host.specs.model import Spec
from spec27_host.store.recorder import Recorder
from spec27_host.store.records import Run
from spec27_host.store.store import Store


async def start(
    store: Store, player: Player, overhead: dict[str, Usage], reports: Sequence[str] = ()
) -> Runner:
    """`overhead` is what checking its models used. `reports` will be written from the run."""
    reports, spec = list(map(os.path.abspath, reports)), player.spec
    for notice in spec.notices:
        logger.warning("%s", notice)
    run = Run(
        run_id=str(uuid.uuid4()),
        name=spec.name,
        workspace=spec.workspace,
        created_at=datetime.now(UTC),
        agents=[agent.name for agent in spec.agents],
        total=size(spec),
        overhead=overhead,
    )
    await to_thread.run_sync(
        lambda: store.create(run, keeping.make_plan(spec, player.mask, reports))
    )
    work = (partial(player.play, job) for job in jobs(spec))
    return Runner(store, run, player, work, run.total)


async def resume(
    store: Store, host: Host, name: str, choices: Choices, reports: Sequence[str] = ()
) -> Runner:
    """Play what was not played out, and judge what was and has no verdict."""
    with rescoring.claimed(store, name) as run:
        plan = store.plan(run.run_id)
        spec = settle(plan.spec, choices)
        keeping.require_withheld(plan, spec)
        reports = list({*plan.reports, *map(os.path.abspath, reports)})
        player = Player(spec, host, [*store.files, *reports])
        spec = player.spec = replace(spec, cases=keeping.true_cases(plan, player.mask))
        to_play, to_judge, wasted = _survey(store, run, spec)
        cases = [job.case for job in to_play]
        used = await player.check_models(cases, cases + [job.case for job in to_judge.values()])
        add_usage(run.overhead, used)
        add_usage(run.overhead, wasted)
        new_plan = keeping.make_plan(spec, player.mask, reports)
        run.notes = [note for note in run.notes if "has changed" in note]
        for changed in {job.agent for job in to_play}:
            if new_plan.fingerprints[changed] != plan.fingerprints[changed]:
                run.notes.append(
                    f"{changed} has changed since the run began, so it mixes versions."
                )
                logger.warning("%s", run.notes[-1])
        store.update(run, new_plan)

    async def judge_again(conversation: str, job: Job, recorder: Recorder) -> Result:
        _, result = await to_thread.run_sync(store.conversation, conversation)
        return await rescoring.score_again(player, job, result, recorder)

    def work() -> Iterator[Work]:
        yield from (partial(judge_again, *entry) for entry in to_judge.items())
        yield from (partial(player.play, job) for job in to_play)

    return Runner(store, run, player, work(), len(to_play) + len(to_judge))


def _survey(
    store: Store, run: Run, spec: Spec
) -> tuple[list[Job], dict[str, Job], dict[str, Usage]]:
    settled: set[int] = set()
    unjudged: dict[int, str] = {}
    unloaded: dict[int, str] = {}
    has_loaded: set[str] = set()
    wasted: dict[str, Usage] = {}
    for position, result in store.results(run.run_id):
        if result.turns:
            has_loaded.add(result.agent)
        if result.ending == "load_error":
            unloaded[position] = result.agent
        elif result.verdict != "unscored":
            settled.add(position)
        elif result.played_out and result.turns:
            unjudged[position] = result.id
        else:
            add_usage(wasted, result.usage)
    # An agent that never loaded stopped its run, which starts over for it.
    settled |= {position for position, agent in unloaded.items() if agent in has_loaded}
    to_judge = {unjudged[job.position]: job for job in jobs(spec) if job.position in unjudged}
    settled |= unjudged.keys()
    return [job for job in jobs(spec) if job.position not in settled], to_judge, wasted
