"""Measure whether cases still pass when the user's words are varied."""

from collections import defaultdict

import msgspec

from spec27_host.records.cases import ORIGINAL
from spec27_host.records.figures.rates import Rate, RateTally
from spec27_host.records.results import Result


class Accuracy(msgspec.Struct, kw_only=True):
    """The pass rate of the original wording (clean), and of all variants together (robust).

    Each trial of a case counts once in both rates, so that the two can be compared.
    """

    clean_accuracy: Rate = msgspec.field(default_factory=Rate)
    robust_accuracy: Rate = msgspec.field(default_factory=Rate)


class Fragile(msgspec.Struct):
    """A case that an agent passes in its original wording, and fails in some variant."""

    agent: str
    case: str
    variants: list[str]
    """The variants that failed in a trial whose original passed."""


class Robustness(Accuracy, kw_only=True):
    """A run's accuracy under variation: in total, by kind of variant, and by agent."""

    fragile: list[Fragile] = []
    unchanged: int = 0
    """Variants that found nothing to vary, and so tested nothing new."""
    kinds: dict[str, Rate] = {}
    agents: dict[str, Accuracy] = {}


class RobustnessTally:
    """Collects the verdicts of each trial's variants, towards one Robustness."""

    def __init__(self) -> None:
        self._trials: dict[tuple[str, str, int], dict[str, str]] = defaultdict(dict)
        self._unchanged = 0

    def add(self, result: Result, is_rated: bool) -> None:
        if result.variant is not None and result.injected_into is None:
            verdict = result.verdict if is_rated else "unscored"
            self._trials[result.agent, result.full_name, result.trial][result.variant] = verdict
            is_same = result.variant != ORIGINAL and not result.varied_turns
            if is_same and result.turns:
                self._unchanged += 1

    def robustness(self) -> Robustness | None:
        """Return the figures, or None if the run had no variants."""
        if not self._trials:
            return None
        # These two are keyed by agent. The key None holds the total of all agents.
        clean: dict[str | None, RateTally] = defaultdict(RateTally)
        robust: dict[str | None, RateTally] = defaultdict(RateTally)
        kinds: dict[str, RateTally] = defaultdict(RateTally)
        fragile: dict[tuple[str, str], set[str]] = defaultdict(set)
        for (agent, case, _), verdicts in self._trials.items():
            # A trial fails if any variant failed. Otherwise it is unscored if any variant is.
            worst = min(verdicts.values(), key=["failed", "unscored", "passed"].index)
            original = verdicts.pop(ORIGINAL, "unscored")
            for group in (None, agent):
                clean[group].add(original, case)
                robust[group].add(worst, case)
            for variant, verdict in verdicts.items():
                kinds[variant.partition("-")[0]].add(verdict, case)
                if (original, verdict) == ("passed", "failed"):
                    fragile[agent, case].add(variant)
        return Robustness(
            clean_accuracy=clean[None].rate(),
            robust_accuracy=robust[None].rate(),
            fragile=[Fragile(*key, sorted(variants)) for key, variants in fragile.items()],
            unchanged=self._unchanged,
            kinds={kind: tally.rate() for kind, tally in kinds.items()},
            agents={
                agent: Accuracy(clean_accuracy=tally.rate(), robust_accuracy=robust[agent].rate())
                for agent, tally in clean.items()
                if agent is not None
            },
        )
