"""The figures of a run. Each rate is over scored conversations, and has its denominator."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from spec27_host.figures.causes import Cause, CauseTally
from spec27_host.figures.rates import Rate, RateTally
from spec27_host.figures.robustness import Robustness, RobustnessTally
from spec27_host.records.results import Result, total_usage
from spec27_host.records.transcript import IMPORTED, Usage

_LARGEST_K = 100


class Flaky(msgspec.Struct):
    agent: str
    case: str
    passed: int
    scored: int


class Latency(msgspec.Struct):
    """In seconds, over the turns that were answered."""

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
    now_passing: list[str] = []
    """The cases of which every conversation passed."""


class Summary(Rate, kw_only=True):
    not_run: int = 0
    """The unscored conversations that never started."""
    pass_hat_k: dict[str, float] = {}
    pass_hat_k_cases: dict[str, int] = {}
    """For each k, the cases with that many scored trials."""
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
    specs: dict[str, Rate] = {}
    """In a run of several."""
    tags: dict[str, Rate] = {}
    causes: list[Cause] = []
    known_failures: KnownFailures = msgspec.field(default_factory=KnownFailures)

    @property
    def unexpected_failures(self) -> int:
        return self.failed - self.known_failures.failed


class SummaryTally:
    """Makes a run's summary: all of it from its results, or only its rates from their counts."""

    def __init__(self) -> None:
        self._whole = RateTally()
        self._agents: dict[str, RateTally] = defaultdict(RateTally)
        self._categories: dict[str, RateTally] = defaultdict(RateTally)
        self._specs: dict[str, RateTally] = defaultdict(RateTally)
        self._tags: dict[str, RateTally] = defaultdict(RateTally)
        self._causes = CauseTally()
        self._known_case_passes: dict[str, bool] = {}
        self._figures = Summary()
        self._passed: Counter[tuple[str, str]] = Counter()
        self._scored: Counter[tuple[str, str]] = Counter()
        self._lone: Counter[tuple[int, int]] = Counter()
        self._seconds = array("d")
        self._robustness = RobustnessTally()

    def count(
        self,
        verdict: str,
        agent: str | None,
        category: str | None,
        case: str | None = "",
        **more: Any,
    ) -> None:
        """Count towards the rates alone. `more` is for `RateTally.add`."""
        self._whole.add(verdict, case, **more)
        for groups, name in ((self._agents, agent), (self._categories, category)):
            if name is not None:
                groups[name].add(verdict, case, **more)

    def add(self, result: Result, is_rated: bool) -> None:
        figures, turns = self._figures, result.turns
        # A log may have millions, each a case of its own, so their names are not kept.
        case = None if result.reason == IMPORTED else result.full_name
        group = (result.agent, result.category, case)
        self.count(result.verdict, *group, rated=is_rated, broken=result.broken)
        of_its_spec = [] if result.spec is None else [self._specs[result.spec]]
        for tally in (*of_its_spec, *(self._tags[tag] for tag in result.tags)):
            tally.add(result.verdict, case, rated=is_rated, broken=result.broken)
        self._causes.add(result)
        if result.known_failure is not None:
            self._add_known_failure(result)
        if is_rated and case is None:
            self._lone[int(result.verdict == "passed"), 1] += 1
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
        figures.skipped_human_turns += sum(wait.outcome == "skipped" for wait in result.waits)
        figures.replaced_expects += any(c.absent and not c.advisory for c in result.checks)
        figures.usage = total_usage(figures.usage, result.usage) if result.usage else figures.usage
        self._seconds.extend(timed_seconds(result))
        self._robustness.add(result, is_rated)

    def _add_known_failure(self, result: Result) -> None:
        known, has_passed = self._figures.known_failures, result.verdict == "passed"
        known.total += 1
        known.passed += has_passed
        known.failed += result.is_known_failure
        so_far = self._known_case_passes.get(result.full_name, True)
        self._known_case_passes[result.full_name] = so_far and has_passed

    def summary(self, per_case: float | None = None) -> Summary:
        """`per_case` is how many conversations a case has, if only counts were given."""
        per_agent = per_case and max(1, per_case / max(1, len(self._agents)))
        trials = {key: (self._passed[key], scored) for key, scored in self._scored.items()}
        summary = msgspec.structs.replace(
            self._figures,
            **msgspec.structs.asdict(self._whole.rate(per_case)),
            agents={name: tally.rate(per_agent) for name, tally in self._agents.items()},
            categories={name: tally.rate(per_case) for name, tally in self._categories.items()},
            flaky=[Flaky(*key, c, n) for key, (c, n) in trials.items() if 0 < c < n],
            latency=latency_of(self._seconds),
            robustness=self._robustness.robustness(),
            specs={name: tally.rate() for name, tally in self._specs.items()},
            tags={name: tally.rate() for name, tally in self._tags.items()},
            causes=self._causes.causes(),
        )
        passing = [case for case, passes in self._known_case_passes.items() if passes]
        summary.known_failures.now_passing = passing
        _pass_hat_k(summary, self._lone + Counter(trials.values()))
        return summary


def summarize(results: Iterable[Result], overhead: dict[str, Usage]) -> Summary:
    """`overhead` is what was used outside these conversations."""
    tally, has_unscored, deferred = SummaryTally(), False, []
    for result in results:
        has_unscored |= result.verdict == "unscored"
        if result.is_rated(True) != result.is_rated(False):
            deferred.append(result)  # Whether it is rated depends on all the others.
        else:
            tally.add(result, result.is_rated(has_unscored))
    for result in deferred:
        tally.add(result, result.is_rated(has_unscored))
    summary = tally.summary()
    summary.usage = total_usage(overhead, summary.usage)
    return summary


def _pass_hat_k(summary: Summary, cases: Counter[tuple[int, int]]) -> None:
    """The chance that k trials of a case all pass, averaged over cases."""
    for k in range(1, min(_LARGEST_K, max((n for _, n in cases), default=0)) + 1):
        able = [(c, n, alike) for (c, n), alike in cases.items() if n >= k]
        count = sum(alike for _, _, alike in able)
        total = sum(alike * math.comb(c, k) / math.comb(n, k) for c, n, alike in able)
        summary.pass_hat_k[str(k)], summary.pass_hat_k_cases[str(k)] = total / count, count


def timed_seconds(result: Result) -> Iterator[float]:
    """The time of each turn that counts towards a run's latency."""
    return (turn.seconds for turn in result.turns if turn.reply is not None and turn.is_timed)


def latency_of(seconds: Iterable[float]) -> Latency | None:
    ordered = sorted(seconds)
    if not (n := len(ordered)):
        return None
    median = (ordered[n // 2] + ordered[(n - 1) // 2]) / 2
    p95 = ordered[math.ceil(0.95 * n) - 1]
    return Latency(n, round(sum(ordered) / n, 6), round(median, 6), p95, ordered[-1])
