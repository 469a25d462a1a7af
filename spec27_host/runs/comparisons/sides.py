"""Find the two sides of a comparison from the names that a person gave."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from spec27_host.records.errors import ConfigError
from spec27_host.records.figures.summary import Summary, summarize
from spec27_host.runs.comparisons import played_run
from spec27_host.runs.comparisons.played_run import PlayedRun
from spec27_host.runs.view import RunView
from spec27_host.runtime.entry_point import SUFFIXES
from spec27_host.specs.problems import suggest
from spec27_host.store.store import NotFound, Store

_RUNS_SEARCHED = 50


class Choice(NamedTuple):
    """One side of a comparison: a run, and the agents of the run that are compared."""

    run: PlayedRun
    agents: list[str]
    pairs_by_agent: bool = False
    """Whether each case has several agents, which are told apart by name."""
    unpaired_agents: Sequence[str] = ()
    """The agents that the other side lacks. Their cases count as being on this side only."""

    def summary(self) -> Summary:
        """Return the figures of this side's agents."""
        agents = {*self.agents, *self.unpaired_agents}
        if self.run.summary is not None and agents == set(self.run.agents):
            return self.run.summary()
        return summarize((result for result in self.run.results() if result.agent in agents), {})


def choose(store: Store, a: str, b: str, within: str | None) -> tuple[Choice, Choice]:
    """Resolve the names `a` and `b` to the two sides of a comparison.

    They name two agents of the run `within`, or two agents of a recent run, or else two runs.
    """
    if within is not None:
        run = named(store, within).run
        return agent_of(run, a), agent_of(run, b)
    are_both_files = _is_a_file(a) and _is_a_file(b)
    recent_runs = [] if are_both_files else store.runs(_RUNS_SEARCHED)
    for stored in recent_runs:
        if all({name, os.path.normpath(name)} & {*stored.agents} for name in (a, b)):
            run = played_run.from_view(RunView(store, stored))
            return agent_of(run, a), agent_of(run, b)
    return with_shared_agents(named(store, a), named(store, b))


def named(store: Store, name: str) -> Choice:
    """Resolve a side that is named as RUN, FILE, RUN:AGENT or FILE:AGENT."""
    if os.path.exists(name):
        start, agent = name, ""
    else:
        start, _, agent = name.partition(":")
    if _is_a_file(start):
        run = played_run.from_file(start)
    else:
        try:
            run = played_run.from_view(RunView(store, store.run(start)))
        except NotFound as error:
            if not os.path.exists(start) or start.endswith(SUFFIXES):
                raise NotFound(f"{error} To compare agents, name two of one run.") from None
            run = played_run.from_file(start)
    return agent_of(run, agent) if agent else Choice(run, run.agents)


def with_shared_agents(
    first: Choice, second: Choice, how_to_choose: str = "as RUN:AGENT"
) -> tuple[Choice, Choice]:
    """Narrow both sides to the agents that they have in common.

    If each spec has one agent on both sides, those agents are compared whatever their names.
    """
    if _has_one_agent_for_each_spec(first) and _has_one_agent_for_each_spec(second):
        return first, second
    shared = [agent for agent in first.agents if agent in second.agents]
    if not shared:
        agents = ", ".join(first.agents + second.agents)
        raise ConfigError(
            f"Say which agents to compare, {how_to_choose}. The agents are: {agents}."
        )
    a, b = (
        Choice(side.run, shared, len(shared) > 1, [x for x in side.agents if x not in shared])
        for side in (first, second)
    )
    return a, b


def _has_one_agent_for_each_spec(choice: Choice) -> bool:
    if len(choice.agents) == 1:
        return True
    pairs = {(case.spec, case.agent) for case in choice.run.totals() if case.agent in choice.agents}
    return len(pairs) == len({spec for spec, _ in pairs})


def _is_a_file(name: str) -> bool:
    return name.lower().endswith(".json")


def agent_of(run: PlayedRun, name: str) -> Choice:
    agent = name if name in run.agents else os.path.normpath(name)
    if agent not in run.agents:
        advice = suggest(agent, run.agents, "agents")
        raise NotFound(f"The run {run.run_id[:8]} has no agent {agent}. {advice}")
    return Choice(run, [agent])
