"""Two runs, or two agents of one run, side by side by case."""

import os
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import Literal, NamedTuple

import msgspec

from spec27_host.figures.difference import paired_difference
from spec27_host.figures.summary import Latency, summarize
from spec27_host.log import logger
from spec27_host.records.cases import Case
from spec27_host.records.errors import ConfigError
from spec27_host.records.results import Result
from spec27_host.records.transcript import Usage
from spec27_host.runs.pairing import pair_cases
from spec27_host.runs.view import RunView
from spec27_host.specs.problems import suggest
from spec27_host.store.records import Run
from spec27_host.store.store import NotFound, Store


class Outcome(msgspec.Struct):
    """Of one case on one side."""

    passed: int = 0
    scored: int = 0
    unscored: int = 0
    """Also the failures that are left out of rates."""
    seconds: float = 0
    """Like `tokens`, the agent's mean for a scored conversation."""
    tokens: float = 0
    failure: str | None = None
    """The id of a conversation that failed."""
    why: str = ""

    def count(self, result: Result, run_has_unscored: bool) -> None:
        if not result.is_rated(run_has_unscored):
            self.unscored += 1
            return
        self.scored += 1
        self.passed += result.verdict == "passed"
        self.seconds += (sum(turn.seconds for turn in result.turns) - self.seconds) / self.scored
        self.tokens += (result.usage.get("agent", Usage()).tokens - self.tokens) / self.scored
        if result.verdict == "failed" and self.failure is None:
            self.failure, self.why = result.id, result.why[:500]


class Row(msgspec.Struct):
    case: str
    change: str
    a: Outcome
    b: Outcome


class Side(msgspec.Struct):
    """Its figures are over the cases that both sides scored."""

    run_id: str
    agents: list[str]
    pass_rate: float | None
    latency: Latency | None
    usage: dict[str, Usage]


class Comparison(msgspec.Struct, kw_only=True):
    format: int = 1
    verdict: Literal["regression", "improvement", "no_clear_change", "unscored"] = "unscored"
    difference: float | None = None
    interval: tuple[float, float] | None = None
    compared: int
    unscored: int
    newly_failing: list[str]
    newly_passing: list[str]
    only_in_a: list[str]
    only_in_b: list[str]
    a: Side
    b: Side
    cases: list[Row]


class _Choice(NamedTuple):
    run: Run
    agents: list[str]
    aliases: dict[str, str] = {}
    """The names under which its cases are paired, where those are not their own."""


def compare(store: Store, a: str, b: str, run: str | None = None) -> Comparison:
    first, second = _choose(store, a, b, run)
    cases = (store.plan(choice.run.run_id).spec.cases for choice in (first, second))
    choices = first, second._replace(aliases=_aliases(*cases))
    before, after = (_outcomes(store, choice) for choice in choices)
    rows = [
        Row(case, _change(outcome, after[case]), outcome, after[case])
        for case, outcome in before.items()
        if case in after
    ]
    if not rows:
        raise ConfigError(f"{a} and {b} have no case in common. Compare runs of the same spec.")
    paired = [row for row in rows if row.change != "unscored"]
    names = {row.case for row in paired}
    found = Comparison(
        compared=len(paired),
        unscored=sum(row.a.unscored + row.b.unscored for row in rows),
        newly_failing=[row.case for row in rows if row.change == "newly_failing"],
        newly_passing=[row.case for row in rows if row.change == "newly_passing"],
        only_in_a=[case for case in before if case not in after],
        only_in_b=[case for case in after if case not in before],
        a=_side(store, choices[0], names, before),
        b=_side(store, choices[1], names, after),
        cases=rows,
    )
    if paired:
        tallies = [((r.a.passed, r.a.scored), (r.b.passed, r.b.scored)) for r in paired]
        found.difference, low, high = paired_difference(tallies)
        found.interval = (low, high)
        found.verdict = (
            "regression" if high < 0 else "improvement" if low > 0 else "no_clear_change"
        )
        if found.a.pass_rate and all(row.b.why.startswith("load_error") for row in paired):
            found.verdict = "regression"  # Its run stopped there, which is not chance.
    return found


def _aliases(before: list[Case], after: list[Case]) -> dict[str, str]:
    """A row is named by its place, which an insertion shifts, so what a case says comes first."""

    same = {case.name: name for name, case in pair_cases(before, after).items()}
    displaced = {case.name for case in after} & set(same.values()) - same.keys()
    return same | {name: f"{name} (new)" for name in displaced}


def _choose(store: Store, a: str, b: str, within: str | None) -> tuple[_Choice, _Choice]:
    for run in [store.run(within)] if within else store.runs(50):
        x, y = (name if name in run.agents else os.path.normpath(name) for name in (a, b))
        if within or {x, y} <= set(run.agents):
            return _agent_of(run, x), _agent_of(run, y)
    first, second = (_named(store, name) for name in (a, b))
    if len(first.agents) == len(second.agents) == 1:
        return first, second
    shared = [agent for agent in first.agents if agent in second.agents]
    if not shared:
        agents = ", ".join(first.agents + second.agents)
        raise ConfigError(f"Say which agents to compare, as RUN:AGENT. These have: {agents}.")
    if left := sorted({*first.agents, *second.agents} - {*shared}):
        logger.warning("Not in both runs, and so not compared: %s.", ", ".join(left))
    return first._replace(agents=shared), second._replace(agents=shared)


def _named(store: Store, name: str) -> _Choice:
    run_name, _, agent = name.partition(":")
    try:
        run = store.run(run_name)
    except NotFound as error:
        raise NotFound(f"{error} To compare agents, name two of one run.") from None
    return _agent_of(run, agent) if agent else _Choice(run, run.agents)


def _agent_of(run: Run, agent: str) -> _Choice:
    if agent not in run.agents:
        advice = suggest(agent, run.agents, "agents")
        raise NotFound(f"The run {run.run_id[:8]} has no agent {agent}. {advice}")
    return _Choice(run, [agent])


def _results(store: Store, choice: _Choice) -> Iterator[tuple[str, Result]]:
    for result in RunView(store, choice.run).results():
        if result.agent in choice.agents:
            result.case = choice.aliases.get(result.case, result.case)
            several = len(choice.agents) > 1
            yield f"{result.label} ({result.agent})" if several else result.label, result


def _outcomes(store: Store, choice: _Choice) -> dict[str, Outcome]:
    found: dict[str, Outcome] = defaultdict(Outcome)
    has_unscored = RunView(store, choice.run).summary.unscored > 0
    for case, result in _results(store, choice):
        found[case].count(result, has_unscored)
    return found


def _side(store: Store, choice: _Choice, cases: set[str], outcomes: dict[str, Outcome]) -> Side:
    summary = summarize((result for case, result in _results(store, choice) if case in cases), {})
    rates = [outcomes[case].passed / outcomes[case].scored for case in cases]
    rate = round(fmean(rates), 6) if rates else None
    return Side(choice.run.run_id, choice.agents, rate, summary.latency, summary.usage)


def _change(a: Outcome, b: Outcome) -> str:
    if not (a.scored and b.scored):
        return "unscored"
    before, after = a.passed / a.scored, b.passed / b.scored
    if before == after:
        return "same"
    if after < before:
        return "newly_failing" if before == 1 else "worse"
    return "newly_passing" if after == 1 else "better"
