"""Start, track and stop the runs that a server plays."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

import anyio
from anyio import to_thread

from spec27_host.log import logger
from spec27_host.records.entries import Answered
from spec27_host.records.errors import HostError
from spec27_host.records.progress import Finished, Progress
from spec27_host.reports.text import counted
from spec27_host.runs.ledger import Ledger
from spec27_host.runs.runner import Hooks, Runner
from spec27_host.server.errors import Refusal
from spec27_host.server.fairness import Fairness
from spec27_host.server.metrics import Metrics
from spec27_host.server.quotas import Limits, TokenMeter, over_quota
from spec27_host.server.request_log import log_a_bad_ending
from spec27_host.store.store import Unavailable

_SAVE_RETRY_SECONDS = 1.0


class _ActiveRun(NamedTuple):
    runner: Runner
    scope: anyio.CancelScope
    task: asyncio.Task[None]


class ActiveRuns:
    """The runs under way on this server, and the stopped runs that are not yet saved."""

    def __init__(
        self, limits: Limits, tokens: TokenMeter, fairness: Fairness, metrics: Metrics
    ) -> None:
        self._limits = limits
        self._tokens = tokens
        self._fairness = fairness
        self._metrics = metrics
        self.counts: Counter[str] = Counter()
        """The number of runs under way in each workspace, including those still starting."""
        self._playing: dict[str, _ActiveRun] = {}
        self._unsaved: dict[str, asyncio.Task[None]] = {}
        self._is_winding_down = False

    async def begin(self, workspace: str, prepare: Callable[[], Awaitable[Runner]]) -> str:
        """Check the limits, play the run that `prepare` returns in a task, and return its id."""
        await self._tokens.require_quota_left(workspace)
        quota = self._limits.quotas[workspace]
        if quota.runs is not None and self.counts[workspace] >= quota.runs:
            raise over_quota("too_many_runs", workspace, f"{counted(quota.runs, 'run')} at once", 5)
        if quota.conversations == 0:
            raise over_quota("too_many_conversations", workspace, "0 conversations", 5)
        if self.counts.total() >= self._limits.runs:
            limit = counted(self._limits.runs, "run")
            message = f"The server has reached its limit of {limit} at once. Try later."
            raise Refusal(429, "too_many_runs", message, {"Retry-After": "5"})
        self.counts[workspace] += 1
        try:
            runner = await prepare()
        except BaseException:
            self.counts[workspace] -= 1
            raise
        if self._is_winding_down:
            runner.wind_down()
        scope = anyio.CancelScope()
        task = asyncio.create_task(self._play(workspace, runner, scope))
        self._playing[runner.run_id] = _ActiveRun(runner, scope, task)
        return runner.run_id

    def _hooks(self, workspace: str, runner: Runner) -> Hooks:
        """Connect a run to the workspace's quotas, the fairness delay and the metrics."""

        def spend(tokens: int) -> None:
            self._tokens.add(workspace, tokens)
            if refusal := self._tokens.refusal(workspace):
                for budget in runner.budgets:
                    budget.stop("token_budget", refusal.message)

        async def before_each() -> None:
            await self._fairness.throttle(workspace)
            spend(0)  # The workspace's other runs may have used up its quota.

        async def observe(_: str, progress: Progress) -> None:
            if isinstance(progress, Answered):
                self._metrics.count_a_turn(progress.turn)
                spend(progress.turn.usage.tokens if progress.turn.usage else 0)
            elif isinstance(progress, Finished):
                self._metrics.count_an_ending(progress.result)
                log_a_bad_ending(workspace, progress.result)

        for budget in runner.budgets:
            budget.on_spend = spend
        return Hooks(
            observers=[observe],
            on_result=lambda result: self._metrics.verdicts.labels(result.verdict).inc(),
            before_each=before_each,
        )

    async def _play(self, workspace: str, runner: Runner, scope: anyio.CancelScope) -> None:
        ledger, run = runner.ledger, runner.ledger.run
        quota = self._limits.quotas[workspace]
        workers = min(runner.workers, quota.conversations or runner.workers)
        try:
            with self._fairness.counting(workspace, workers), scope:
                await runner.run(self._hooks(workspace, runner)._replace(workers=workers))
        except Exception:
            logger.exception("The run %s failed", run.run_id)
        finally:
            del self._playing[run.run_id]
            self.counts[workspace] -= 1
        has_failed = ledger.failure is not None or not ledger.is_saved
        if has_failed or run.status == "stopped":
            cause = " ".join(run.notes)
            fields = {"event": "run", "run": run.run_id, "workspace": workspace, "cause": cause}
            level = logging.ERROR if has_failed else logging.WARNING
            message = "The run %s has stopped. %s"
            logger.log(level, message, run.run_id, cause, extra={"fields": fields})
        if not (ledger.is_saved or self._is_winding_down):
            self._unsaved[run.run_id] = asyncio.create_task(self._save_later(ledger))

    async def _save_later(self, ledger: Ledger) -> None:
        """Keep trying to save a run that stopped during an outage of the store.

        Until the run is saved, the store says that it is under way, so nobody can resume it.
        """
        try:
            while not ledger.is_saved:
                await asyncio.sleep(_SAVE_RETRY_SECONDS)
                with suppress(Unavailable):
                    await to_thread.run_sync(ledger.save_the_rest)
            logger.warning("The run %s is now saved, and can be resumed.", ledger.run_id)
        except HostError as error:
            logger.error("The run %s could not be saved. %s", ledger.run_id, error)
        finally:
            del self._unsaved[ledger.run_id]

    async def wait_until_saved(self, run_id: str) -> None:
        """Wait briefly for a stopped run to be saved. Call it when the store has just answered."""
        if task := self._unsaved.get(run_id):
            await asyncio.wait([task], timeout=3 * _SAVE_RETRY_SECONDS)

    def is_playing(self, run_id: str) -> bool:
        return run_id in self._playing or run_id in self._unsaved

    async def cancel(self, run_id: str) -> None:
        if run_id not in self._playing:
            await self.wait_until_saved(run_id)
            raise Refusal(409, "not_running_here", "This server is not playing that run.")
        runner, scope, task = self._playing[run_id]
        runner.ledger.keep_from_resuming()
        scope.cancel()
        await asyncio.shield(task)

    def wind_down(self) -> None:
        """Let every run finish the conversations that are under way, but start no more."""
        self._is_winding_down = True
        for playing in self._playing.values():
            playing.runner.wind_down()

    @property
    def are_busy(self) -> bool:
        """Whether waiting a little could let a conversation finish."""
        return any(not each.runner.only_waits_for_people for each in self._playing.values())

    async def aclose(self) -> None:
        """Cancel every run, and wait for the runs to stop."""
        self.wind_down()
        for task in list(self._unsaved.values()):
            task.cancel()
        while self.counts.total():  # Some may still be starting.
            for playing in self._playing.values():
                playing.scope.cancel()
            if not self._playing:
                return
            await asyncio.wait([playing.task for playing in self._playing.values()])
