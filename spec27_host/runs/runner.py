"""Work through a run's conversations, and leave the store true however that ends."""

from collections.abc import Callable, Iterator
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
from spec27_host.runs.evaluation import Evaluation
from spec27_host.runs.human_turns import HumanTurnQueue
from spec27_host.runs.planning import Job
from spec27_host.runs.player import Player
from spec27_host.runs.view import RunView
from spec27_host.runtime.tracing import Span
from spec27_host.store import arena
from spec27_host.store.recorder import Recorder, Recording
from spec27_host.store.records import Run
from spec27_host.store.store import Store


class Work(NamedTuple):
    job: Job
    stored: Result | None = None
    """The conversation to score, if it is not to be played."""


class Runner:
    """Does a run's work, several conversations at once. A rescoring has no `player`.

    After `run`, even a cancelled one, `view` has the outcome.
    """

    def __init__(
        self,
        store: Store,
        run: Run,
        evaluation: Evaluation,
        work: Iterator[Work],
        count: int,
        player: Player | None = None,
    ) -> None:
        self.count = count
        self.run_id = run.run_id
        self.on_result: Callable[[Result], object] = lambda _: None
        self.view: RunView
        self.failure: Spec27Error | None = None
        """What stopped the run, if that was no conversation's doing."""
        self.store = store
        self._run = run
        self._evaluation = evaluation
        self._player = player
        self._work = work
        self._workers = max(1, min(evaluation.spec.concurrency, count))
        self._recorder = Recorder(store, run, self._workers)
        self._done = 0
        self.human_turns = HumanTurnQueue(store, run.run_id, self._recorder)
        actors = {phase.actor for case in evaluation.spec.cases for phase in case.phases}
        self.waits_for_people = bool(
            player and "human" in actors and not evaluation.spec.skip_human
        )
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
                await self._evaluation.models.aclose()
                await self._recorder.flush()
                await to_thread.run_sync(self._finish, interrupted)

    async def _take_work(self) -> None:
        while not (self.failure or self._recorder.error or self._evaluation.models.stopped):
            try:
                if (work := next(self._work, None)) is None:
                    return
                result = await self._do(*work)
            except Spec27Error as error:
                self.failure = self.failure or error
                return
            if result is not None:
                self._done += 1
                self.on_result(result)

    async def _do(self, job: Job, stored: Result | None) -> Result | None:
        def observers_of(conversation_id: str) -> list[Observer]:
            # The recording comes first, so that a cancellation in a listener cannot cut it off.
            observers: list[Observer] = [Recording(self._recorder, job.position, conversation_id)]
            if self.listener is not None:
                observers.append(EventSender(self.run_id, conversation_id, self.listener))
            return observers

        if stored is not None:
            grader = self._evaluation.grader(job.case, unmasked_turns=[])
            if (recordings := self._evaluation.recordings) is None:
                return await score(stored, grader, observers_of(stored.id))
            recording = await recordings.open(job)
            with recordings.for_models(recording, job, stored.id):
                result = await score(stored, grader, observers_of(stored.id))
            await to_thread.run_sync(recording.save_judging)
            return result
        assert self._player is not None
        ask_person = self.human_turns.ask if self.waits_for_people else None
        return await self._player.play(job, observers_of, ask_person)

    def _finish(self, interrupted: bool) -> None:
        run, recorder = self._run, self._recorder
        self.failure = self.failure or recorder.error
        reasons = [str(self.failure)] if self.failure else []
        for name, state in self._player.agents.items() if self._player else ():
            if state.failure is not None and self._done < self.count:
                cause = (
                    f"{name} does not load"
                    if state.failure.broken
                    else f"The host cannot start {name}"
                )
                reasons.append(f"{cause}, so its other conversations were not run.")
        run.status = "interrupted" if interrupted else "finished"
        run.summary = None
        self.view = RunView(self.store, run, self._evaluation.spec, recorder.unsaved)
        summary = self.view.summary
        if (stop := self._evaluation.models.stopped) and summary.unscored:
            reasons.append(stop.message)
        if not interrupted and (reasons or summary.not_run):
            run.status = "stopped"
        if self._player and self._evaluation.recordings and run.status == "finished":
            reasons += self._evaluation.recordings.finish()
        run.notes += map(self._evaluation.mask, reasons)
        run.summary = None if recorder.unsaved else summary
        try:
            if len(run.agents) > 1 and (
                cases := {c.name for c in self._evaluation.spec.cases if c.arena}
            ):
                entered = (r for r in self.view.results() if r.case in cases and r.played_out)
                brief = [replace(result, turns=[], checks=[]) for result in entered if result.turns]
                arena.pair_up(self.store, run.workspace, run.run_id, brief)
            self.store.update(run)
        except HostError as error:
            run.notes += [] if recorder.error else [str(error)]
            self.failure = self.failure or error
