"""The figures of a run. Each rate is over scored conversations, and has its denominator."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec

from spec27_host.records.figures.causes import Cause, CauseTally
from spec27_host.records.figures.injections import Injections, InjectionTally
from spec27_host.records.figures.rates import Rate, RateTally
from spec27_host.records.figures.robustness import Robustness, RobustnessTally
from spec27_host.records.results import Result, total_usage
from spec27_host.records.transcript import IMPORTED, ModelStep, Usage

_MAX_K = 100


class Flaky(msgspec.Struct):
    """A case of which an agent passed some trials and failed others."""

    agent: str
    case: str
    passed: int
    scored: int


class Latency(msgspec.Struct):
    """How long the answered turns took, in seconds."""

    turns: int
    mean: float
    median: float
    p95: float
    max: float


class KnownFailures(msgspec.Struct, kw_only=True):
    """The conversations of the cases that are marked as known failures."""

    total: int = 0
    passed: int = 0
    failed: int = 0
    unscored: int = 0
    now_passing: list[str] = []
    """The cases of which every conversation passed."""


class Summary(Rate, kw_only=True):
    """All the figures of a run."""

    not_run: int = 0
    """The unscored conversations that never started."""
    pass_hat_k: dict[str, float] = {}
    """For each k, the chance that k trials of a case all pass, averaged over cases."""
    pass_hat_k_cases: dict[str, int] = {}
    """For each k, the number of cases with at least k scored trials."""
    flaky: list[Flaky] = []
    agents: dict[str, Rate] = {}
    categories: dict[str, Rate] = {}
    endings: dict[str, int] = {}
    retries: int = 0
    restarts: int = 0
    diverged: int = 0
    """Conversations in which a replayed reply differed."""
    replayed: int = 0
    """Conversations with answers from a recording, whose latency and cost are not this run's."""
    latency: Latency | None = None
    usage: dict[str, Usage] = {}
    skipped_human_turns: int = 0
    replaced_expects: int = 0
    """Conversations that missed their last `expects`, where criteria or checks decide instead."""
    robustness: Robustness | None = None
    injections: Injections | None = None
    specs: dict[str, Rate] = {}
    """The rate of each spec, in a run of several specs."""
    tags: dict[str, Rate] = {}
    causes: list[Cause] = []
    known_failures: KnownFailures = msgspec.field(default_factory=KnownFailures)
    replay_misses: int = 0
    """Conversations with a request that their recording lacks."""
    host_faults: int = 0
    """Conversations in which the host, a fixture or a service failed."""
    stale: int = 0
    """Conversations that a rescoring has not finished, and that still have their old results."""

    @property
    def unexpected_failures(self) -> int:
        return self.failed - self.known_failures.failed


class SummaryTally:
    """Builds a run's Summary.

    `add` takes whole results, and gives every figure. `count` takes only counts of verdicts, and
    gives only the rates.
    """

    def __init__(self) -> None:
        self._overall = RateTally()
        self._agents: dict[str, RateTally] = defaultdict(RateTally)
        self._categories: dict[str, RateTally] = defaultdict(RateTally)
        self._specs: dict[str, RateTally] = defaultdict(RateTally)
        self._tags: dict[str, RateTally] = defaultdict(RateTally)
        self._causes = CauseTally()
        self._known_case_passes: dict[str, bool] = {}
        self._figures = Summary()
        self._passed: Counter[tuple[str, str]] = Counter()
        self._scored: Counter[tuple[str, str]] = Counter()
        self._unnamed_cases: Counter[tuple[int, int]] = Counter()
        """How many imported cases have each (passed, scored) pair."""
        self._seconds = array("d")
        self._lacks_usage = False
        self._robustness = RobustnessTally()
        self._injections = InjectionTally()

    def count(
        self,
        verdict: str,
        agent: str | None,
        category: str | None,
        case: str | None = "",
        **more: Any,
    ) -> None:
        """Count a verdict towards the rates only. `more` is passed to `RateTally.add`."""
        self._overall.add(verdict, case, **more)
        for groups, name in ((self._agents, agent), (self._categories, category)):
            if name is not None:
                groups[name].add(verdict, case, **more)

    def add(self, result: Result, is_rated: bool) -> None:
        """Count a result towards every figure."""
        figures, turns = self._figures, result.turns
        # Each imported conversation is its own case. A log may have millions, so no name is kept.
        case = None if result.reason == IMPORTED else result.full_name
        group = (result.agent, result.category, case)
        self.count(result.verdict, *group, rated=is_rated, broken=result.broken)
        spec_tallies = [] if result.spec is None else [self._specs[result.spec]]
        for tally in (*spec_tallies, *(self._tags[tag] for tag in result.tags)):
            tally.add(result.verdict, case, rated=is_rated, broken=result.broken)
        self._causes.add(result)
        if result.known_failure is not None:
            self._add_known_failure(result)
        if is_rated and case is None:
            self._unnamed_cases[int(result.verdict == "passed"), 1] += 1
        elif is_rated:
            self._scored[result.agent, result.label] += 1
            self._passed[result.agent, result.label] += result.verdict == "passed"
        ending = str(result.ending or "unfinished")
        figures.endings[ending] = figures.endings.get(ending, 0) + 1
        figures.not_run += result.reason == "not_run"
        remedies = [attempt.then for turn in turns for attempt in turn.attempts]
        figures.retries += remedies.count("retry")
        figures.restarts += remedies.count("restart")
        figures.diverged += any(turn.diverged for turn in turns)
        figures.replayed += result.replayed
        figures.replay_misses += result.is_replay_miss
        figures.host_faults += result.is_host_fault
        figures.stale += result.is_stale
        self._lacks_usage |= _may_lack_usage(result)
        figures.skipped_human_turns += sum(wait.outcome == "skipped" for wait in result.waits)
        figures.replaced_expects += any(c.absent and not c.advisory for c in result.checks)
        figures.usage = total_usage(figures.usage, result.usage) if result.usage else figures.usage
        self._seconds.extend(timed_seconds(result))
        self._robustness.add(result, is_rated)
        self._injections.add(result)

    def _add_known_failure(self, result: Result) -> None:
        known, has_passed = self._figures.known_failures, result.verdict == "passed"
        known.total += 1
        known.passed += has_passed
        known.failed += result.is_known_failure
        known.unscored += result.verdict == "unscored"
        so_far = self._known_case_passes.get(result.full_name, True)
        self._known_case_passes[result.full_name] = so_far and has_passed

    def summary(self, per_case: float | None = None) -> Summary:
        """Return the summary so far.

        If only `count` was used, give the number of conversations in each case as `per_case`.
        """
        per_agent = per_case and max(1, per_case / max(1, len(self._agents)))
        trials = {key: (self._passed[key], scored) for key, scored in self._scored.items()}
        summary = msgspec.structs.replace(
            self._figures,
            **msgspec.structs.asdict(self._overall.rate(per_case)),
            agents={name: tally.rate(per_agent) for name, tally in self._agents.items()},
            categories={name: tally.rate(per_case) for name, tally in self._categories.items()},
            flaky=[
                Flaky(agent, case, passed, scored)
                for (agent, case), (passed, scored) in trials.items()
                if 0 < passed < scored
            ],
            latency=latency_of(self._seconds),
            robustness=self._robustness.robustness(),
            injections=self._injections.injections(),
            specs={name: tally.rate() for name, tally in self._specs.items()},
            tags={name: tally.rate() for name, tally in self._tags.items()},
            causes=self._causes.causes(),
        )
        if self._lacks_usage and (used := summary.usage.get("agent")) and used.cost is not None:
            used.cost_is_lower_bound = True
        passing = [case for case, passes in self._known_case_passes.items() if passes]
        summary.known_failures.now_passing = passing
        _add_pass_hat_k(summary, self._unnamed_cases + Counter(trials.values()))
        return summary


def summarize(results: Iterable[Result], overhead: dict[str, Usage]) -> Summary:
    """Return the summary of a run. `overhead` is the model usage outside its conversations."""
    tally, has_unscored, deferred = SummaryTally(), False, []
    for result in results:
        has_unscored |= result.verdict == "unscored"
        if result.is_rated(True) != result.is_rated(False):
            deferred.append(result)  # Whether it is rated depends on all the other results.
        else:
            tally.add(result, result.is_rated(has_unscored))
    for result in deferred:
        tally.add(result, result.is_rated(has_unscored))
    summary = tally.summary()
    summary.usage = total_usage(overhead, summary.usage)
    return summary


def _may_lack_usage(result: Result) -> bool:
    """Whether the agent may have made calls to a model that the result's usage leaves out."""
    if result.view is None:  # Only the agent's own reports are known.
        return bool(result.turns) and "agent" not in result.usage
    return result.view == "partial" or any(
        isinstance(step, ModelStep) and step.is_answered and step.usage is None
        for turn in result.turns
        for step in turn.steps
    )


def _add_pass_hat_k(summary: Summary, cases: Counter[tuple[int, int]]) -> None:
    """Fill in pass^k. `cases` maps each (passed, scored) pair to the number of cases with it."""
    most_trials = max((scored for _, scored in cases), default=0)
    for k in range(1, min(_MAX_K, most_trials) + 1):
        eligible = [(passed, scored, n) for (passed, scored), n in cases.items() if scored >= k]
        case_count = sum(n for _, _, n in eligible)
        total = sum(
            n * math.comb(passed, k) / math.comb(scored, k) for passed, scored, n in eligible
        )
        summary.pass_hat_k[str(k)] = total / case_count
        summary.pass_hat_k_cases[str(k)] = case_count


def timed_seconds(result: Result) -> list[float]:
    """Return the duration of each turn that counts towards a run's latency."""
    return [t.seconds for t in result.turns if t.reply is not None and (t.seconds or t.is_timed)]


def latency_of(seconds: Iterable[float]) -> Latency | None:
    ordered = sorted(seconds)
    if not (n := len(ordered)):
        return None
    median = (ordered[n // 2] + ordered[(n - 1) // 2]) / 2
    p95 = ordered[math.ceil(0.95 * n) - 1]
    return Latency(n, round(sum(ordered) / n, 6), round(median, 6), p95, ordered[-1])
