"""What the users of one conversation are given, and what they note for its result."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from spec27_host.engine.llm.model import Model
from spec27_host.engine.user_code.functions import Functions
from spec27_host.records.cases import Case
from spec27_host.records.results import Wait
from spec27_host.records.transcript import Try, Usage


@dataclass
class UserNotes:
    """What the users of a conversation record for its result."""

    usage: Usage = field(default_factory=Usage)
    """The simulator's tokens and cost."""
    waits: list[Wait] = field(default_factory=list)
    varied_turns: int = 0
    """How many messages a perturbation changed."""
    tried: list[Try] = field(default_factory=list)
    """The turns that a red team took back, with one entry for each backtrack."""


@dataclass
class UserContext:
    """What every user of one conversation is given."""

    case: Case
    variant: str | None
    simulator: Callable[[str | None], Model]
    """Returns the model with this name, or the run's simulator for None."""
    functions: Functions
    mask: Callable[[str], str]
    fails_so_far: Callable[[str], Awaitable[bool]]
    """Whether a check of this kind fails on the conversation so far."""
    ask_person: Callable[[Wait], Awaitable[str | None]] | None
    """Returns a person's message, or None at the timeout. Without it, human phases are skipped."""
    notes: UserNotes
