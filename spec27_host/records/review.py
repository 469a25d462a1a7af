"""What a run has recorded, and what has changed since its cases were last recorded."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple


class Change(NamedTuple):
    what: str
    old: str
    new: str


@dataclass
class Review:
    recorded: int = 0
    credentials: dict[str, str] = field(default_factory=dict)
    """The kind of each credential that has been kept out of the files, by a made-up name."""
    recorded_again: int = 0
    not_comparable: int = 0
    """How many of the earlier recordings do not say how their conversation went."""
    edits: Counter[Change] = field(default_factory=Counter)
    """Each changed passage of a prompt or a tool, with the number of conversations that have it."""
    cases: dict[str, list[Change]] = field(default_factory=dict)
    """The changes in each conversation that has any."""

    def add(self, other: "Review") -> None:
        self.recorded += other.recorded
        self.credentials |= other.credentials
        self.recorded_again += other.recorded_again
        self.not_comparable += other.not_comparable
        self.edits.update(other.edits)
        self.cases |= other.cases
