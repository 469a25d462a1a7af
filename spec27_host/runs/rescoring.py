"""Score stored transcripts again, without the agent."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from msgspec.structs import replace

from spec27_host.log import logger
from spec27_host.records.errors import HostError
from spec27_host.records.results import Check, Result, add_usage
from spec27_host.runs import keeping
from spec27_host.runs.marker import Marker
from spec27_host.runs.planning import Choices, Job, jobs, settle
from spec27_host.runs.runner import Runner, Work
from spec27_host.runtime.masking import MASK, Masker
from spec27_host.specs.model import Case, Spec
from spec27_host.store.recorder import Recorder
from spec27_host.store.records import Plan, Run
from spec27_host.store.store import Store


@contextmanager
def claimed(store: Store, name: str) -> Iterator[Run]:
    """If the block fails, the run is left as it was."""
    before = store.claim(store.run(name).run_id)
    try:
        yield replace(before, status="running", summary=None)
    except BaseException:
        with suppress(HostError):
            store.update(before)
        raise


async def rescore(store: Store, name: str, choices: Choices, path: str | None = None) -> Runner:
    """By the spec's file as it is now, or by `path`, or else by the spec as it was stored."""
    with claimed(store, name) as run:
        plan = store.plan(run.run_id)
        mask = keeping.mask_without_agents(plan.spec)
        choices = replace(choices, judge_model=choices.judge_model or plan.spec.chosen_judge)
        spec = settle(_current(plan, path, mask), choices)
        marker = Marker(spec, mask)
        add_usage(run.overhead, await marker.check_models([], spec.cases))
        count = sum(result.ending is not None for _, result in store.results(run.run_id))
        cases = keeping.masked_cases(spec.cases, mask)
        kept = replace(spec, cases=cases, token_budget=plan.spec.token_budget)
        store.begin_rescoring(
            run, replace(plan, spec=kept, masked=plan.masked or cases != spec.cases)
        )
        run.notes = [note for note in run.notes if "has changed" in note]

    def work() -> Iterator[Work]:
        planned = jobs(spec)
        for position, result in store.results(run.run_id):
            job = next(job for job in planned if job.position == position)
            if result.ending is not None:
                yield partial(score_again, marker, job, result)

    return Runner(store, run, marker, work(), count)


async def score_again(marker: Marker, job: Job, result: Result, recorder: Recorder) -> Result:
    scorer = marker.scorer(job.case)
    # A check that saw a secret, or looked for one, cannot be made again on the masked text.
    standing = [c for c in result.checks if c.passed is not None and _saw_secret(c, result)]
    scorer.known = {c.name: c for c in sorted(standing, key=lambda check: not check.passed)}
    scorer.is_blind = result.masked
    result.category = job.case.category
    await scorer.check(result)
    await marker.judge(scorer, result)
    await recorder.save(job.position, result)
    return result


def _saw_secret(check: Check, result: Result) -> bool:
    return result.masked or MASK in check.name


def _current(plan: Plan, path: str | None, mask: Masker) -> Spec:
    from spec27_host.specs.loading import load_spec

    stored = plan.spec
    if not (path or (stored.path and os.path.exists(stored.path))):
        return stored
    new = load_spec(path or stored.path or "")
    edited = {case.name: case for case in new.cases}
    cases, kept = [], []
    for old in stored.cases:
        case = edited.get(old.name, old)
        (shown,) = keeping.masked_cases([case], mask)
        lacks_secret = plan.masked and str(old).count(MASK) > str(shown).count(MASK)
        if old.name not in edited or _script(shown) != _script(old) or lacks_secret:
            kept.append(old.name)
            case = old
        cases.append(replace(case, perturbations=old.perturbations))  # They were played.
    names = [name for agent in stored.agents for name in agent.options.get("secrets", [])]
    if (unset := [name for name in names if not os.environ.get(name)]) and cases != stored.cases:
        logger.warning("%s is not set, so any copy of it in the spec is stored unmasked.", unset[0])
    if kept:
        logger.warning(
            "%d of the cases, such as %s, are scored as they were stored: in the spec they are "
            "gone, say something else, or hold a secret that is not set here.",
            len(kept),
            kept[0],
        )
    judge = new.judge if new.judge and new.judge.model else stored.judge
    return replace(stored, cases=cases, judge=judge, files=list({*stored.files, *new.files}))


def _script(case: Case) -> object:
    return [(phase.id, phase.actor, [say.text for say in phase.turns]) for phase in case.phases]
