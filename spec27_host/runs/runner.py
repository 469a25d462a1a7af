"""Play or score a run's conversations, and leave the store consistent however the run ends."""

from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import NamedTuple

import anyio
from anyio import to_thread
from msgspec.structs import replace

from spec27_host.agentclash.events import EventSender, TurnEvent
from spec27_host.engine.observer import Observer
from spec27_host.engine.playing import MakeGrader, score
from spec27_host.log import logger
from spec27_host.records.errors import HostError, Spec27Error
from spec27_host.records.figures.summary import Summary
from spec27_host.records.results import Result
from spec27_host.runs.backup import Backup
from spec27_host.runs.human_turns import HumanTurnQueue
from spec27_host.runs.planning import Job, by_key
from spec27_host.runs.suite import Suite
from spec27_host.runs.view import RunView
from spec27_host.runtime.sessions.tracing import Span
from spec27_host.store import arena
from spec27_host.store.outages import despite_an_outage
from spec27_host.store.recorder import Recorder, SavingObserver
from spec27_host.store.records import Plan, Run
from spec27_host.store.store import Store, TakenOver, Unavailable

_NOT_SAVED = "Not saved:"  # Stored notes are recognized by this text, so it must not change.


class Work(NamedTuple):
    """One conversation to play or to score."""

    job: Job
    stored: Result | str | None = None
    """The stored conversation to score, or its id. None if the job is to be played."""


class Runner:
    """Does a run's work, several conversations at once.

    After `run`, even a cancelled one, `view` has the outcome.
    """

    def __init__(
        self,
        store: Store,
        run: Run,
        plans: list[Plan],
        suite: Suite,
        work: Iterator[Work],
        count: int,
    ) -> None:
        self.count = count
        self.run_id = run.run_id
        self.on_result: Callable[[Result], object] = lambda _: None
        self.view: RunView
        self.failure: Spec27Error | None = None
        """The error that stopped the run, if no conversation was its cause."""
        self.store = store
        self._run = run
        self.backup: Backup | None = None
        """Set this to keep a copy of the results, in case the store fails."""
        self._plans = plans
        self._suite = suite
        self._work = work
        self.workers = max(1, min(max(spec.concurrency for spec in suite.specs), count))
        self._limits = {
            key: anyio.Semaphore(spec.concurrency, fast_acquire=True)
            for key, spec in by_key(suite.specs).items()
        }
        self._recorder = Recorder(store, run, self.workers)
        self._done = 0
        self.human_turns = HumanTurnQueue(store, run.run_id, self._recorder)
        cases = (case for spec in suite.specs if not spec.skip_human for case in spec.cases)
        actors = {phase.actor for case in cases for phase in case.phases}
        self.waits_for_people = bool(suite.players and "human" in actors)
        self.listener: Callable[[TurnEvent], object] | None = None
        self.on_cancel: Callable[[], object] = lambda: None
        """Called at once if `run` is cancelled, before the run is saved."""
        self.before_each: Callable[[], Awaitable[None]] | None = None
        """Awaited before each conversation. It stops the run by raising Spec27Error."""
        self.observers: list[Observer] = []
        """Further observers, each of which is told about every conversation."""
        self.models = {evaluation.models for evaluation in suite.evaluations.values()}
        self.notes = run.notes
        self.is_saved = False
        """Whether the store has the run's final status. If not, try `save_the_rest` later."""
        self._is_winding_down = False
        self._under_way = 0
        self._why_stale = ""

    @property
    def status(self) -> str:
        return self._run.status

    @property
    def only_waits_for_people(self) -> bool:
        return self._under_way > 0 and self._under_way == self.human_turns.waiting

    def wind_down(self) -> None:
        """Start no more conversations. The run ends as interrupted, unless none was left."""
        self._is_winding_down = True

    def keep_from_resuming(self) -> None:
        """Keep servers from resuming the run automatically."""
        self._run.may_be_resumed_unasked = False

    async def run(self) -> RunView:
        span = Span("run", id=self.run_id, spec=self._run.name, total=self._run.total)
        logger.info("Run %s has started. Conversations to do: %d", self.run_id, self.count)
        try:
            with span.current():
                await self._do_all_work()
        finally:
            run = self._run
            counts = {v: getattr(run.summary, v, None) for v in ("passed", "failed", "unscored")}
            span.end(self.failure and type(self.failure).__name__, status=run.status, **counts)
            known = ", ".join(f"{n} {verdict}" for verdict, n in counts.items() if n is not None)
            fields = {"event": "run", "run": self.run_id, "workspace": run.workspace}
            logger.info(
                "Run %s is %s%s",
                self.run_id,
                run.status,
                f": {known}" if known else "",
                extra={"fields": fields | {"status": run.status} | counts},
            )
        return self.view

    async def _do_all_work(self) -> None:
        is_over = False

        async def notice_a_cancellation() -> None:
            try:
                await anyio.sleep_forever()
            finally:
                if not is_over:
                    self.on_cancel()

        try:
            async with anyio.create_task_group() as saving:
                saving.start_soon(self._recorder.serve)
                saving.start_soon(notice_a_cancellation)
                async with anyio.create_task_group() as workers:
                    for _ in range(self.workers):
                        workers.start_soon(self._take_work)
                is_over = True
                saving.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await self._suite.aclose()
                await self._recorder.flush()
                is_cut_short = self._is_winding_down and self._done < self.count
                await self._finish(interrupted=is_cut_short or not is_over)

    async def _take_work(self) -> None:
        while not (self.failure or self._recorder.error or self._is_winding_down):
            try:
                if (work := next(self._work, None)) is None:
                    return
                async with self._limits[work.job.spec]:
                    if self.before_each is not None:
                        await self.before_each()
                    self._under_way += 1
                    try:
                        result = await self._play_or_score(*work)
                    finally:
                        self._under_way -= 1
            except Spec27Error as error:
                self.failure = self.failure or error
                return
            if result is not None:
                self._done += 1
                self.on_result(result)
            elif all(each.models.budget.stopped for each in self._suite.evaluations.values()):
                return

    async def _play_or_score(self, job: Job, stored: Result | str | None) -> Result | None:
        """Do one job. Returns None if it did not begin, as when the run or its models stopped."""

        def observers_of(conversation_id: str) -> list[Observer]:
            # The store comes before the listener, so that a cancellation there cannot cut it off.
            observers: list[Observer] = [
                SavingObserver(self._recorder, job.position, conversation_id)
            ]
            if self.backup is not None:
                observers.insert(0, _BackupObserver(self.backup, job.position))
            if self.listener is not None:
                observers.append(EventSender(self.run_id, conversation_id, self.listener))
            return observers + self.observers

        evaluation = self._suite.evaluations[job.spec]
        is_stopping = self.failure or self._recorder.error or self._is_winding_down
        if is_stopping or evaluation.models.budget.stopped:
            return None
        if isinstance(stored, str):
            _, stored = await despite_an_outage(
                self.store, partial(self.store.conversation, stored)
            )
        if stored is not None:
            return await self._score(job, stored, observers_of(stored.id))
        ask_person = self.human_turns.ask if self.waits_for_people else None
        return await self._suite.players[job.spec].play(job, observers_of, ask_person)

    async def _score(self, job: Job, stored: Result, observers: list[Observer]) -> Result:
        """Score a stored conversation, and write its recording if that was waiting for this."""
        evaluation = self._suite.evaluations[job.spec]
        grader, recordings = partial(evaluation.grader, job.case), evaluation.recordings
        if stored.is_stale:
            return await self._rescore(stored, grader, observers)
        if recordings is None:
            return await score(stored, grader, observers)
        recording = await recordings.open(job)
        with recordings.for_models(recording, job, stored.id):
            result = await score(stored, grader, observers)
        if stored.unsaved_recording is not None:
            made = recording.unpack(stored.unsaved_recording)
            await recordings.save(recording, job, result, made, [])
        return result

    async def _rescore(self, old: Result, grader: MakeGrader, observers: list[Observer]) -> Result:
        """Score a stale conversation. Its old result stays until there is a complete new one."""
        history = [*old.earlier_verdicts, old.verdict]
        new = await score(replace(old, is_stale=False, earlier_verdicts=history), grader, ())
        # A judge that is down, or a Python check that raises, may work the next time.
        if unanswered := [check for check in new.checks if check.lacks in ("judge", "python")]:
            self._why_stale = unanswered[0].reason
            return old
        for observer in observers:
            await observer.on_result(new)
        return new

    async def _finish(self, *, interrupted: bool) -> None:
        """Make the run's view, and save its summary and final status if the store allows."""
        run, recorder = self._run, self._recorder
        self.failure = self.failure or recorder.error
        # A store that has failed already is not waited for a second time.
        call = to_thread.run_sync if recorder.error else partial(despite_an_outage, self.store)
        specs = [plan.spec for plan in self._plans]
        run.status = "interrupted" if interrupted else "finished"
        run.summary = None
        self.view = RunView(self.store, run, specs, recorder.unsaved, self.backup)
        try:
            self._set_final_status(await call(lambda: self.view.summary))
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

    def _set_final_status(self, summary: Summary) -> None:
        run, suite = self._run, self._suite
        self.failure = self.failure or self.view.store_error
        reasons = self._reasons_for_stopping(has_unscored=summary.unscored + summary.stale > 0)
        if summary.stale:
            reasons.append(
                f"The rescoring did not finish, so {summary.stale:,} of the conversations still "
                f"have their old results. {self._why_stale}".strip()
            )
        if run.status == "finished" and (reasons or summary.not_run):
            run.status = "stopped"
        went_well = run.status == "finished" and not (
            summary.unexpected_failures or summary.unscored or summary.replay_misses
        )
        for player in suite.players.values():
            if player.evaluation.recordings:
                reasons += player.evaluation.recordings.finish(went_well=went_well)
        run.notes += map(suite.mask, dict.fromkeys(reasons))
        run.summary = None if self._recorder.unsaved or self.view.store_error else summary
        if run.status != "interrupted" and not isinstance(self.failure, Unavailable):
            self.keep_from_resuming()

    def _save_final_status(self) -> None:
        self._pair_up_for_the_arena()
        self.store.update(self._run)
        self.is_saved = True

    def _what_was_not_saved(self) -> str:
        lost = sum(result.played_out for result in self._recorder.unsaved.values())
        parts = [f"the results of {lost:,} of its conversations"] if lost else []
        if not self.is_saved:
            parts.append("the run's last status")
        return (
            f"{_NOT_SAVED} {' and '.join(parts) or 'the conversations that were under way'}. "
            f"When the store works again, go on with: spec27 resume {self.run_id[:8]}"
        )

    def save_the_rest(self) -> None:
        """Save what an outage kept from being saved. This blocks, and may raise HostError."""
        run, unsaved = self._run, self._recorder.unsaved
        self.store.save(self.run_id, unsaved, [])
        unsaved.clear()
        notes = [note for note in run.notes if not note.startswith(_NOT_SAVED)]
        self.store.update(replace(run, notes=notes, summary=None))
        self.is_saved = True

    def _reasons_for_stopping(self, *, has_unscored: bool) -> list[str]:
        reasons = [str(self.failure)] if self.failure else []
        for player in self._suite.players.values():
            for name, state in player.agents.items():
                if state.failure is not None and self._done < self.count:
                    if state.failure.broken:
                        cause = f"{name} does not load"
                    else:
                        cause = f"The host cannot start {name}"
                    reasons.append(f"{cause}, so its other conversations were not run.")
        stops = [
            evaluation.models.budget.stopped for evaluation in self._suite.evaluations.values()
        ]
        return reasons + [stop.message for stop in stops if stop and has_unscored]

    def _pair_up_for_the_arena(self) -> None:
        specs = by_key(self._suite.specs).items()
        cases = {(key, case.name) for key, spec in specs for case in spec.cases if case.arena}
        if cases and len(self._run.agents) > 1:
            entered = (r for r in self.view.results() if (r.spec, r.case) in cases and r.played_out)
            brief = [replace(result, turns=[], checks=[]) for result in entered if result.turns]
            arena.pair_up(self.store, self._run.workspace, self.run_id, brief)


class _BackupObserver(Observer):
    """Puts a conversation's result in the backup."""

    def __init__(self, backup: Backup, position: int) -> None:
        self._backup = backup
        self._position = position

    async def on_result(self, result: Result) -> None:
        self._backup.put(self._position, result)
