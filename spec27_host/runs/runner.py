"""Work through a run's conversations, and leave the store true however that ends."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import anyio
from anyio import to_thread
from msgspec.structs import replace

from spec27_host.agentclash.events import EventSender, TurnEvent
from spec27_host.engine.observer import Observer
from spec27_host.engine.playing import score
from spec27_host.log import logger
from spec27_host.records.errors import HostError, Spec27Error
from spec27_host.records.results import Result
from spec27_host.runs.backup import Backup
from spec27_host.runs.human_turns import HumanTurnQueue
from spec27_host.runs.planning import Job, by_key
from spec27_host.runs.suite import Suite
from spec27_host.runs.view import RunView
from spec27_host.runtime.tracing import Span
from spec27_host.store import arena
from spec27_host.store.recorder import Recorder, Recording
from spec27_host.store.records import Plan, Run
from spec27_host.store.store import Store


class Work(NamedTuple):
    job: Job
    stored: Result | None = None
    """The conversation to score, if it is not to be played."""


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
        """What stopped the run, if that was no conversation's doing."""
        self.store = store
        self._run = run
        self.backup: Backup | None = None
        """Set this to have the results at hand even if the store fails."""
        self._plans = plans
        self._suite = suite
        self._work = work
        self._workers = max(1, min(max(spec.concurrency for spec in suite.specs), count))
        self._limits = {
            key: anyio.Semaphore(spec.concurrency, fast_acquire=True)
            for key, spec in by_key(suite.specs).items()
        }
        self._recorder = Recorder(store, run, self._workers)
        self._done = 0
        self.human_turns = HumanTurnQueue(store, run.run_id, self._recorder)
        cases = (case for spec in suite.specs if not spec.skip_human for case in spec.cases)
        actors = {phase.actor for case in cases for phase in case.phases}
        self.waits_for_people = bool(suite.players and "human" in actors)
        self.listener: Callable[[TurnEvent], object] | None = None

    async def run(self) -> RunView:
        span = Span("run", id=self.run_id, spec=self._run.name, total=self._run.total)
        logger.info("Run %s has %d conversations to do", self.run_id, self.count)
        try:
            with span.current():
                await self._work_through()
        finally:
            run = self._run
            counts = {v: getattr(run.summary, v, None) for v in ("passed", "failed", "unscored")}
            span.end(self.failure and type(self.failure).__name__, status=run.status, **counts)
            logger.info("Run %s is %s: %s", self.run_id, run.status, counts)
        return self.view

    async def _work_through(self) -> None:
        interrupted = True
        try:
            async with anyio.create_task_group() as saving:
                saving.start_soon(self._recorder.serve)
                async with anyio.create_task_group() as workers:
                    for _ in range(self._workers):
                        workers.start_soon(self._take_work)
                interrupted = False
                saving.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await self._suite.aclose()
                await self._recorder.flush()
                await to_thread.run_sync(self._finish, interrupted)

    async def _take_work(self) -> None:
        while not (self.failure or self._recorder.error):
            try:
                if (work := next(self._work, None)) is None:
                    return
                async with self._limits[work.job.spec]:
                    result = await self._do(*work)
            except Spec27Error as error:
                self.failure = self.failure or error
                return
            if result is not None:
                self._done += 1
                self.on_result(result)
            elif all(each.models.stopped for each in self._suite.evaluations.values()):
                return

    async def _do(self, job: Job, stored: Result | None) -> Result | None:
        """None if it was not begun, because the run or its spec's models have stopped."""

        def observers_of(conversation_id: str) -> list[Observer]:
            # The store comes before the listener, so that a cancellation there cannot cut it off.
            observers: list[Observer] = [Recording(self._recorder, job.position, conversation_id)]
            if self.backup is not None:
                observers.insert(0, _Copying(self.backup, job.position))
            if self.listener is not None:
                observers.append(EventSender(self.run_id, conversation_id, self.listener))
            return observers

        evaluation = self._suite.evaluations[job.spec]
        if self.failure or self._recorder.error or evaluation.models.stopped:
            return None
        if stored is not None:
            grader = partial(evaluation.grader, job.case)
            if (recordings := evaluation.recordings) is None:
                return await score(stored, grader, observers_of(stored.id))
            recording = await recordings.open(job)
            with recordings.for_models(recording, job, stored.id):
                result = await score(stored, grader, observers_of(stored.id))
            await to_thread.run_sync(recording.save_judging)
            return result
        ask_person = self.human_turns.ask if self.waits_for_people else None
        return await self._suite.players[job.spec].play(job, observers_of, ask_person)

    def _finish(self, interrupted: bool) -> None:
        run, recorder, suite = self._run, self._recorder, self._suite
        self.failure = self.failure or recorder.error
        run.status = "interrupted" if interrupted else "finished"
        run.summary = None
        specs = [plan.spec for plan in self._plans]
        self.view = RunView(self.store, run, specs, recorder.unsaved, self.backup)
        summary = self.view.summary
        self.failure = self.failure or self.view.store_error
        reasons = self._reasons_for_stopping(has_unscored=summary.unscored > 0)
        if not interrupted and (reasons or summary.not_run):
            run.status = "stopped"
        for player in suite.players.values() if run.status == "finished" else ():
            reasons += player.evaluation.recordings.finish() if player.evaluation.recordings else []
        run.notes += map(suite.mask, dict.fromkeys(reasons))
        run.summary = None if recorder.unsaved or self.view.store_error else summary
        try:
            self._pair_up_for_the_arena()
            self.store.update(run)
        except HostError as error:
            run.notes += [] if self.failure else [str(error)]
            self.failure = self.failure or error

    def _reasons_for_stopping(self, *, has_unscored: bool) -> list[str]:
        reasons = [str(self.failure)] if self.failure else []
        for player in self._suite.players.values():
            for name, state in player.agents.items():
                if state.failure is not None and self._done < self.count:
                    is_broken = state.failure.broken
                    cause = (
                        f"{name} does not load" if is_broken else f"The host cannot start {name}"
                    )
                    reasons.append(f"{cause}, so its other conversations were not run.")
        stops = [evaluation.models.stopped for evaluation in self._suite.evaluations.values()]
        return reasons + [stop.message for stop in stops if stop and has_unscored]

    def _pair_up_for_the_arena(self) -> None:
        specs = by_key(self._suite.specs).items()
        cases = {(key, case.name) for key, spec in specs for case in spec.cases if case.arena}
        if cases and len(self._run.agents) > 1:
            entered = (r for r in self.view.results() if (r.spec, r.case) in cases and r.played_out)
            brief = [replace(result, turns=[], checks=[]) for result in entered if result.turns]
            arena.pair_up(self.store, self._run.workspace, self.run_id, brief)


class _Copying(Observer):
    """Puts a conversation's result in the backup."""

    def __init__(self, backup: Backup, position: int) -> None:
        self._backup = backup
        self._position = position

    async def on_result(self, result: Result) -> None:
        self._backup.put(self._position, result)
