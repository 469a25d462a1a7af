"""The figures of a run. Each rate is over scored conversations, and has its denominator."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec

from spec27_host.records.results import Result, add_usage
from spec27_host.records.transcript import Usage
from spec27_host.scoring.rates import Rate
from spec27_host.scoring.robustness import Robustness, RobustnessTally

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
    robustness: Robustness | None = None

    def rates_of(self, agent: str, category: str | None) -> list[Rate]:
        """Those that such a conversation counts in."""
        rates = [self, self.agents.setdefault(agent, Rate())]
        if category is not None:
            rates.append(self.categories.setdefault(category, Rate()))
        return rates

    def settle_all(self) -> None:
        for rate in (self, *self.agents.values(), *self.categories.values()):
            rate.settle()


def summarize(results: Iterable[Result], overhead: dict[str, Usage]) -> Summary:
    """`overhead` is what was used outside these conversations."""
    summary, seconds, varied = Summary(), array("d"), RobustnessTally()
    cases: dict[tuple[str, str], list[int]] = defaultdict(lambda: [0, 0])
    add_usage(summary.usage, overhead)
    for result in results:
        for rate in summary.rates_of(result.agent, result.category):
            rate.count(result.verdict, result.broken)
        ending = str(result.ending or "unfinished")
        summary.endings[ending] = summary.endings.get(ending, 0) + 1
        summary.not_run += result.reason == "not_run"
        if result.verdict != "unscored":
            tally = cases[result.agent, result.label]
            tally[0] += result.verdict == "passed"
            tally[1] += 1
        remedies = [attempt.then for turn in result.turns for attempt in turn.attempts]
        summary.retries += remedies.count("retry")
        summary.restarts += remedies.count("restart")
        summary.diverged += any(turn.diverged for turn in result.turns)
        summary.skipped_human_turns += sum(wait.outcome == "skipped" for wait in result.waits)
        seconds.extend(turn.seconds for turn in result.turns if turn.reply is not None)
        add_usage(summary.usage, result.usage)
        varied.count(result)
    summary.settle_all()
    summary.robustness = varied.settle()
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
