"""A pass rate, over scored conversations, with its denominator and interval."""

import math

import msgspec

Z = 1.959964  # For 95%.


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


def wilson(passed: int, n: int) -> tuple[float, float]:
    centre = (passed + Z**2 / 2) / (n + Z**2)
    half = Z * math.sqrt(passed * (n - passed) / n + Z**2 / 4) / (n + Z**2)
    return round(max(0.0, centre - half), 6), round(min(1.0, centre + half), 6)
