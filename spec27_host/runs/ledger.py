"""Keep a run's record in the store consistent, however the run ends."""

from functools import partial

from anyio import to_thread
from msgspec.structs import replace

from spec27_host.records.errors import HostError, Spec27Error
from spec27_host.records.figures import case_totals
from spec27_host.records.figures.summary import Summary
from spec27_host.records.results import total_usage
from spec27_host.runs.backup import Backup
from spec27_host.runs.planning import by_key
from spec27_host.runs.suite import Suite
from spec27_host.runs.view import RunView
from spec27_host.store import arena
from spec27_host.store.outages import despite_an_outage
from spec27_host.store.recorder import Recorder
from spec27_host.store.records import Plan, Run
from spec27_host.store.store import Store, TakenOver, Unavailable

_NOT_SAVED = "Not saved:"  # Stored notes are recognized by this text, so it must not change.
_LARGE_RUN = 2000
_TRIALS_WORTH_ADDING_UP = 4  # With fewer, the totals are nearly as large as the results.


def store_last_status(store: Store, view: RunView) -> None:
    """Save the record of a run that is over, with its totals if it is slow to compare without."""
    run = view.run
    is_large = run.total >= max(_LARGE_RUN, _TRIALS_WORTH_ADDING_UP * (run.cases or run.total))
    totals = case_totals.pack(view.totals) if is_large and run.summary is not None else b""
    run.has_totals = bool(totals) and view.store_error is None
    store.update(run, totals=totals)


class Ledger:
    """One run's results, status and notes, and whether the store has them.

    After `finish`, `view` has the outcome.
    """

    def __init__(
        self, store: Store, run: Run, plans: list[Plan], suite: Suite, workers: int
    ) -> None:
        self.store = store
        self.run_id = run.run_id
        self.recorder = Recorder(store, run, workers)
        self.view: RunView
        self.failure: Spec27Error | None = None
        """The error that stopped the run, if no conversation was its cause."""
        self.why_stale = ""
        """Why a conversation that was to be rescored still has its old result."""
        self.is_saved = False
        """Whether the store has the run's final status. If not, try `save_the_rest` later."""
        self.run = run
        self._plans = plans
        self._suite = suite

    @property
    def has_failed(self) -> bool:
        return bool(self.failure or self.recorder.error)

    def keep_from_resuming(self) -> None:
        """Keep servers from resuming the run automatically."""
        self.run.may_be_resumed_unasked = False

    async def finish(
        self, *, interrupted: bool, has_work_left: bool, backup: Backup | None
    ) -> None:
        """Make the run's view, and save its summary and final status if the store allows."""
        run, recorder = self.run, self.recorder
        self.failure = self.failure or recorder.error
        # A store that has failed already is not waited for a second time.
        call = to_thread.run_sync if recorder.error else partial(despite_an_outage, self.store)
        specs = [plan.spec for plan in self._plans]
        run.status = "interrupted" if interrupted else "finished"
        run.summary, run.has_totals = None, False
        for models in {evaluation.models for evaluation in self._suite.evaluations.values()}:
            run.overhead = total_usage(run.overhead, {"judge": models.controls.usage})
            run.notes += models.controls.doubts
        self.view = RunView(self.store, run, specs, recorder.unsaved, backup)
        try:
            self._set_final_status(await call(lambda: self.view.summary), has_work_left)
            if not isinstance(recorder.error, Unavailable | TakenOver):
                await call(self._save_final_status)
        except HostError as error:
            self.failure = self.failure or error
            if str(self.failure) not in run.notes:
                run.notes.append(str(self.failure))
        if not self.is_saved:
            run.status = "interrupted" if interrupted else "stopped"
        if recorder.unsaved or not self.is_saved:
            run.notes.append(self._what_was_not_saved())

    def _set_final_status(self, summary: Summary, has_work_left: bool) -> None:
        run, suite = self.run, self._suite
        self.failure = self.failure or self.view.store_error
        reasons = self._reasons_for_stopping(summary, has_work_left)
        if summary.stale:
            reasons.append(
                f"The rescoring did not finish, so {summary.stale:,} of the conversations still "
                f"have their old results. {self.why_stale}".strip()
            )
        if run.status == "finished" and (reasons or summary.not_run):
            run.status = "stopped"
        went_well = run.status == "finished" and not (
            summary.unexpected_failures or summary.unscored or summary.replay_misses
        )
        for player in suite.players.values():
            if recordings := player.evaluation.recordings:
                reasons += recordings.finish(went_well=went_well)
                self.view.review.add(recordings.review)
        run.notes += map(suite.mask, dict.fromkeys(reasons))
        run.summary = None if self.recorder.unsaved or self.view.store_error else summary
        if run.status != "interrupted" and not isinstance(self.failure, Unavailable):
            self.keep_from_resuming()

    def _save_final_status(self) -> None:
        self._pair_up_for_the_arena()
        store_last_status(self.store, self.view)
        self.is_saved = True

    def _what_was_not_saved(self) -> str:
        lost = sum(result.played_out for result in self.recorder.unsaved.values())
        parts = [f"the results of {lost:,} of its conversations"] if lost else []
        if not self.is_saved:
            parts.append("the run's last status")
        return (
            f"{_NOT_SAVED} {' and '.join(parts) or 'the conversations that were under way'}. "
            f"When the store works again, go on with: spec27 resume {self.run_id[:8]}"
        )

    def save_the_rest(self) -> None:
        """Save what an outage kept from being saved. This blocks, and may raise HostError."""
        run, unsaved = self.run, self.recorder.unsaved
        self.store.save(self.run_id, unsaved, [])
        unsaved.clear()
        notes = [note for note in run.notes if not note.startswith(_NOT_SAVED)]
        self.store.update(replace(run, notes=notes, summary=None))
        self.is_saved = True

    def _reasons_for_stopping(self, summary: Summary, has_work_left: bool) -> list[str]:
        reasons = [str(self.failure)] if self.failure else []
        for player in self._suite.players.values():
            for name, state in player.agents.items():
                if state.failure is not None and has_work_left:
                    if state.failure.broken:
                        cause = f"{name} does not load"
                    else:
                        cause = f"The host cannot start {name}"
                    reasons.append(f"{cause}, so its other conversations were not run.")
        stops = [
            evaluation.models.budget.stopped for evaluation in self._suite.evaluations.values()
        ]
        has_unscored = summary.unscored + summary.stale > 0
        return reasons + [stop.message for stop in stops if stop and has_unscored]

    def _pair_up_for_the_arena(self) -> None:
        specs = by_key(self._suite.specs).items()
        cases = {(key, case.name) for key, spec in specs for case in spec.cases if case.arena}
        if cases and len(self.run.agents) > 1:
            entered = (r for r in self.view.results() if (r.spec, r.case) in cases and r.played_out)
            brief = [replace(result, turns=[], checks=[]) for result in entered if result.turns]
            arena.pair_up(self.store, self.run.workspace, self.run_id, brief)
