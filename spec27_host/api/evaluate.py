"""`evaluate`: what `spec27 run` does, for a program."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, closing
from typing import Any

from anyio import to_thread

from spec27_host.agentclash.events import sending_to
from spec27_host.api.host import Host, local_host_of
from spec27_host.loading import Source, load_specs
from spec27_host.records.errors import ConfigError
from spec27_host.runs.backup import Backup
from spec27_host.runs.planning import Choices, settle_all
from spec27_host.runs.runner import Hooks
from spec27_host.runs.starting import start
from spec27_host.runs.suite import Suite
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.ceiling import check_recordings
from spec27_host.runtime.options import PathLike
from spec27_host.store.place import Place
from spec27_host.store.store import Store


async def evaluate(
    spec: Source | Sequence[Source],
    agent: Agent | PathLike | Iterable[Agent | PathLike] | None = None,
    *,
    trials: int | None = None,
    concurrency: int | None = None,
    token_budget: int | None = None,
    model: str | None = None,
    simulator_model: str | None = None,
    judge_model: str | None = None,
    skip_human: bool = False,
    on_event: Callable[[dict[str, Any]], object] | None = None,
    workspace: str | None = None,
    store: PathLike | None = None,
    host: Host | None = None,
    record: PathLike | None = None,
    replay: PathLike | None = None,
    replay_ignore: Iterable[str] = (),
    prune_recordings: bool = False,
    tags: Iterable[str] = (),
) -> dict[str, Any]:
    """Run a spec, given as a path or a mapping, and return what `spec27 run --json` prints.

    A folder or a list of specs makes one run. Most arguments match the flags of `spec27 run`.

    - `agent` replaces the spec's agents.
    - `tags` chooses the cases that have any of these tags.
    - `on_event` is a plain or async function, which receives the `turn.*` events.
    - `store` is where the run is saved. With `":memory:"`, nothing is kept.
    - `host` is a `Host` of your own, which is left open.
    - `record` and `replay` are the folders of `--record` and `--replay`.

    Raises ConfigError if nothing could be run. A failed conversation is a result, not an error.
    """
    choices = Choices(
        agents=[agent] if isinstance(agent, (Agent, str, os.PathLike)) else list(agent or ()),
        tags=[tags] if isinstance(tags, str) else list(tags),
        trials=trials,
        concurrency=concurrency,
        token_budget=token_budget,
        model=model,
        simulator_model=simulator_model,
        judge_model=judge_model,
        skip_human=skip_human,
        workspace=workspace,
        record=record,
        replay=replay,
        prunes=prune_recordings,
        options={"replay_ignore": replay_ignore} if replay_ignore else {},
    )
    ceiling = local_host_of(host).ceiling if host else None
    sources = [spec] if isinstance(spec, str | os.PathLike | Mapping) else list(spec)
    specs = settle_all(await to_thread.run_sync(load_specs, sources, ceiling), choices)
    if ceiling is not None:
        check_recordings(ceiling, specs[0].record, specs[0].replay, prunes=specs[0].prunes)
    async with AsyncExitStack() as stack:
        host = host or await stack.enter_async_context(Host())
        place = Place(store)
        suite = await to_thread.run_sync(Suite.for_playing, specs, local_host_of(host), place.files)
        suite.warm_up()
        opened = stack.enter_context(await to_thread.run_sync(Store, place))
        runner = await start(opened, suite, await suite.check_models())
        backup = stack.enter_context(closing(Backup()))
        observers = [sending_to(on_event, runner.run_id)] if on_event else []
        view = await runner.run(Hooks(backup, observers, on_cancel=opened.deadline.shorten))
        if isinstance(runner.ledger.failure, ConfigError):
            raise runner.ledger.failure
        return await to_thread.run_sync(view.to_dict)
