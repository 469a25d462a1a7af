"""What the store keeps of a run, besides its conversations."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

import msgspec

from spec27_host.figures.summary import Summary
from spec27_host.records.transcript import Usage
from spec27_host.specs.model import Spec

NOT_IN_OUTPUT = (
    "overhead",
    "total",
    "cases",
    "may_be_resumed_unasked",
    "is_from_a_server",
    "planned",
    "replaced",
)
"""The fields of a Run that `--json` and the server leave out."""


class Plan(msgspec.Struct, kw_only=True):
    """All that is needed to go on with one spec of a run, but for secrets."""

    spec: Spec
    masked: bool = False
    """Whether its cases held a secret, and so differ from those in the file."""
    fingerprints: dict[str, str] = {}
    """Of each agent's code."""
    withheld: dict[str, list[str]] = {}
    """Each agent's variables that looked like keys, and were not stored."""
    reports: list[str] = []
    digests: dict[str, str] = {}
    """Of each of the spec's files, to tell whether it has been edited."""


class Run(msgspec.Struct, kw_only=True):
    format: int = 1
    run_id: str
    name: str
    workspace: str = "default"
    created_at: datetime
    status: Literal["running", "finished", "stopped", "interrupted"] = "running"
    notes: list[str] = []
    """Why it stopped, and what else its reader should know."""
    agents: list[str]
    total: int
    cases: int | None = None
    skipped: int = 0
    """The records of an imported log that could not be read."""
    is_cut_short: bool = False
    """Whether an error in that log hid all that came after it."""
    is_from_a_server: bool = False
    """Whether a server started it, from its folder."""
    may_be_resumed_unasked: bool = False
    """Whether a server was playing it, and nobody has cancelled it."""
    planned: list[tuple[str, str | None, int]] = []
    """How many conversations each agent has in each category. An earlier release stored none."""
    replaced: dict[str, int] = {}
    """The position of each unfinished or reviewed conversation that `resume` replaced, by id."""
    overhead: dict[str, Usage] = {}
    """Used by the check of each model, and by conversations that were played again."""
    summary: Summary | None = None
    """None while it may change."""


def planned_counts(specs: Iterable[Spec]) -> list[tuple[str, str | None, int]]:
    counts: Counter[tuple[str, str | None]] = Counter()
    for spec in specs:
        for case in spec.cases:
            for agent in spec.agents:
                counts[agent.name, case.category] += len(case.variants) * spec.trials_of(case)
    return [(*group, count) for group, count in counts.items()]
