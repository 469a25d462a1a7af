"""Score stored transcripts again, without the agent."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from spec27_host.log import logger
from spec27_host.records.errors import ConfigError
from spec27_host.records.masking import MASK, Masker
from spec27_host.records.results import total_usage
from spec27_host.runs import fingerprints, stored_secrets
from spec27_host.runs.pairing import pair_cases
from spec27_host.runs.planning import Choices, jobs, relabelled, settle
from spec27_host.runs.runner import Runner, Work
from spec27_host.runs.starting import claimed
from spec27_host.runs.suite import Suite
from spec27_host.runtime.bound_secrets import name_in
from spec27_host.specs.model import AgentChoice, Spec
from spec27_host.store.records import Plan, planned_counts
from spec27_host.store.store import Store

_KEPT_FROM_THE_RUN = ("token_budget", "shares_budget", "record", "replay", "prunes")


async def rescore(store: Store, name: str, choices: Choices, path: str | None = None) -> Runner:
    """Return a runner that scores a stored run again.

    The checks come from `path` if it is given, or else from the spec's file as it is now. If that
    file is gone, they come from the stored spec.
    """
    async with claimed(store, name) as run:
        plans = store.plans(run.run_id)
        masks = [stored_secrets.mask_of(plan.spec) for plan in plans]
        specs = []
        for plan, mask, own_path in zip(plans, masks, _paths(plans, path), strict=True):
            own = replace(choices, judge_model=choices.judge_model or plan.spec.chosen_judge)
            # New checks put new questions to the judge, which no recording has.
            live = replace(
                _with_current_checks(plan, own_path, mask), record=None, replay=None, prunes=False
            )
            specs.append(settle(stored_secrets.with_model_keys(live), own))
        suite = Suite.for_scoring(specs, masks)
        run.overhead = total_usage(run.overhead, await suite.check_models())
        count = sum(result.ending is not None for _, result in store.results(run.run_id))
        plans = list(map(_updated_plan, plans, specs, masks))
        run.planned = planned_counts(specs)
        store.begin_rescoring(run, plans)

    def work() -> Iterator[Work]:
        planned = jobs(*specs)
        for position, result in store.results(run.run_id):
            job = next(job for job in planned if job.position == position)
            if result.ending is not None:
                yield Work(job, relabelled(result, job.case))

    return Runner(store, run, plans, suite, work(), count)


def _paths(plans: list[Plan], path: str | None) -> list[str | None]:
    """Return the file to use for each plan. Among several, `path` replaces the spec of its name."""
    if path is None or len(plans) == 1:
        return [path] * len(plans)
    from spec27_host.loading import load_spec

    names = [plan.spec.name for plan in plans]
    same = [plan.spec.name for plan in plans if plan.spec.path == os.path.abspath(path)]
    name = same[0] if same else load_spec(path).name
    if name not in names:
        raise ConfigError(
            f"This run has several specs, and none is named {name}. Give {path} the name of the "
            f"one that it replaces: {', '.join(names)}."
        )
    return [path if own == name else None for own in names]


def _updated_plan(plan: Plan, spec: Spec, mask: Masker) -> Plan:
    """Return the plan with the checks of this spec."""
    as_run = {name: getattr(plan.spec, name) for name in _KEPT_FROM_THE_RUN}
    kept = replace(stored_secrets.without_secrets(spec, mask), **as_run)
    is_masked = plan.masked or kept.checked_cases != spec.checked_cases
    return replace(plan, spec=kept, masked=is_masked, digests=fingerprints.digests(spec, mask))


def _with_current_checks(plan: Plan, path: str | None, mask: Masker) -> Spec:
    """Return the stored spec, giving each case the checks of the current case with its inputs."""
    from spec27_host.loading import load_spec

    stored = plan.spec
    if not (path or (stored.path and os.path.exists(stored.path))):
        return stored
    new = load_spec(path or stored.path or "", shared_only=stored.imported is not None)
    for notice in new.notices:
        logger.warning("%s", mask(notice))
    if stored.imported is not None:
        stored = replace(stored, shared_checks=new.shared_checks, path=new.path)
        return _with_scoring_of(stored, new)
    unmasked = {case.name: case for case in new.cases}
    paired = pair_cases(stored.cases, stored_secrets.masked_cases(new.cases, mask))
    cases, kept = [], []
    for old in stored.cases:
        masked = paired.get(old.name)
        if masked is None or (plan.masked and str(old).count(MASK) > str(masked).count(MASK)):
            kept.append(old.name)
            cases.append(old)
        else:
            as_played = {"name": old.name, "trials": old.trials, "perturbations": old.perturbations}
            cases.append(replace(unmasked[masked.name], **as_played))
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
    return _with_scoring_of(replace(stored, cases=cases), new)


def _with_scoring_of(stored: Spec, new: Spec) -> Spec:
    """Give a stored spec all else of the current one that bears on scoring."""
    tools = [tool for agent in new.agents for tool in agent.options.get("tools", [])]

    def with_tools(agent: AgentChoice) -> AgentChoice:
        own = new.tools_of(agent.name) if agent.name in new.agent_names else tools
        is_from_the_spec = "tools" not in agent.chosen and (own or "tools" in agent.options)
        return replace(agent, options=agent.options | {"tools": own}) if is_from_the_spec else agent

    return replace(
        stored,
        agents=list(map(with_tools, stored.agents or new.agents)),
        tests_its_judge=new.tests_its_judge,
        judge=new.judge if new.judge and new.judge.model else stored.judge,
        judge_guidance=new.judge_guidance,
        files=list(dict.fromkeys([*stored.files, *new.files])),
        modules=list(dict.fromkeys([*stored.modules, *new.modules])),
    )
