"""How a pack scores a conversation. Runs store this, as they do `model.py`."""

from typing import Any

import msgspec


class Record(msgspec.Struct, kw_only=True, omit_defaults=True):
    pass


class Validator(Record):
    key: str
    type: str
    target: str
    expected: str = ""
    config: dict[str, Any] = {}


class PackJudge(Record):
    key: str
    mode: str
    models: list[str]
    question: str
    samples: int = 3
    context: list[str] = []
    reference: str | None = None
    expect: bool = True
    scale: tuple[float, float] = (1, 5)
    clauses: list[str] = []
    aggregation: str = "mean"
    timeout: float = 60

    @property
    def sources(self) -> list[str]:
        return [*self.context, *filter(None, [self.reference])]


class Weighted(Record):
    """A dimension, or one of the behavioural signals."""

    key: str
    weight: float = 1
    gate: bool = False
    threshold: float | None = None
    source: str = ""
    parts: list[str] = []
    """The keys of its validators, or of its judge or metric."""
    span: tuple[float, float] | None = None
    """The values of its metric that score 1 and 0."""


class Scorecard(Record):
    validators: list[Validator]
    dimensions: list[Weighted]
    judges: list[PackJudge] = []
    metrics: dict[str, str] = {}
    """The collector of each."""
    signals: list[Weighted] = []
    strategy: str = "weighted"
    threshold: float | None = None
    judge_tokens: int | None = None
    evidence: dict[str, str] = {}
    """The text of each reference to the case."""


class Limits(Record):
    """On a whole conversation."""

    seconds: float | None = None
    tokens: int | None = None
    cost: float | None = None
    steps: int | None = None
