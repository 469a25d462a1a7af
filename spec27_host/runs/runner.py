"""Work through a run's conversations, and leave the store true however that ends."""

from collections.abc import Awaitable, Callable, Iterator

import anyio
from anyio import to_thread
from msgspec.structs import replace

from spec27_host.log import logger
from spec27_host.records.errors import HostError, Spec27Error
from spec27_host.records.results import Result
from spec27_host.runs.desk import Desk
from spec27_host.runs.marker import Marker
from spec27_host.runs.player import Player
from spec27_host.runs.view import RunView
from spec27_host.runtime.tracing import Span
from spec27_host.simulation.events import TurnEvent
from spec27_host.simulation.loop import Cast
from spec27_host.store import arena
from spec27_host.store.recorder import Recorder
from spec27_host.store.records import Run
from spec27_host.store.store import Store

Work = Callable[[Recorder], Awaitable[Result | None]]


class Runner:
    """After `run`, even a cancelled one, `view` has the outcome."""

    def __init__(
        self, store: Store, run: Run, marker: Marker, work: Iterator[Work], count: int
    ) -> None:
        self.count = count
        self.run_id = run.run_id
        self.on_result: Callable[[Result], object] = lambda _: None
        self.view: RunView
        self.failure: Spec27Error | None = None
        """What stopped the run, if that was no conversation's doing."""
        self.store = store
        self._run = run
        self._marker = marker
        self._work = work
        self._workers = max(1, min(marker.spec.concurrency, count))
        self._recorder = Recorder(store, run, self._workers)
        self._done = 0
        self.desk = Desk(store, run.run_id, self._recorder)
        self.listener: Callable[[TurnEvent], object] | None = None

    @property
    def waits_for_people(self) -> bool:
        spec = self._marker.spec
        has_human = any(phase.actor == "human" for case in spec.cases for phase in case.phases)
        return has_human and not spec.skip_human and isinstance(self._marker, Player)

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
        if isinstance(player := self._marker, Player):
            person = self.desk.ask if self.waits_for_people else None
            player.cast = Cast(player.simulator, person, self.listener, self.run_id)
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
                await self._marker.models.aclose()
                await self._recorder.flush()
                await to_thread.run_sync(self._finish, interrupted)

    async def _take_work(self) -> None:
        while not (self.failure or self._recorder.error or self._marker.models.stopped):
            try:
                if (work := next(self._work, None)) is None:
                    return
                result = await work(self._recorder)
            except Spec27Error as error:
                self.failure = self.failure or error
                return
            if result is not None:
                self._done += 1
                self.on_result(result)

    def _finish(self, interrupted: bool) -> None:
        run, recorder = self._run, self._recorder
        self.failure = self.failure or recorder.error
        reasons = [str(self.failure)] if self.failure else []
        if isinstance(self._marker, Player) and self._done < self.count:
            reasons += [
                (
                    f"{name} does not load"
                    if entrant.is_to_blame
                    else f"The host cannot start {name}"
                )
                + ", so its other conversations were not run."
                for name, entrant in self._marker.entrants.items()
                if not entrant.chances
            ]
        run.status = "interrupted" if interrupted else "finished"
        run.summary = None
        self.view = RunView(self.store, run, self._marker.spec, recorder.unsaved)
        summary = self.view.summary
        if (stop := self._marker.models.stopped) and summary.unscored:
            reasons.append(stop.message)
        if not interrupted and (reasons or summary.not_run):
            run.status = "stopped"
        run.notes += map(self._marker.mask, reasons)
        run.summary = None if recorder.unsaved else summary
        try:
            if len(run.agents) > 1 and (
                cases := {c.name for c in self._marker.spec.cases if c.arena}
            ):
                entered = (r for r in self.view.results() if r.case in cases and r.played_out)
                brief = [replace(result, turns=[], checks=[]) for result in entered if result.turns]
                arena.pair_up(self.store, run.workspace, run.run_id, brief)
            self.store.update(run)
        except HostError as error:
            run.notes += [] if recorder.error else [str(error)]
            self.failure = self.failure or error
