"""The commands that a report suggests for looking into a conversation."""

import shlex

from spec27_host.records.results import Result
from spec27_host.records.transcript import IMPORTED
from spec27_host.runs.planning import replay_flag
from spec27_host.specs.model import Spec
from spec27_host.store.place import Place


class Commands:
    """Makes commands that find a run's store, and use its recordings if it was a replay.

    `spec` is any of the run's specs.
    """

    def __init__(self, store: Place, spec: Spec | None) -> None:
        self._is_reachable = bool(store.url or store.file)  # One in memory is not.
        flags = [f"--store {shlex.quote(store.short_name)}" if store.is_chosen else None]
        flags.append(None if spec is None else replay_flag(spec))
        self._flags = "".join(f" {flag}" for flag in flags if flag)

    def reopen(self, result: Result) -> str | None:
        """Return the `try` command, or None if the conversation cannot be opened again."""
        if not self._is_reachable or result.reason in (IMPORTED, "not_run") or not result.ending:
            return None
        return f"spec27 try --from {result.id[:8]} --turn {result.turn_to_reopen}{self._flags}"

    def shrink(self, result: Result) -> str | None:
        """Return the `shrink` command, if the conversation failed and can be opened again."""
        if result.verdict != "failed" or self.reopen(result) is None:
            return None
        name = result.id[:8]
        return f"spec27 shrink {name} --output regression-{name}.spec27.yaml{self._flags}"
