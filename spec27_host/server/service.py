"""The state that a server's routes share, and the operations on it."""

import asyncio
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

from anyio import to_thread
from fastapi import Depends, Request
from msgspec.structs import replace

from spec27_host.loading import load_spec
from spec27_host.log import logger
from spec27_host.records.errors import ConfigError, HostError
from spec27_host.records.transcript import Ending
from spec27_host.runs.openings import agent_for
from spec27_host.runs.planning import Choices, settle
from spec27_host.runs.runner import Runner
from spec27_host.runs.starting import resume, start
from spec27_host.runs.stored_chat import store_chat
from spec27_host.runs.suite import Suite
from spec27_host.runtime.agent import Agent, note_spec_folder
from spec27_host.runtime.sessions.local_host import LocalHost
from spec27_host.server.errors import Refusal
from spec27_host.server.fairness import Fairness
from spec27_host.server.folder import Folder
from spec27_host.server.live import LiveConversations
from spec27_host.server.metrics import Metrics
from spec27_host.server.playing import ActiveRuns
from spec27_host.server.quotas import Limits, TokenMeter
from spec27_host.server.readiness import Readiness
from spec27_host.server.run_events import RunEvents
from spec27_host.server.sessions import Sessions
from spec27_host.server.spec_index import SpecIndex
from spec27_host.specs.model import WORLD_OPTIONS, AgentChoice, Spec, unshared
from spec27_host.store.store import NotFound, RunIsBusy, Store

_RESUME_EVERY_SECONDS = 5.0


class Service:
    """Holds a server's store, host, live conversations and runs.

    It is unrelated to the services of a conversation's world. It needs no start-up event, because a
    mounted app is never sent one.
    """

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
        self.sessions = Sessions(store, tokens)
        self.quotas = limits.quotas
        self.grace = 0.0
        """The seconds that turns get to finish at shutdown. It may be lowered during the wait."""
        self.is_draining = False
        """Whether shutdown has begun, so that no new work is taken."""
        self.is_closing = False
        """Whether the runs have stopped, so that their event streams should end."""
        self.metrics = metrics = Metrics()
        self.fairness = Fairness()
        self.token_meter = TokenMeter(store, limits.quotas, metrics)
        self.live = LiveConversations(host, limits, self.token_meter, metrics)
        self.runs = ActiveRuns(limits, self.token_meter, self.fairness, metrics)
        self.events = RunEvents(lambda: self.is_closing)
        self.readiness = Readiness(store, host, isolation)
        self.folder = folder
        self._host = host
        self._isolation = isolation
        self._model = model
        self._agents: dict[object, tuple[SpecIndex, Agent]] = {}
        self._resuming: asyncio.Task[None] | None = None
        metrics.add_gauge("live_conversations", "Live conversations.", self.live.counts.total)
        metrics.add_gauge("runs_under_way", "Runs on this server.", self.runs.counts.total)
        metrics.add_gauge("sandboxes", "Open sandboxes.", lambda: len(host.live))

    def require_serving(self) -> None:
        """Raise a 503 if the server is shutting down. Call this before taking new work."""
        if self.is_draining:
            message = "The server is shutting down. Try again later, or try another server."
            raise Refusal(503, "shutting_down", message, {"Retry-After": "5"})

    def imposed_on(self, workspace: str) -> dict[str, Any]:
        """Return the options that every agent of a workspace runs under, whatever its spec says."""
        # An agent's tokens can be counted against a quota only if the gateway sees them.
        has_a_quota = self.quotas[workspace].tokens is not None
        return {"isolation": self._isolation} | ({"observe": True} if has_a_quota else {})

    def agent(self, workspace: str, name: str) -> Agent:
        """Return an agent of the folder, with the options of the first spec that gives it any.

        This reads files, so call it from a thread.
        """
        path, index = self.folder.agent(name), self.folder.spec_index()
        if str(path) in index.services:
            raise NotFound(f"{name[:200]} is a spec's service, not an agent.")
        imposed = self.imposed_on(workspace)
        key = (path, *imposed)
        if key not in self._agents or self._agents[key][0] is not index:
            options = {**index.options_of(str(path)), **imposed}
            hidden = [*index.answer_files, *unshared(index.modules, options), *self.store.files]
            agent = agent_for(index.fileless.get(str(path), path), options, hidden)
            self._agents[key] = (index, note_spec_folder(agent, self.folder.path))
        return self._agents[key][1]

    async def store_chat(self, workspace: str, name: str) -> str:
        """Close and store a live conversation, and return its run's id. This is safe to repeat."""
        with self.live.use(workspace, name) as conversation:
            if conversation.turn is not None:
                await asyncio.wait([conversation.turn])
            async with conversation.lock:
                await conversation.chat.close(Ending.FINISHED)
                try:
                    run_id, _ = await to_thread.run_sync(self.store.conversation, name, workspace)
                except NotFound:
                    run_id = await store_chat(
                        self.store,
                        workspace,
                        conversation.name,
                        conversation.chat,
                        conversation.transcript.world,
                    )
                conversation.run_id = run_id
                return run_id

    async def start_run(
        self, workspace: str, spec_name: str, choices: Choices, *, keep_names: bool = False
    ) -> str:
        """Start a run of a spec in the folder, and return the run's id.

        A chosen agent is normally named by its path. With `keep_names`, an agent that the spec also
        lists keeps the name that the spec gives it. An empty name stands for the spec's own agents.
        """

        async def prepare() -> Runner:
            chosen = replace(choices, workspace=workspace, options=self.imposed_on(workspace))
            suite = await to_thread.run_sync(self._make_suite, spec_name, chosen, keep_names)
            used = await suite.check_models()
            self.token_meter.add(workspace, sum(usage.tokens for usage in used.values()))
            return await start(self.store, suite, used, for_a_server=True)

        self.require_serving()
        return await self.runs.begin(workspace, prepare)

    def _make_suite(self, spec_name: str, choices: Choices, keep_names: bool) -> Suite:
        spec, hidden = self.spec_with(spec_name, choices, keep_names)
        return Suite.for_playing([spec], self._host, hidden)

    def spec_with(
        self, spec_name: str, choices: Choices, keep_names: bool
    ) -> tuple[Spec, list[str]]:
        """Load a spec and give it the chosen agents. Also return the files to hide from them."""
        spec, index = load_spec(self.folder.spec(spec_name)), self.folder.spec_index()
        # Unlike at the command line, an agent never inherits another's options, or its secrets.
        in_spec = {agent.path and os.path.realpath(agent.path): agent for agent in spec.agents}
        if (own_path := os.path.realpath(spec.path or "")) in index.fileless:
            in_spec[own_path] = spec.agents[0]
        # The options of an entry that has no path apply to every chosen agent.
        shared = in_spec[None].options if None in in_spec else {}
        keeps_own = keep_names and "" in choices.agents
        chosen = [agent for agent in spec.agents if agent.path and keeps_own]
        if keeps_own and not chosen:
            raise ConfigError("The spec names no agent of its own. Choose both agents.")
        for name in (str(each) for each in choices.agents if each or not keeps_own):
            path = str(self.folder.agent(name))
            if keeps_own and path in in_spec:
                continue
            shown_name = name
            if path in in_spec:
                own = in_spec[path].options
                if keep_names and in_spec[path].name not in choices.agents:
                    shown_name = in_spec[path].name
            else:
                # The agent must act on this spec's world, and not on that of its own spec.
                elsewhere = index.options_of(path)
                own = {k: v for k, v in elsewhere.items() if k not in WORLD_OPTIONS}
            path = index.fileless.get(path, path)
            chosen.append(AgentChoice(name=shown_name, path=path, options=own | shared))
        spec.agents = chosen or spec.agents
        spec = settle(spec, replace(choices, agents=(), model=self._model))
        if not any(agent.path for agent in spec.agents):
            raise ConfigError("The spec names no agent. Add agents to the request.")
        playing = {os.path.realpath(agent.path or "") for agent in spec.agents}
        hidden = [file for file in index.answer_files if file not in playing]
        spec.modules += [file for file in index.modules if file not in playing]
        return spec, [*self.store.files, *hidden]

    async def resume_run(self, workspace: str, run_id: str) -> None:
        async def prepare() -> Runner:
            hidden = await to_thread.run_sync(self._answer_files_for_resuming, run_id)
            choices = Choices(options=self.imposed_on(workspace), model=self._model)
            return await resume(self.store, self._host, run_id, choices, hidden, for_a_server=True)

        self.require_serving()
        await self.runs.wait_until_saved(run_id)
        if self.runs.is_playing(run_id):
            raise RunIsBusy(f"The run {run_id} is still under way. Wait for it, or cancel it.")
        await self.runs.begin(workspace, prepare)

    def _answer_files_for_resuming(self, run_id: str) -> list[str]:
        """Return the files that a resumed run's agents must not read.

        Raises ConfigError if the command line started the run, from files outside the folder.
        """
        specs = [plan.spec for plan in self.store.plans(run_id)]
        is_in_folder = all(self.folder.holds(spec.path) and not spec.imported for spec in specs)
        # If a server started the run, its specs may be in an earlier deployment of the folder.
        if not (is_in_folder or self.store.run(run_id).is_from_a_server):
            raise ConfigError(
                "This run does not come from a spec in the server's folder. Resume it with: "
                f"spec27 resume {run_id[:8]} --store STORE"
            )
        playing = {os.path.realpath(agent.path or "") for spec in specs for agent in spec.agents}
        return [file for file in self.folder.spec_index().answer_files if file not in playing]

    def keep_resuming(self) -> None:
        """Start a task that keeps resuming the runs that any server has left interrupted."""
        self._resuming = asyncio.create_task(self._keep_resuming())

    async def _keep_resuming(self) -> None:
        unresumable: set[str] = set()
        while not self.is_draining:
            with suppress(HostError):
                for run in await to_thread.run_sync(self.store.runs_to_resume):
                    if run.workspace not in self.quotas or run.run_id in unresumable:
                        continue
                    try:
                        await self.resume_run(run.workspace, run.run_id)
                    except (Refusal, RunIsBusy):
                        continue  # A limit delays the run, or another server resumed it first.
                    except ConfigError as error:
                        unresumable.add(run.run_id)
                        logger.error("The run %s cannot be resumed. %s", run.run_id, error)
            await asyncio.sleep(_RESUME_EVERY_SECONDS)

    async def aclose(self) -> None:
        """Take no more work, wait for what is under way, and save the runs. Safe to repeat."""
        if self.is_draining:
            return
        self.is_draining = True
        began = time.monotonic()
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
        await self.token_meter.save()


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


CurrentService = Annotated[Service, Depends(_service)]
"""The type of a route's parameter that receives the app's Service."""
