"""What a server holds: its store, its host, and the runs that it is playing."""

import asyncio
import os
from collections.abc import Mapping
from typing import Annotated

import anyio
from anyio import to_thread
from fastapi import Depends, Request
from msgspec.structs import replace

from spec27_host.loading import load_spec
from spec27_host.log import logger
from spec27_host.records.errors import ConfigError
from spec27_host.runs.planning import Choices, settle
from spec27_host.runs.runner import Runner
from spec27_host.runs.starting import start
from spec27_host.runs.suite import Suite
from spec27_host.runtime.agent import Agent, named_by_a_spec, with_answers_hidden
from spec27_host.runtime.local_host import LocalHost
from spec27_host.server.errors import Refusal
from spec27_host.server.folder import Folder
from spec27_host.server.live import LiveConversations
from spec27_host.server.survey import Survey
from spec27_host.specs.model import AgentChoice, unshared
from spec27_host.store.store import NotFound, Store

_MAX_RUNS = 8


class Service:
    """Nothing here needs a start-up event, which a mounted app is never sent."""

    def __init__(
        self,
        folder: Folder,
        store: Store,
        host: LocalHost,
        live: LiveConversations,
        tokens: Mapping[str, str],
        isolation: str,
        model: str | None,
    ) -> None:
        self.store = store
        self.live = live
        self.tokens = tokens
        self.is_closing = False
        self._folder = folder
        self._host = host
        self._isolation = isolation
        self._model = model
        self._agents: dict[object, tuple[Survey, Agent]] = {}
        self._runs: dict[str, tuple[anyio.CancelScope, asyncio.Task[None]]] = {}
        self._starting = 0

    def agent(self, name: str) -> Agent:
        """It blocks. The agent has the options of the first spec that names it."""
        path, survey = self._folder.agent(name), self._folder.survey()
        if str(path) in survey.services:
            raise NotFound(f"{name[:200]} is a spec's service, and no agent.")
        if path not in self._agents or self._agents[path][0] is not survey:
            options = dict(survey.options_of(str(path)))
            options["isolation"] = self._isolation
            answers = [*survey.answers, *unshared(survey.modules, options)]
            answers = [file for file in answers if file != str(path)]
            agent = Agent(path, **with_answers_hidden(options, [*answers, *self.store.files]))
            self._agents[path] = (survey, named_by_a_spec(agent, self._folder.path))
        return self._agents[path][1]

    async def start_run(self, spec_name: str, choices: Choices) -> str:
        if len(self._runs) + self._starting >= _MAX_RUNS:
            message = f"{_MAX_RUNS} runs are under way, the limit. Try later."
            raise Refusal(429, "too_many_runs", message, {"Retry-After": "5"})
        self._starting += 1
        try:
            suite = await to_thread.run_sync(self._make_suite, spec_name, choices)
            runner = await start(self.store, suite, await suite.check_models())
        finally:
            self._starting -= 1
        scope = anyio.CancelScope()
        self._runs[runner.run_id] = (scope, asyncio.create_task(self._play(runner, scope)))
        return runner.run_id

    def _make_suite(self, spec_name: str, choices: Choices) -> Suite:
        spec, survey = load_spec(self._folder.spec(spec_name)), self._folder.survey()
        # Unlike at the command line, an agent never inherits another's options, or its secrets.
        own = {agent.path and os.path.realpath(agent.path): agent.options for agent in spec.agents}
        chosen = []
        for name in map(str, choices.agents):
            path = str(self._folder.agent(name))
            known = own[path] if path in own else survey.options_of(path)
            if path not in own:  # It is to act on this spec's world, and not on another's.
                known = {k: v for k, v in known.items() if k not in ("fixture", "services")}
            chosen.append(AgentChoice(name=name, path=path, options=known | own.get(None, {})))
        spec.agents = chosen or spec.agents
        options = {"isolation": self._isolation}
        spec = settle(spec, replace(choices, agents=(), options=options, model=self._model))
        if not any(agent.path for agent in spec.agents):
            raise ConfigError("The spec names no agent. Add agents to the request.")
        playing = {os.path.realpath(agent.path or "") for agent in spec.agents}
        answers = [file for file in survey.answers if file not in playing]
        spec.modules += [file for file in survey.modules if file not in playing]
        return Suite.for_playing([spec], self._host, [*self.store.files, *answers])

    async def _play(self, runner: Runner, scope: anyio.CancelScope) -> None:
        try:
            with scope:
                await runner.run()
        except Exception:
            logger.exception("The run %s failed", runner.run_id)
        finally:
            del self._runs[runner.run_id]

    async def cancel_run(self, run_id: str) -> None:
        if run_id not in self._runs:
            raise Refusal(409, "not_running_here", "This server is not playing that run.")
        scope, task = self._runs[run_id]
        scope.cancel()
        await asyncio.shield(task)

    async def aclose(self) -> None:
        """Runs are saved as interrupted, and can be resumed. Safe to repeat."""
        self.is_closing = True
        self.live.stop()
        while self._runs:
            await self.cancel_run(next(iter(self._runs)))
        await self._host.aclose()
        self.store.close()


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]
