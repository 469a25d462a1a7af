"""What a server holds: its store, its host, and the runs that it is playing."""

import asyncio
import os
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

from anyio import to_thread
from fastapi import Depends, Request
from msgspec.structs import replace

from spec27_host.loading import load_spec
from spec27_host.log import logger
from spec27_host.records.errors import ConfigError, HostError
from spec27_host.records.transcript import Ending
from spec27_host.runs.planning import Choices, settle
from spec27_host.runs.reopening import reopen
from spec27_host.runs.runner import Runner
from spec27_host.runs.starting import resume, start
from spec27_host.runs.stored_case import StoredCase
from spec27_host.runs.stored_chat import Opening, store_chat
from spec27_host.runs.suite import Suite
from spec27_host.runtime.agent import Agent, named_by_a_spec, with_answers_hidden
from spec27_host.runtime.local_host import LocalHost
from spec27_host.server.errors import Refusal
from spec27_host.server.fairness import Fairness
from spec27_host.server.folder import Folder
from spec27_host.server.live import LiveConversations
from spec27_host.server.metrics import Metrics
from spec27_host.server.playing import Runs
from spec27_host.server.quotas import Quota, Tokens
from spec27_host.server.readiness import Readiness
from spec27_host.server.run_events import RunEvents
from spec27_host.server.survey import Survey
from spec27_host.specs.model import AgentChoice, unshared
from spec27_host.store.store import NotFound, RunIsBusy, Store

_RESUME_EVERY_SECONDS = 5.0


class Limits(NamedTuple):
    conversations: int
    runs: int
    idle_timeout: float
    quotas: Mapping[str, Quota]


class Service:
    """Nothing here needs a start-up event, which a mounted app is never sent."""

    def __init__(
        self,
        folder: Folder,
        store: Store,
        host: LocalHost,
        tokens: Mapping[str, str],
        limits: Limits,
        isolation: str,
        model: str | None,
    ) -> None:
        self.store = store
        self.tokens = tokens
        self.quotas = quotas = limits.quotas
        self.grace = 0.0
        """The seconds that turns under way are given at shutdown. It may be lowered meanwhile."""
        self.is_draining = self.is_closing = False
        self.metrics = metrics = Metrics()
        self.fairness = Fairness()
        self.spent = Tokens(store, quotas, metrics)
        self.live = LiveConversations(
            host, limits.conversations, limits.idle_timeout, quotas, self.spent, metrics
        )
        self.runs = Runs(limits.runs, quotas, self.spent, self.fairness, metrics)
        self.events = RunEvents(lambda: self.is_closing)
        self.readiness = Readiness(store, host, isolation)
        self.folder = folder
        self._host = host
        self._isolation = isolation
        self._model = model
        self._agents: dict[object, tuple[Survey, Agent]] = {}
        self._resuming: asyncio.Task[None] | None = None
        metrics.add_gauge("spec27_live_conversations", "Held by clients.", self.live.counts.total)
        metrics.add_gauge("spec27_runs_under_way", "On this server.", self.runs.counts.total)
        metrics.add_gauge("spec27_sandboxes", "Open, for clients and runs.", lambda: len(host.live))

    def require_serving(self) -> None:
        """Call it before taking new work."""
        if self.is_draining:
            message = "The server is shutting down. Try again, or try another."
            raise Refusal(503, "shutting_down", message, {"Retry-After": "5"})

    def agent(self, name: str) -> Agent:
        """It blocks. The agent has the options of the first spec that gives it any."""
        path, survey = self.folder.agent(name), self.folder.survey()
        if str(path) in survey.services:
            raise NotFound(f"{name[:200]} is a spec's service, and no agent.")
        if path not in self._agents or self._agents[path][0] is not survey:
            options = dict(survey.options_of(str(path)))
            options["isolation"] = self._isolation
            answers = [*survey.answers, *unshared(survey.modules, options)]
            answers = [file for file in answers if file != str(path)]
            agent = Agent(path, **with_answers_hidden(options, [*answers, *self.store.files]))
            self._agents[path] = (survey, named_by_a_spec(agent, self.folder.path))
        return self._agents[path][1]

    def opening(self, name: str) -> Opening:
        """It blocks. For a chat that starts as the first case of the agent's spec does."""
        agent, path, survey = self.agent(name), str(self.folder.agent(name)), self.folder.survey()
        context: dict[str, Any] = {"conversation_id": str(uuid.uuid4())}
        given = {}
        if (case := survey.first_case_of(path)) is not None:
            context |= {"instructions": case.whole_instructions, "data": case.context}
            given = case.given
        return Opening(name, agent, context, given, options=survey.options_of(path))

    def reopening(self, workspace: str, name: str, turn: int, live: bool) -> Opening:
        """It blocks. For a chat that goes on from a turn of a stored conversation."""
        run_id, result = self.store.conversation(name, workspace)
        found = StoredCase(self.store, result.id, Choices(options={"isolation": self._isolation}))
        path = os.path.realpath(found.spec.agents[0].path or "")
        # A stored chat has no spec's file. Any other run's options come from its spec.
        is_ours = self.folder.holds(path if found.case.is_unchecked else found.spec.path)
        if not (is_ours or self.store.run(run_id).is_from_a_server):
            raise ConfigError(
                "This conversation is not of a spec in the server's folder. Reopen it with: "
                f"spec27 try --from {result.id[:8]} --turn {turn} --store STORE"
            )
        found.hidden += [file for file in self.folder.survey().answers if file != path]
        how = "choose to play them again for real"
        agent, context, given, plan, past, _ = reopen(found, turn, live=live, how_to_ask=how)
        shown = os.path.relpath(path, self.folder.path) if self.folder.holds(path) else result.agent
        return Opening(shown, agent, context, given, plan, past, found.spec.agents[0].options)

    async def store_chat(self, workspace: str, name: str) -> str:
        """Close a live conversation and store it. Returns its run's id. Safe to repeat."""
        with self.live.use(workspace, name) as held:
            async with held.lock:
                await held.chat.close(Ending.FINISHED)
                try:
                    run_id, _ = await to_thread.run_sync(self.store.conversation, name, workspace)
                except NotFound:
                    run_id = await store_chat(self.store, workspace, held.opening, held.chat)
                held.run_id = run_id
                return run_id

    async def start_run(
        self, workspace: str, spec_name: str, choices: Choices, *, keeps_names: bool = False
    ) -> str:
        """With `keeps_names`, a chosen agent that the spec has too keeps its name there."""

        async def prepare() -> Runner:
            chosen = replace(choices, workspace=workspace)
            suite = await to_thread.run_sync(self._make_suite, spec_name, chosen, keeps_names)
            used = await suite.check_models()
            self.spent.add(workspace, sum(usage.tokens for usage in used.values()))
            return await start(self.store, suite, used, for_a_server=True)

        self.require_serving()
        return await self.runs.begin(workspace, prepare)

    def _make_suite(self, spec_name: str, choices: Choices, keeps_names: bool) -> Suite:
        spec, survey = load_spec(self.folder.spec(spec_name)), self.folder.survey()
        # Unlike at the command line, an agent never inherits another's options, or its secrets.
        own = {agent.path and os.path.realpath(agent.path): agent.options for agent in spec.agents}
        names = {agent.path and os.path.realpath(agent.path): agent.name for agent in spec.agents}
        chosen = []
        for name in map(str, choices.agents):
            path = str(self.folder.agent(name))
            known = own[path] if path in own else survey.options_of(path)
            if path not in own:  # It is to act on this spec's world, and not on another's.
                known = {k: v for k, v in known.items() if k not in ("fixture", "services")}
            is_renamed = keeps_names and path in names and names[path] not in choices.agents
            shown = names[path] if is_renamed else name
            chosen.append(AgentChoice(name=shown, path=path, options=known | own.get(None, {})))
        spec.agents = chosen or spec.agents
        options = {"isolation": self._isolation}
        spec = settle(spec, replace(choices, agents=(), options=options, model=self._model))
        if not any(agent.path for agent in spec.agents):
            raise ConfigError("The spec names no agent. Add agents to the request.")
        playing = {os.path.realpath(agent.path or "") for agent in spec.agents}
        answers = [file for file in survey.answers if file not in playing]
        spec.modules += [file for file in survey.modules if file not in playing]
        return Suite.for_playing([spec], self._host, [*self.store.files, *answers])

    async def resume_run(self, workspace: str, run_id: str) -> str:
        async def prepare() -> Runner:
            hidden = await to_thread.run_sync(self._answers_for_resuming, run_id)
            choices = Choices(options={"isolation": self._isolation}, model=self._model)
            return await resume(self.store, self._host, run_id, choices, hidden, for_a_server=True)

        self.require_serving()
        await self.runs.settled(run_id)
        if self.runs.is_playing(run_id):
            raise RunIsBusy(f"The run {run_id} is still under way. Wait for it, or cancel it.")
        return await self.runs.begin(workspace, prepare)

    def _answers_for_resuming(self, run_id: str) -> list[str]:
        """Raises ConfigError for a run that the command line made of files elsewhere."""
        specs = [plan.spec for plan in self.store.plans(run_id)]
        is_ours = all(self.folder.holds(spec.path) and spec.log is None for spec in specs)
        # One that a server started may be of an earlier release of the folder.
        if not (is_ours or self.store.run(run_id).is_from_a_server):
            raise ConfigError(
                "This run is not of a spec in the server's folder. Go on with it by: "
                f"spec27 resume {run_id[:8]} --store STORE"
            )
        playing = {os.path.realpath(agent.path or "") for spec in specs for agent in spec.agents}
        return [file for file in self.folder.survey().answers if file not in playing]

    def keep_resuming(self) -> None:
        """Resume, now and later, the runs that this server or another has left interrupted."""
        self._resuming = asyncio.create_task(self._keep_resuming())

    async def _keep_resuming(self) -> None:
        hopeless: set[str] = set()
        while not self.is_draining:
            with suppress(HostError):
                for run in await to_thread.run_sync(self.store.runs_to_resume):
                    if run.workspace not in self.quotas or run.run_id in hopeless:
                        continue
                    try:
                        await self.resume_run(run.workspace, run.run_id)
                    except (Refusal, RunIsBusy):
                        continue  # Its turn comes later, or another server was first.
                    except ConfigError as error:
                        hopeless.add(run.run_id)
                        logger.error("The run %s cannot be resumed. %s", run.run_id, error)
            await asyncio.sleep(_RESUME_EVERY_SECONDS)

    async def aclose(self) -> None:
        """Take no more work, wait for what is under way, and save the runs. Safe to repeat."""
        if self.is_draining:
            return
        self.is_draining, began = True, time.monotonic()
        logger.info("Shutting down. Turns under way have %g s to finish.", self.grace)
        self.store.deadline.shorten()
        if self._resuming is not None:
            self._resuming.cancel()
        self.runs.wind_down()
        while time.monotonic() < began + self.grace and (
            self.live.turns_under_way or self.runs.are_busy
        ):
            await asyncio.sleep(0.02)
        self.live.stop()
        await self.runs.aclose()
        self.is_closing = True
        await self._host.aclose()
        await self.spent.save()


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]
