"""A stored run, as reports read it."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec

from spec27_host.figures.summary import Summary, summarize
from spec27_host.records.results import Result
from spec27_host.records.transcript import for_output
from spec27_host.runs.planning import jobs, not_run
from spec27_host.specs.model import Spec
from spec27_host.store.records import Run
from spec27_host.store.store import Store


class RunView:
    """Conversations are read again at each pass, so that a large run need not fit in memory."""

    def __init__(
        self,
        store: Store,
        run: Run,
        spec: Spec | None = None,
        unsaved: dict[int, Result] | None = None,
    ) -> None:
        self.run = run
        self._store = store
        self._spec = spec
        self._unsaved = unsaved or {}
        self._snapshot: list[Result] | None = None
        if run.status == "running":
            self._snapshot = list(self.results())  # So that every pass sees the same.

    @cached_property
    def spec(self) -> Spec:
        return self._spec or self._store.plan(self.run.run_id).spec

    def results(self) -> Iterator[Result]:
        """One for each conversation that was planned, whether or not it began."""
        if self._snapshot is not None:
            yield from self._snapshot
            return
        stored = self._store.results(self.run.run_id)
        position, result = next(stored, (-1, None))
        for job in jobs(self.spec):
            found = None
            if position == job.position:
                found = result
                position, result = next(stored, (-1, None))
            yield self._unsaved.get(job.position) or found or not_run(job, self.run.run_id)

    @cached_property
    def summary(self) -> Summary:
        return self.run.summary or summarize(self.results(), self.run.overhead)

    @property
    def exit_status(self) -> int:
        return 1 if self.summary.failed else 3 if self.summary.unscored else 0

    def heading(self) -> dict[str, Any]:
        return heading(self.run, self.summary)

    def to_dict(self) -> dict[str, Any]:
        return self.heading() | {"conversations": list(map(for_output, self.results()))}


def heading(run: Run, summary: Summary) -> dict[str, Any]:
    """All that `--json` prints but the conversations."""
    encoded = msgspec.json.encode(msgspec.structs.replace(run, summary=summary))
    fields: dict[str, Any] = msgspec.json.decode(encoded)
    del fields["overhead"], fields["total"], fields["cases"]
    return fields
