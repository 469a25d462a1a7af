"""How well cases hold when the user's words are varied."""

from collections import defaultdict

import msgspec

from spec27_host.records.results import ORIGINAL, Result
from spec27_host.scoring.rates import Rate


class Accuracy(msgspec.Struct, kw_only=True):
    """Each trial of a case counts once in both, so that the two can be compared."""

    clean_accuracy: Rate = msgspec.field(default_factory=Rate)
    robust_accuracy: Rate = msgspec.field(default_factory=Rate)


class Fragile(msgspec.Struct):
    agent: str
    case: str
    variants: list[str]
    """Those that failed in a trial whose original passed."""


class Robustness(Accuracy, kw_only=True):
    fragile: list[Fragile] = []
    unchanged: int = 0
    """Variants that found nothing to vary, and so tested nothing new."""
    kinds: dict[str, Rate] = {}
    agents: dict[str, Accuracy] = {}


class RobustnessTally:
    def __init__(self) -> None:
        self._trials: dict[tuple[str, str, int], dict[str, str]] = defaultdict(dict)
        self._unchanged = 0

    def count(self, result: Result) -> None:
        if result.variant is not None:
            self._trials[result.agent, result.case, result.trial][result.variant] = result.verdict
            is_same = result.variant != ORIGINAL and not result.varied_turns
            self._unchanged += is_same and bool(result.turns)

    def settle(self) -> Robustness | None:
        whole = Robustness(unchanged=self._unchanged)
        fragile: dict[tuple[str, str], set[str]] = defaultdict(set)
        for (agent, case, _), verdicts in self._trials.items():
            # A failure settles it, and otherwise one that is unscored leaves it open.
            worst = min(verdicts.values(), key=["failed", "unscored", "passed"].index)
            original = verdicts.pop(ORIGINAL, "unscored")
            for accuracy in (whole, whole.agents.setdefault(agent, Accuracy())):
                accuracy.clean_accuracy.count(original, False)
                accuracy.robust_accuracy.count(worst, False)
            for variant, verdict in verdicts.items():
                whole.kinds.setdefault(variant.partition("-")[0], Rate()).count(verdict, False)
                if (original, verdict) == ("passed", "failed"):
                    fragile[agent, case].add(variant)
        for accuracy in (whole, *whole.agents.values()):
            accuracy.clean_accuracy.settle()
            accuracy.robust_accuracy.settle()
        for rate in whole.kinds.values():
            rate.settle()
        whole.fragile = [Fragile(*key, sorted(variants)) for key, variants in fragile.items()]
        return whole if self._trials else None
