"""Play or score a run's conversations, several at once."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from spec27_host.engine.playing import Trial
from spec27_host.log import logger
from spec27_host.records.errors import Spec27Error
from spec27_host.records.masking import Masker
from spec27_host.records.progress import Observer, Scored
from spec27_host.records.results import Result
from spec27_host.runs.backup import Backup
from spec27_host.runs.human_turns import HumanTurnQueue
from spec27_host.runs.ledger import Ledger
from spec27_host.runs.planning import Job, by_key
from spec27_host.runs.suite import Suite
from spec27_host.runs.view import RunView
from spec27_host.runtime.sessions.tracing import Span
from spec27_host.store.outages import despite_an_outage
from spec27_host.store.records import Plan, Run
from spec27_host.store.store import Store


class Work(NamedTuple):
    """One conversation to play or to score."""

    job: Job
    stored: Result | str | None = None
    """The stored conversation to score, or its id. None if the job is to be played."""


class Hooks(NamedTuple):
    """How the caller of `Runner.run` follows the run, and holds it back."""

    backup: Backup | None = None
    """Keeps a copy of the results, in case the store fails."""
    observers: Sequence[Observer] = ()
    """Each is told about every conversation."""
    on_result: Callable[[Result], object] = lambda _: None
    """Called once for each conversation, when its job is done."""
    on_cancel: Callable[[], object] = lambda: None
    """Called at once if the run is cancelled, before it is saved."""
    before_each: Callable[[], Awaitable[None]] | None = None
    """Awaited before each conversation. It stops the run by raising Spec27Error."""
    workers: int | None = None
    """How many conversations to play at once, if not the runner's own number."""


class Runner:
    """Does a run's work, several conversations at once.

    After `run`, even a cancelled one, `ledger` has the outcome.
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
        self.workers = max(1, min(max(spec.concurrency for spec in suite.specs), count))
        self.ledger = Ledger(store, run, plans, suite, self.workers)
        self.budgets = {evaluation.models.budget for evaluation in suite.evaluations.values()}
        cases = (case for spec in suite.specs if not spec.skip_human for case in spec.cases)
        actors = {phase.actor for case in cases for phase in case.phases}
        self.waits_for_people = bool(suite.players and "human" in actors)
        self._suite = suite
        self._work = work
        self._limits = {
            key: anyio.Semaphore(spec.concurrency, fast_acquire=True)
            for key, spec in by_key(suite.specs).items()
        }
        self._human_turns = HumanTurnQueue(store, run.run_id, self.ledger.recorder)
        self._is_winding_down = False
        self._under_way = 0
        self._done = 0

    @property
    def only_waits_for_people(self) -> bool:
        return self._under_way > 0 and self._under_way == self._human_turns.waiting

    def wind_down(self) -> None:
        """Start no more conversations. The run ends as interrupted, unless none was left."""
        self._is_winding_down = True

    async def run(self, hooks: Hooks) -> RunView:
        run = self.ledger.run
        span = Span("run", id=self.run_id, spec=run.name, total=run.total)
        logger.info("Run %s has started. Conversations to do: %d", self.run_id, self.count)
        try:
            with span.current():
                await self._do_all_work(hooks)
        finally:
            failure = self.ledger.failure
            counts = {v: getattr(run.summary, v, None) for v in ("passed", "failed", "unscored")}
            span.end(failure and type(failure).__name__, status=run.status, **counts)
            known = ", ".join(f"{n} {verdict}" for verdict, n in counts.items() if n is not None)
            fields = {"event": "run", "run": self.run_id, "workspace": run.workspace}
            logger.info(
                "Run %s is %s%s",
                self.run_id,
                run.status,
                f": {known}" if known else "",
                extra={"fields": fields | {"status": run.status} | counts},
            )
        return self.ledger.view

    async def _do_all_work(self, hooks: Hooks) -> None:
        is_over = False

        async def notice_a_cancellation() -> None:
            try:
                await anyio.sleep_forever()
            finally:
                if not is_over:
                    hooks.on_cancel()

        try:
            async with anyio.create_task_group() as saving:
                saving.start_soon(self.ledger.recorder.serve)
                saving.start_soon(notice_a_cancellation)
                async with anyio.create_task_group() as workers:
                    for _ in range(hooks.workers or self.workers):
                        workers.start_soon(self._take_work, hooks)
                is_over = True
                saving.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await self._suite.aclose()
                await self.ledger.recorder.flush()
                has_work_left = self._done < self.count
                await self.ledger.finish(
                    interrupted=(self._is_winding_down and has_work_left) or not is_over,
                    has_work_left=has_work_left,
                    backup=hooks.backup,
                )

    async def _take_work(self, hooks: Hooks) -> None:
        while not (self.ledger.has_failed or self._is_winding_down):
            try:
                if (work := next(self._work, None)) is None:
                    return
                async with self._limits[work.job.spec]:
                    if hooks.before_each is not None:
                        await hooks.before_each()
                    self._under_way += 1
                    try:
                        result = await self._play_or_score(work, hooks)
                    finally:
                        self._under_way -= 1
            except Spec27Error as error:
                self.ledger.failure = self.ledger.failure or error
                return
            if result is not None:
                self._done += 1
                hooks.on_result(result)
            elif all(budget.stopped for budget in self.budgets):
                return

    async def _play_or_score(self, work: Work, hooks: Hooks) -> Result | None:
        """Do one job. Returns None if it did not begin, as when the run or its models stopped."""
        job, stored = work
        # The store comes before the caller, so that a cancellation there cannot cut it off.
        observers: list[Observer] = [partial(self.ledger.recorder.observe, job.position)]
        if hooks.backup is not None:
            observers.insert(0, partial(hooks.backup.observe, job.position))
        observers += hooks.observers
        evaluation = self._suite.evaluations[job.spec]
        is_stopping = self.ledger.has_failed or self._is_winding_down
        if is_stopping or evaluation.models.budget.stopped:
            return None
        if isinstance(stored, str):
            _, stored = await despite_an_outage(
                self.ledger.store, partial(self.ledger.store.conversation, stored)
            )
        if stored is not None:
            return await self._score(job, stored, observers)
        ask_person = self._human_turns.ask if self.waits_for_people else None
        return await self._suite.players[job.spec].play(job, observers, ask_person)

    async def _score(self, job: Job, stored: Result, observers: Sequence[Observer]) -> Result:
        """Score a stored conversation, and write its recording if that was waiting for this."""
        evaluation = self._suite.evaluations[job.spec]
        trial, recordings = Trial(job.case, stored, evaluation, observers), evaluation.recordings
        if stored.is_stale:
            return await self._rescore(trial)
        if recordings is None:
            return await trial.score()
        recording = await recordings.open(job)
        with recordings.for_models(
            recording, job, stored.id, Masker([], evaluation.mask.credentials)
        ):
            result = await trial.score()
        if stored.unsaved_recording is not None:
            recording.unpack(stored.unsaved_recording)
            await recordings.save(recording, job, result)
        return result

    async def _rescore(self, trial: Trial) -> Result:
        """Score a stale conversation. Its old result stays until there is a complete new one."""
        old = trial.blank
        fresh = replace(old, is_stale=False, earlier_verdicts=[*old.earlier_verdicts, old.verdict])
        new = await Trial(trial.case, fresh, trial.resources).score()
        # A judge that is down, or a Python check that raises, may work the next time.
        if unanswered := [check for check in new.checks if check.lacks in ("judge", "python")]:
            self.ledger.why_stale = unanswered[0].reason
            return old
        for observer in trial.observers:
            await observer(new.id, Scored(new))
        return new
