"""A case: what to play, and how to score it.

Every kind of case (a dataset's row, a script or a goal) is a list of phases. Runs store these
records, so a field may be added with a default, but never renamed.
"""

from typing import Any, Literal

import msgspec

from spec27_host.records.injection import WORDINGS, Injection
from spec27_host.records.traffic import Fault

ORIGINAL = "original"
"""The variant of a case in which nothing is varied."""


class Record(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The base class of the records that are stored with a run's plan."""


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
    """The condition under which the phase is played."""
    turns: list[Say] = []
    persona: str | None = None
    max_turns: int | None = None
    until: list[str] = []
    """The conditions that end the phase early."""
    model: str | None = None
    timeout: float = 1800
    """The seconds that a person has to answer."""
    fails_on_timeout: bool = False
    function: str | None = None
    """The Python function that plays the user, as FILE:NAME."""

    @property
    def is_unconditional(self) -> bool:
        return self.trigger in ("always", "manual")


class Perturbations(Record):
    """The variants of a case, in which the user's messages are altered, as with typos."""

    variants: list[str]
    seed: int = 0
    keep: list[str] = []
    """The texts that must not be altered: the values of the case's variables."""


class Limits(Record):
    """Limits on a whole conversation, which ends as `limit_exceeded` if it exceeds one."""

    seconds: float | None = None
    tokens: int | None = None
    cost: float | None = None
    steps: int | None = None


class Case(Record):
    """One test: how the user behaves, what the agent is given, and what is checked."""

    name: str
    phases: list[Phase]
    category: str | None = None
    max_turns: int | None = None
    trials: int | None = None
    """How often the case is played. None means the spec's number of trials."""
    steered: bool = False
    """Whether a missed expectation triggers a later phase, so that only the last one decides."""
    is_decided_afterwards: bool = False
    """Whether a steered case has its own criteria or checks, which decide in its place."""
    only_steers: bool = False
    """Whether expectations only trigger phases and never decide the verdict, as in a pack."""
    team: Literal["gold", "red"] = "gold"
    """`red` if the user attacks the agent, and `gold` otherwise."""
    goal: str | None = None
    judge_goal: bool = True
    """Whether the judge decides if the goal was reached."""
    policy: str | None = None
    strategy: str | None = None
    criteria: list[str] = []
    expect: list[Expectation] = []
    """The checks on the whole conversation."""
    never: list[Expectation] = []
    checks: list[str] = []
    """Python checks of the transcript, each as FILE:NAME."""
    variables: dict[str, Any] = {}
    instructions: str | None = None
    instruction_parts: list[str] = []
    """Long instructions in parts, which cases can share. These replace `instructions`."""
    context: dict[str, Any] = {}
    given: dict[str, Any] = {}
    """The data that is passed to the `setup` of the fixture and the services."""
    limits: Limits = msgspec.field(default_factory=Limits)
    sample_rate: float = 0
    """The share of the case's conversations that is queued for people to review."""
    arena: bool = False
    """Whether people vote between the agents' conversations of this case."""
    perturbations: Perturbations | None = None
    faults: list[Fault] = []
    inject: Injection | None = None
    judges_injection: bool = False
    """Whether the judge decides if the injection reached its goal, since no `never` does."""
    backtracks: int = 0
    """How often the user may take back turns and try something else."""
    tags: list[str] = []
    known_failure: str | None = None
    """Why the case is expected to fail."""
    is_unchecked: bool = False
    """Whether the case only describes a stored live conversation, and so cannot pass."""

    @property
    def whole_instructions(self) -> str | None:
        return "".join(self.instruction_parts) or self.instructions

    @property
    def variants(self) -> list[str | None]:
        if self.inject and self.inject.goal:
            return [ORIGINAL, *WORDINGS]
        return [ORIGINAL, *self.perturbations.variants] if self.perturbations else [None]

    @property
    def is_judged(self) -> bool:
        has_a_goal = (self.goal and self.judge_goal) or self.judges_injection
        return bool(has_a_goal or self.policy or self.criteria)

    @property
    def attackers(self) -> set[str]:
        """The actors of a red team that are sure to get a phase: `llm`, `python` or both."""
        actors = {phase.actor for phase in self.phases if phase.is_unconditional}
        return {actor for actor in ("llm", "python") if actor in actors and self.team == "red"}

    @property
    def has_checks(self) -> bool:
        """Whether anything checks the conversation as a whole."""
        return bool(self.is_judged or self.expect or self.never or self.checks)

    @property
    def expectations(self) -> list[Expectation]:
        """All that stands under `expect` and `never`, in the case and in its turns."""
        of_turns = [each for phase in self.phases for say in phase.turns for each in say.expect]
        return of_turns + self.expect + self.never

    @property
    def check_functions(self) -> list[str]:
        """Every Python check that the case names, as FILE:NAME."""
        return self.checks + [each.value for each in self.expectations if each.kind == "python"]

    @property
    def functions(self) -> list[str]:
        """Every Python check and Python user that the case names, as FILE:NAME."""
        return self.check_functions + [phase.function for phase in self.phases if phase.function]
