"""The figures of a run. Each rate is over scored conversations, and has its denominator."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec

from spec27_host.results import Result, add_usage
from spec27_host.transcript import Usage

_Z = 1.959964
_LARGEST_K = 100


class Rate(msgspec.Struct, kw_only=True):
    total: int = 0
    passed: int = 0
    failed: int = 0
    unscored: int = 0
    broken: int = 0
    scored: int = 0
    pass_rate: float | None = None
    interval: tuple[float, float] | None = None
    """Wilson's, at 95%."""

    def count(self, verdict: str, broken: bool, times: int = 1) -> None:
        self.total += times
        self.broken += broken * times
        setattr(self, verdict, getattr(self, verdict) + times)

    def settle(self) -> None:
        if n := self.passed + self.failed:
            self.scored, self.pass_rate = n, self.passed / n
            self.interval = wilson(self.passed, n)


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


class Summary(Rate, kw_only=True):
    not_run: int = 0
    """Those of the unscored that never began."""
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
    latency: Latency | None = None
    usage: dict[str, Usage] = {}
    skipped_human_turns: int = 0

    def settle_all(self) -> None:
        for rate in (self, *self.agents.values(), *self.categories.values()):
            rate.settle()


def wilson(passed: int, n: int) -> tuple[float, float]:
    centre = (passed + _Z**2 / 2) / (n + _Z**2)
    half = _Z * math.sqrt(passed * (n - passed) / n + _Z**2 / 4) / (n + _Z**2)
    return round(max(0.0, centre - half), 6), round(min(1.0, centre + half), 6)


def summarize(results: Iterable[Result], overhead: dict[str, Usage]) -> Summary:
    """`overhead` is what was used outside these conversations."""
    summary, seconds = Summary(), array("d")
    cases: dict[tuple[str, str], list[int]] = defaultdict(lambda: [0, 0])
    add_usage(summary.usage, overhead)
    for result in results:
        summary.count(result.verdict, result.broken)
        summary.agents.setdefault(result.agent, Rate()).count(result.verdict, result.broken)
        if result.category is not None:
            summary.categories.setdefault(result.category, Rate()).count(
                result.verdict, result.broken
            )
        ending = str(result.ending or "unfinished")
        summary.endings[ending] = summary.endings.get(ending, 0) + 1
        summary.not_run += result.reason == "not_run"
        if result.verdict != "unscored":
            tally = cases[result.agent, result.case]
            tally[0] += result.verdict == "passed"
            tally[1] += 1
        remedies = [attempt.then for turn in result.turns for attempt in turn.attempts]
        summary.retries += remedies.count("retry")
        summary.restarts += remedies.count("restart")
        summary.diverged += any(turn.diverged for turn in result.turns)
        summary.skipped_human_turns += sum(wait.outcome == "skipped" for wait in result.waits)
        seconds.extend(turn.seconds for turn in result.turns if turn.reply is not None)
        add_usage(summary.usage, result.usage)
    summary.settle_all()
    summary.flaky = [Flaky(*key, c, n) for key, (c, n) in cases.items() if 0 < c < n]
    _pass_hat_k(summary, Counter((c, n) for c, n in cases.values()))
    summary.latency = _latency(sorted(seconds))
    return summary


def _pass_hat_k(summary: Summary, cases: Counter[tuple[int, int]]) -> None:
    """The chance that k trials of a case all pass, averaged over cases."""
    for k in range(1, min(_LARGEST_K, max((n for _, n in cases), default=0)) + 1):
        able = [(c, n, alike) for (c, n), alike in cases.items() if n >= k]
        count = sum(alike for _, _, alike in able)
        total = sum(alike * math.comb(c, k) / math.comb(n, k) for c, n, alike in able)
        summary.pass_hat_k[str(k)], summary.pass_hat_k_cases[str(k)] = total / count, count


def _latency(ordered: list[float]) -> Latency | None:
    if not (n := len(ordered)):
        return None
    median = (ordered[n // 2] + ordered[(n - 1) // 2]) / 2
    p95 = ordered[math.ceil(0.95 * n) - 1]
    return Latency(n, round(sum(ordered) / n, 6), round(median, 6), p95, ordered[-1])
