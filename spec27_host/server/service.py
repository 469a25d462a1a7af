"""What a server holds: its store, its host, and the runs that it is playing."""

import asyncio
from collections.abc import Mapping
from typing import Annotated, Any

import anyio
from anyio import to_thread
from fastapi import Depends, Request
from msgspec.structs import replace

from spec27_host.runs.planning import Choices, settle
from spec27_host.runs.player import Player
from spec27_host.runs.runner import Runner
from spec27_host.runs.starting import start
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.host import Host
from spec27_host.runtime.warden import logger
from spec27_host.server.errors import Refusal
from spec27_host.server.folder import Folder
from spec27_host.server.live import LiveConversations
from spec27_host.specs.loading import load_spec
from spec27_host.store.store import Store

_MAX_RUNS = 8


class Service:
    """Nothing here needs a start-up event, which a mounted app is never sent."""

    def __init__(
        self,
        folder: Folder,
        store: Store,
        host: Host,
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
        self._agents: dict[object, Agent] = {}
        self._runs: dict[str, tuple[anyio.CancelScope, asyncio.Task[None]]] = {}
        self._starting = 0
        self._making = anyio.Lock()

    async def agent(self, name: str) -> Agent:
        path = self._folder.agent(name)
        async with self._making:
            if path not in self._agents:
                self._agents[path] = await to_thread.run_sync(self._make_agent, str(path))
        return self._agents[path]

    def _make_agent(self, path: str) -> Agent:
        """It has the options of the first spec that names it, and can read no spec."""
        specs = self._folder.specs()
        named = [agent.options for spec in specs for agent in spec.agents if agent.path == path]
        options: dict[str, Any] = {**next(iter(named), {}), "isolation": self._isolation}
        answers = [file for spec in specs for file in spec.files if file != path]
        options["hide"] = [*options.get("hide", []), *answers, *self.store.files]
        return Agent(path, **options)

    async def start_run(self, spec_name: str, choices: Choices) -> str:
        if len(self._runs) + self._starting >= _MAX_RUNS:
            message = f"{_MAX_RUNS} runs are under way, the limit. Try later."
            raise Refusal(429, "too_many_runs", message, {"Retry-After": "5"})
        self._starting += 1
        try:
            player = await to_thread.run_sync(self._make_player, spec_name, choices)
            cases = player.spec.cases
            runner = await start(self.store, player, await player.check_models(cases, cases))
        finally:
            self._starting -= 1
        scope = anyio.CancelScope()
        self._runs[runner.run_id] = (scope, asyncio.create_task(self._play(runner, scope)))
        return runner.run_id

    def _make_player(self, spec_name: str, choices: Choices) -> Player:
        names = list(map(str, choices.agents))
        paths = [self._folder.agent(name) for name in names]
        options = {"isolation": self._isolation}
        choices = replace(choices, agents=paths, options=options, model=self._model)
        spec = settle(load_spec(self._folder.spec(spec_name)), choices)
        for agent, name, path in zip(spec.agents, names, paths, strict=False):
            agent.name = agent.name.replace(str(path), name)
        answers = [file for other in self._folder.specs() for file in other.files]
        return Player(spec, self._host, [*self.store.files, *answers])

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
