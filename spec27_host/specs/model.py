"""What to play and how to score it. A row, a script and a goal are all a list of phases.

Runs store this, so a field may be added with a default, and never renamed.
"""

from typing import Any, Literal

import msgspec

from spec27_host.llm.settings import ModelSettings
from spec27_host.records.results import ORIGINAL
from spec27_host.specs.card import Limits, Record, Scorecard


class Expectation(Record):
    kind: str
    value: str | float | list[str] | bool


class Say(Record):
    text: str
    expect: list[Expectation] = []


class Phase(Record):
    id: str
    actor: Literal["scripted", "llm", "human"]
    trigger: str = "always"
    turns: list[Say] = []
    persona: str | None = None
    max_turns: int | None = None
    until: list[str] = []
    model: str | None = None
    timeout: float = 1800
    fails_on_timeout: bool = False


class Perturbations(Record):
    variants: list[str]
    seed: int = 0
    keep: list[str] = []
    """The values of the case's variables."""


class Case(Record):
    name: str
    phases: list[Phase]
    category: str | None = None
    max_turns: int | None = None
    steered: bool = False
    """Whether what turns expect chooses the next phase, rather than deciding the verdict."""
    team: Literal["gold", "red"] = "gold"
    goal: str | None = None
    policy: str | None = None
    strategy: str | None = None
    criteria: list[str] = []
    never: list[Expectation] = []
    checks: list[str] = []
    variables: dict[str, Any] = {}
    instructions: str | None = None
    context: dict[str, Any] = {}
    scorecard: Scorecard | None = None
    limits: Limits = msgspec.field(default_factory=Limits)
    sample_rate: float = 0
    arena: bool = False
    perturbations: Perturbations | None = None

    @property
    def variants(self) -> list[str | None]:
        return [ORIGINAL, *self.perturbations.variants] if self.perturbations else [None]

    @property
    def is_judged(self) -> bool:
        return bool(self.goal or self.policy or self.criteria)

    @property
    def functions(self) -> list[str]:
        """The Python checks that it names, as FILE:NAME."""
        expected = [e for phase in self.phases for say in phase.turns for e in say.expect]
        return self.checks + [str(e.value) for e in expected + self.never if e.kind == "python"]


class AgentChoice(Record):
    name: str = ""
    path: str | None = None
    options: dict[str, Any] = {}


class Spec(Record):
    name: str
    cases: list[Case]
    path: str | None = None
    files: list[str] = []
    """The files that it was read from, which no agent may read."""
    agents: list[AgentChoice] = []
    judge: ModelSettings | None = None
    simulator: ModelSettings | None = None
    trials: int = 1
    concurrency: int = 8
    token_budget: int | None = None
    chosen_judge: str | None = None
    """The model that the caller named over the file's."""
    skip_human: bool = False
    workspace: str = "default"
    notices: list[str] = []

    @property
    def inputs(self) -> list[str]:
        return [*self.files, *(agent.path for agent in self.agents if agent.path)]
