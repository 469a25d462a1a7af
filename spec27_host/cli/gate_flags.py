"""The flags that decide a run's exit status."""

from __future__ import annotations

import os
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from spec27_host.cli.flags import group, option, switch
from spec27_host.records.errors import ConfigError

if TYPE_CHECKING:
    from spec27_host.records.figures.gate import GateResult
    from spec27_host.runs.view import RunView
    from spec27_host.store.store import Store

_PANEL = "Gate options"
MAX_RISE = option(
    "NAME=N%",
    "Exit with 1 if the agent's tokens, cost or latency rose by more than this against "
    "the baseline, as in tokens=20%. Repeat the flag for several limits.",
    "--max-rise",
    rich_help_panel=_PANEL,
)
STRICT = switch(
    "--strict",
    "Also exit with 1 if any case or check that passed in the baseline fails, and with 3 "
    "if one is undecided or a case is gone. A replay is always strict.",
    rich_help_panel=_PANEL,
)


class GateFlags(NamedTuple):
    """The values of the gate's flags, as the user typed them."""

    min_pass_rate: str | None = None
    baseline: str | None = None
    max_rise: list[str] | None = None
    strict: bool = False

    @property
    def files(self) -> list[str]:
        """The baseline's file, if it is one. No agent may read it, and no report may replace it."""
        names = [self.baseline, self.baseline.partition(":")[0]] if self.baseline else []
        return [name for name in names if os.path.isfile(name)][:1]

    def read(self, open_store: Callable[[], Store]) -> Callable[[RunView], GateResult] | None:
        """Return a function that applies these flags to a run, or None if no flag was given.

        Raises ConfigError if a flag's value cannot be used.
        """
        if self == GateFlags():
            return None
        from spec27_host.records.figures.gate import Gate
        from spec27_host.records.figures.rises import parse_limits
        from spec27_host.runs.comparisons import sides
        from spec27_host.runs.comparisons.baseline import gate_against

        if self.baseline is None and (self.max_rise or self.strict):
            flag = "--max-rise" if self.max_rise else "--strict"
            raise ConfigError(f"{flag} needs a run to compare with. Add --baseline RUN_OR_JSON.")
        minimum = None if self.min_pass_rate is None else _parse_share(self.min_pass_rate)
        gate, limits = Gate(minimum, self.strict), parse_limits(self.max_rise or [])
        if self.baseline is None:
            return lambda view: view.decide(gate)
        return partial(gate_against, sides.named(open_store(), self.baseline), limits, gate=gate)


class _Flags:
    min_pass_rate: str | None = option(
        "R",
        "Allow some failures, as long as this share of all conversations passes, such as 0.95.",
        rich_help_panel=_PANEL,
    )
    baseline: str | None = option(
        "RUN_OR_JSON",
        "Exit with 1 on a regression against this baseline, which is a stored run or a file "
        "that --write-baseline or --json wrote.",
        rich_help_panel=_PANEL,
    )
    max_rise: list[str] | None = MAX_RISE
    strict: bool = STRICT


ALL = group(_Flags, GateFlags)
ONLY_MIN_PASS_RATE = group(_Flags, GateFlags, "min_pass_rate")


def _parse_share(text: str) -> Fraction:
    """Parse `0.95` or `95%` as an exact fraction, so that 19 of 20 meets 0.95."""
    number = text.strip().removesuffix("%")
    try:
        share = Fraction(str(float(number))) / (100 if "%" in text else 1)
        if 0 <= share <= 1:
            return share
    except ValueError:
        pass
    raise ConfigError(
        f"--min-pass-rate {text} is not a share. Give a number from 0 to 1, such as 0.95, or a "
        "percentage, such as 95%."
    )
