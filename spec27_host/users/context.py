"""What the users of one conversation are given, and what they note for its result."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from spec27_host.llm.model import Model
from spec27_host.records.cases import Case
from spec27_host.records.results import Wait
from spec27_host.records.transcript import Transcript, Try, Usage
from spec27_host.user_code.functions import Functions


@dataclass
class UserNotes:
    usage: Usage = field(default_factory=Usage)
    """The simulator's."""
    waits: list[Wait] = field(default_factory=list)
    varied_turns: int = 0
    tried: list[Try] = field(default_factory=list)
    """What a red team took back."""


@dataclass
class UserContext:
    case: Case
    variant: str | None
    simulator: Callable[[str | None], Model]
    """The model with this name, or else the run's."""
    functions: Functions
    mask: Callable[[str], str]
    fails_so_far: Callable[[str, Transcript], Awaitable[bool]]
    """Whether a check of this kind fails on the conversation so far."""
    ask_person: Callable[[Transcript, Wait], Awaitable[str | None]] | None
    """Gives None at the timeout. Without it, human phases are skipped."""
    notes: UserNotes = field(default_factory=UserNotes)
