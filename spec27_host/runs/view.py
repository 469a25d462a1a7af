"""A stored run, as reports read it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import msgspec

from spec27_host.records.errors import HostError
from spec27_host.records.figures import case_totals
from spec27_host.records.figures.comparison import Comparison
from spec27_host.records.figures.gate import Gate, GateResult, decide
from spec27_host.records.figures.summary import Summary, summarize
from spec27_host.records.results import Result
from spec27_host.records.review import Review
from spec27_host.records.transcript import for_output
from spec27_host.runs.backup import Backup
from spec27_host.runs.pairing import CaseDigest, digest_of
from spec27_host.runs.planning import by_key, jobs, not_run
from spec27_host.specs.model import Spec
from spec27_host.store import browsing, upgrading
from spec27_host.store.records import NOT_IN_OUTPUT, Run
from spec27_host.store.store import Store


def digests_of(specs: list[Spec]) -> list[CaseDigest]:
    by_name = by_key(specs).items()
    return [digest_of(case, key, spec.folder) for key, spec in by_name for case in spec.cases]


class RunView:
    """A stored run with its results and its summary.

    Conversations are read again at each pass, so that a large run need not fit in memory.

    `unsaved` has the results that the store refused. With a `backup`, a failure to read the store
    is kept in `store_error`, and the view goes on without the store.
    """

    def __init__(
        self,
        store: Store,
        run: Run,
        specs: list[Spec] | None = None,
        unsaved: dict[int, Result] | None = None,
        backup: Backup | None = None,
    ) -> None:
        self.run = run
        self.gate: GateResult | None = None
        """What the command's gate found, if it had one."""
        self.review = Review()
        """What the command has recorded."""
        self.store_error: HostError | None = None
        self.has_host_failed = False
        """Whether an error outside the conversations stopped the command's run."""
        self.place = store.place
        self._store = store
        self._specs = specs
        self._unsaved = unsaved or {}
        self._backup = backup
        self._snapshot: list[Result] | None = None
        if run.status == "running":
            self._snapshot = list(self.results())  # So that every pass sees the same.

    @cached_property
    def specs(self) -> list[Spec]:
        """The run's specs as they are stored, with secrets masked."""
        return self._specs or [plan.spec for plan in self._store.plans(self.run.run_id)]

    @property
    def inputs(self) -> list[str]:
        return [file for spec in self.specs for file in spec.inputs]

    def results(self) -> Iterator[Result]:
        """Yield a result for each conversation that was planned, whether or not it began."""
        if self._snapshot is not None:
            yield from self._snapshot
            return
        stored = self._stored_results()
        position, result = next(stored, (-1, None))
        for job in jobs(*self.specs):
            found = self._unsaved.get(job.position)
            if position == job.position:
                found = found or result
                position, result = next(stored, (-1, None))
            if found is None and self._backup is not None:
                found = self._backup.get(job.position)
            yield found or not_run(job, self.run.run_id)

    def _stored_results(self) -> Iterator[tuple[int, Result]]:
        try:
            if self.store_error is None:
                yield from self._store.results(self.run.run_id)
        except HostError as error:
            if self._backup is None:
                raise
            self.store_error = error

    @cached_property
    def summary(self) -> Summary:
        stored = self.run.summary
        if stored is None:
            return summarize(self.results(), self.run.overhead)
        return upgrading.with_causes(stored, self.results)

    @property
    def has_unscored(self) -> bool:
        """Whether any conversation is unscored. The store can count that without reading them."""
        is_all_stored = self._snapshot is None and not (self._unsaved or self._backup)
        summary = browsing.summary_of(self._store, self.run) if is_all_stored else self.summary
        return summary.unscored > 0

    @cached_property
    def totals(self) -> case_totals.Totals:
        """The results added up by case. A large run has stored these, to be quick to compare."""
        is_stored = self.run.has_totals and self.run.summary is not None
        stored = case_totals.unpack(self._store.totals(self.run.run_id)) if is_stored else None
        return stored or case_totals.totals_of(self.results(), self.has_unscored)

    @cached_property
    def case_digests(self) -> list[CaseDigest]:
        """Hashes that pair the run's cases with another run's, where names alone may not."""
        return digests_of(self.specs)

    @property
    def is_replay(self) -> bool:
        """Whether every answer came from a recording."""
        return all(spec.is_offline for spec in self.specs)

    @property
    def is_selection(self) -> bool:
        """Whether the command left out some of its specs' cases or agents on purpose."""
        return any(spec.is_selection for spec in self.specs)

    def decide(
        self, gate: Gate, comparison: Comparison | None = None, faults: Sequence[str] = ()
    ) -> GateResult:
        """Apply a gate to the run. `faults` says what else went wrong in the command."""
        faults = list(faults)
        if self.run.is_cut_short:
            faults.append("The rest of the log could not be read.")
        if self.has_host_failed:
            faults.append("The host, its store or one of the run's files failed.")
        return decide(gate, self.summary, comparison, unread=self.run.skipped, faults=faults)

    @property
    def exit_status(self) -> int:
        if self.gate is None and self.is_only_stored and not self.has_host_failed:
            return 0
        return (self.gate or self.decide(Gate())).exit_status

    @property
    def is_only_stored(self) -> bool:
        """Whether the run is a log that was imported with no checks to score it by."""
        checks = self.specs[0].shared_checks
        return checks is not None and not checks.has_checks

    def heading(self) -> dict[str, Any]:
        return heading(self.run, self.summary)

    def without_conversations(self) -> dict[str, Any]:
        """Return all that `--json` prints, except for the conversations."""
        more = {
            "is_replay": self.is_replay,
            "is_selection": self.is_selection,
            "gate": self.gate,
            "case_digests": self.case_digests,
        }
        fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(more))
        return self.heading() | fields

    def to_dict(self) -> dict[str, Any]:
        conversations = list(map(for_output, self.results()))
        return self.without_conversations() | {"conversations": conversations}


def heading(run: Run, summary: Summary) -> dict[str, Any]:
    """Return a run and its summary, as `--json` prints them."""
    encoded = msgspec.json.encode(msgspec.structs.replace(run, summary=summary))
    fields: dict[str, Any] = msgspec.json.decode(encoded)
    return {name: value for name, value in fields.items() if name not in NOT_IN_OUTPUT}
