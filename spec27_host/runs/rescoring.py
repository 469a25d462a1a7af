"""Score stored transcripts again, without the agent."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from spec27_host.log import logger
from spec27_host.records.results import total_usage
from spec27_host.runs import fingerprints, keeping
from spec27_host.runs.evaluation import Evaluation
from spec27_host.runs.pairing import pair_cases
from spec27_host.runs.planning import Choices, jobs, settle
from spec27_host.runs.runner import Runner, Work
from spec27_host.runs.starting import claimed
from spec27_host.runtime.bound_secrets import name_in
from spec27_host.runtime.masking import MASK, Masker
from spec27_host.specs.model import Spec
from spec27_host.store.records import Plan
from spec27_host.store.store import Store


async def rescore(store: Store, name: str, choices: Choices, path: str | None = None) -> Runner:
    """By the spec's file as it is now, or by `path`, or else by the spec as it was stored."""
    with claimed(store, name) as run:
        plan = store.plan(run.run_id)
        mask = keeping.mask_without_agents(plan.spec)
        choices = replace(choices, judge_model=choices.judge_model or plan.spec.chosen_judge)
        # New checks put new questions to the judge, which no recording has.
        current = replace(_current(plan, path, mask), record=None, replay=None, prunes=False)
        spec = settle(keeping.with_model_keys(current), choices)
        evaluation = Evaluation(spec, mask, plays=False)
        run.overhead = total_usage(run.overhead, await evaluation.check_models([], spec.cases))
        count = sum(result.ending is not None for _, result in store.results(run.run_id))
        as_run = {n: getattr(plan.spec, n) for n in ("token_budget", "record", "replay", "prunes")}
        kept = replace(keeping.without_secrets(spec, mask), **as_run)
        is_masked = plan.masked or kept.cases != spec.cases
        digests = fingerprints.digests(spec, mask)
        store.begin_rescoring(run, replace(plan, spec=kept, masked=is_masked, digests=digests))

    def work() -> Iterator[Work]:
        planned = jobs(spec)
        for position, result in store.results(run.run_id):
            job = next(job for job in planned if job.position == position)
            if result.ending is not None:
                yield Work(job, replace(result, category=job.case.category))

    return Runner(store, run, evaluation, work(), count)


def _current(plan: Plan, path: str | None, mask: Masker) -> Spec:
    """The stored spec, in which each case has the checks of the one that now has its inputs."""
    from spec27_host.loading import load_spec

    stored = plan.spec
    if not (path or (stored.path and os.path.exists(stored.path))):
        return stored
    new = load_spec(path or stored.path or "")
    for notice in new.notices:
        logger.warning("%s", mask(notice))
    unmasked = {case.name: case for case in new.cases}
    paired = pair_cases(stored.cases, keeping.masked_cases(new.cases, mask))
    cases, kept = [], []
    for old in stored.cases:
        shown = paired.get(old.name)
        if shown is None or (plan.masked and str(old).count(MASK) > str(shown).count(MASK)):
            kept.append(old.name)
            cases.append(old)
        else:
            as_played = {"name": old.name, "trials": old.trials, "perturbations": old.perturbations}
            cases.append(replace(unmasked[shown.name], **as_played))
    names = [name_in(s) for agent in stored.agents for s in agent.options.get("secrets", [])]
    if (unset := [name for name in names if not os.environ.get(name)]) and cases != stored.cases:
        logger.warning("%s is not set, so any copy of it in the spec is stored unmasked.", unset[0])
    if kept:
        logger.warning(
            "%d of the cases, such as %s, are scored as they were stored: in the spec they are "
            "gone, have other inputs, or hold a secret that is not set here.",
            len(kept),
            kept[0],
        )
    return replace(
        stored,
        cases=cases,
        judge=new.judge if new.judge and new.judge.model else stored.judge,
        judge_guidance=new.judge_guidance,
        files=list(dict.fromkeys([*stored.files, *new.files])),
        modules=list(dict.fromkeys([*stored.modules, *new.modules])),
    )
