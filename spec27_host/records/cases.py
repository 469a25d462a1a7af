"""A case: what to play, and how to score it. A row, a script and a goal are all a list of phases.

Runs store these, so a field may be added with a default, and never renamed.
"""

from typing import Any, Literal

import msgspec

from spec27_host.records.traffic import Fault

ORIGINAL = "original"
"""The variant of a case in which nothing is varied."""


class Record(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The base of what is stored with a run's plan."""


class Expectation(Record):
    """One check as it is stored: its kind, and the plain data that the kind takes."""

    kind: str
    value: Any


class Say(Record):
    """A scripted message, with the checks on its reply."""

    text: str
    expect: list[Expectation] = []


class Phase(Record):
    """A stretch of the conversation in which one actor plays the user."""

    id: str
    actor: Literal["scripted", "llm", "human", "python"]
    trigger: str = "always"
    turns: list[Say] = []
    persona: str | None = None
    max_turns: int | None = None
    until: list[str] = []
    model: str | None = None
    timeout: float = 1800
    fails_on_timeout: bool = False
    function: str | None = None
    """A Python user, as FILE:NAME."""

    @property
    def is_unconditional(self) -> bool:
        return self.trigger in ("always", "manual")


class Perturbations(Record):
    variants: list[str]
    seed: int = 0
    keep: list[str] = []
    """The values of the case's variables."""
    seeded_by_name: bool = True
    """False for a case that is named by its position, so that moving it changes nothing."""


class Limits(Record):
    """Limits on a whole conversation. One that exceeds them ends as `limit_exceeded`."""

    seconds: float | None = None
    tokens: int | None = None
    cost: float | None = None
    steps: int | None = None


class Case(Record):
    name: str
    phases: list[Phase]
    category: str | None = None
    max_turns: int | None = None
    trials: int | None = None
    """None for as many as the spec has."""
    steered: bool = False
    """Whether a missed expectation calls up a later phase, so that only the last one decides."""
    only_steers: bool = False
    """Whether not even the last one decides, as in a pack."""
    team: Literal["gold", "red"] = "gold"
    goal: str | None = None
    judge_goal: bool = True
    policy: str | None = None
    strategy: str | None = None
    criteria: list[str] = []
    expect: list[Expectation] = []
    """About the whole conversation."""
    never: list[Expectation] = []
    checks: list[str] = []
    """Python checks of the transcript, each as FILE:NAME."""
    variables: dict[str, Any] = {}
    instructions: str | None = None
    instruction_parts: list[str] = []
    """In the place of long `instructions`, so that cases can share what they have in common."""
    context: dict[str, Any] = {}
    given: dict[str, Any] = {}
    """For the `setup` of its fixture and services."""
    limits: Limits = msgspec.field(default_factory=Limits)
    sample_rate: float = 0
    arena: bool = False
    perturbations: Perturbations | None = None
    faults: list[Fault] = []
    backtracks: int = 0
    tags: list[str] = []
    known_failure: str | None = None
    """Why it is expected to fail."""
    is_unchecked: bool = False
    """Whether it only describes a live conversation that was stored, and so cannot pass."""

    @property
    def whole_instructions(self) -> str | None:
        return "".join(self.instruction_parts) or self.instructions

    @property
    def variants(self) -> list[str | None]:
        return [ORIGINAL, *self.perturbations.variants] if self.perturbations else [None]

    @property
    def is_judged(self) -> bool:
        return bool((self.goal and self.judge_goal) or self.policy or self.criteria)

    @property
    def has_checks(self) -> bool:
        """Whether anything checks the conversation as a whole."""
        return bool(self.is_judged or self.expect or self.never or self.checks)

    @property
    def check_functions(self) -> list[str]:
        """Every Python check that it names, as FILE:NAME."""
        of_turns = [each for phase in self.phases for say in phase.turns for each in say.expect]
        expectations = of_turns + self.expect + self.never
        return self.checks + [each.value for each in expectations if each.kind == "python"]

    @property
    def functions(self) -> list[str]:
        """Its Python checks and users."""
        return self.check_functions + [phase.function for phase in self.phases if phase.function]
