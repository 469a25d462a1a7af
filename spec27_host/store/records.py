"""What the store keeps of a run, besides its conversations."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

import msgspec

from spec27_host.records.figures.summary import Summary
from spec27_host.records.transcript import Usage
from spec27_host.specs.model import Spec

PLAN_FORMAT = 2
"""A plan without a format is upgraded as it is read."""
NOT_IN_OUTPUT = (
    "overhead",
    "total",
    "cases",
    "may_be_resumed_unasked",
    "is_selection",
    "is_from_a_server",
    "planned",
    "replaced",
    "has_totals",
)
"""The fields of a Run that `--json` and the server leave out."""


class Plan(msgspec.Struct, kw_only=True):
    """All that is needed to resume one spec of a run, except for secrets."""

    format: int = PLAN_FORMAT
    spec: Spec
    masked: bool = False
    """Whether the cases held a secret, and so differ from those in the spec's file."""
    fingerprints: dict[str, str] = {}
    """A hash of each agent's code, by the agent's name."""
    withheld: dict[str, list[str]] = {}
    """Each agent's variables that looked like keys, and were not stored."""
    reports: list[str] = []
    """The paths of the run's reports, which agents must not read."""
    digests: dict[str, str] = {}
    """A hash of each of the spec's files, to tell whether the file has been edited."""


class Run(msgspec.Struct, kw_only=True):
    """A run's status and totals, without its conversations."""

    format: int = 1
    run_id: str
    name: str
    workspace: str = "default"
    created_at: datetime
    status: Literal["running", "finished", "stopped", "interrupted"] = "running"
    notes: list[str] = []
    """Why the run stopped, and anything else that its reader should know."""
    agents: list[str]
    total: int
    """How many conversations the run has planned."""
    cases: int | None = None
    skipped: int = 0
    """How many records of an imported log could not be read."""
    is_cut_short: bool = False
    """Whether an error in an imported log made the rest of the log unreadable."""
    is_selection: bool = False
    """Whether the command left out some of its specs' cases or agents on purpose."""
    is_from_a_server: bool = False
    """Whether a server started the run, from the server's folder."""
    may_be_resumed_unasked: bool = False
    """Whether a server was playing the run, and nobody has cancelled it."""
    planned: list[tuple[str, str | None, int]] = []
    """How many conversations each agent has in each category."""
    replaced: dict[str, int] = {}
    """The position of each unfinished conversation that `resume` replaced, by id."""
    overhead: dict[str, Usage] = {}
    """What the trial call to each model used, and what replaced conversations had used."""
    summary: Summary | None = None
    """The run's figures. None while they may still change."""
    has_totals: bool = False
    """Whether the totals by case were stored with `summary`, and so are as current as it is."""

    @property
    def is_whole(self) -> bool:
        """Whether the run has played all of its specs, so that its figures stand for them."""
        is_over = self.status == "finished" and not (self.summary and self.summary.not_run)
        return is_over and not self.is_selection


def planned_counts(specs: Iterable[Spec]) -> list[tuple[str, str | None, int]]:
    """Count the planned conversations, as (agent, category, count)."""
    counts: Counter[tuple[str, str | None]] = Counter()
    for spec in specs:
        for case, trials in spec.planned():
            for agent in spec.agent_names:
                counts[agent, case.category] += len(case.variants) * trials
    return [(*group, count) for group, count in counts.items()]
