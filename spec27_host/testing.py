"""What the pytest plugin does once it is used."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import pytest

from spec27_host.records.errors import ConfigError
from spec27_host.records.results import Result
from spec27_host.reports import terminal
from spec27_host.runs.planning import Choices, Job, settle
from spec27_host.runs.player import Player
from spec27_host.runtime.agent import Agent
from spec27_host.runtime.blocking import BlockingConversation, BlockingHost
from spec27_host.runtime.options import PathLike
from spec27_host.specs.model import Case

_HOST = pytest.StashKey[BlockingHost]()


def _host(config: pytest.Config) -> BlockingHost:
    """One for each of pytest's processes, so that tests share templates."""
    if _HOST not in config.stash:
        config.stash[_HOST] = BlockingHost()
        config.add_cleanup(config.stash[_HOST].close)
    return config.stash[_HOST]


class Conversations:
    """The `spec27` fixture."""

    def __init__(self, config: pytest.Config, folder: Path) -> None:
        self._host = _host(config)
        self._folder = folder
        self._opened: list[tuple[Agent, BlockingConversation]] = []

    def open(
        self,
        agent: Agent | PathLike,
        *,
        context: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | list[str] | None = None,
        **options: Any,
    ) -> BlockingConversation:
        """It is closed after the test, or at the end of a `with` block.

        A path is from the test's folder, or else the current one. `options` are an Agent's.
        """
        __tracebackhide__ = True
        if not isinstance(secrets, Mapping | None):
            secrets, options["secrets"] = None, secrets
        if not isinstance(agent, Agent):
            beside = self._folder / agent
            agent = Agent(beside if beside.exists() else agent, **options)
        elif options:
            raise ConfigError("Give options to the Agent, or give a path in its place.")
        self._opened.append((agent, self._host.open(agent, context=context, secrets=secrets)))
        return self._opened[-1][1]

    conversation = __call__ = open

    def _stories(self) -> Iterator[tuple[str, str]]:
        for agent, chat in self._opened:
            lines = terminal.transcript_lines(chat.transcript)
            yield f"conversation with {agent.path.name}", terminal.as_text(lines)

    def _close(self) -> None:
        for _, chat in self._opened:
            chat.close()


class SpecFile(pytest.File):
    def collect(self) -> Iterator["CaseItem"]:
        from spec27_host.specs.loading import load_spec

        option = self.config.getoption
        choices = Choices(agents=option("spec27_agent") or (), model=option("spec27_model"))
        try:
            self.spec = settle(load_spec(self.path), choices)
        except ConfigError as error:
            raise self.CollectError(str(error)) from None
        names = [agent.name for agent in self.spec.agents] or [""]
        for case in self.spec.cases:
            for agent in names:
                name = f"{case.name}[{agent}]" if len(names) > 1 else case.name
                yield CaseItem.from_parent(self, name=name, case=case, agent=agent)

    @cached_property
    def player(self) -> Player:
        return Player(self.spec, _host(self.config)._host)

    def teardown(self) -> None:
        if "player" in vars(self):
            _host(self.config)._call(vars(self).pop("player").models.aclose)


class CaseItem(pytest.Item):
    """It passes if every trial does. Nothing is stored."""

    parent: SpecFile

    def __init__(self, *, case: Case, agent: str, **rest: Any) -> None:
        super().__init__(**rest)
        self._case = case
        self._agent = agent

    def runtest(self) -> None:
        try:
            results = _host(self.config)._call(self._play)
        except ConfigError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        trials = self.parent.spec.trials * len(self._case.variants)
        if (passed := sum(result.verdict == "passed" for result in results)) < trials:
            bad = [result for result in results if result.verdict != "passed"]
            lines = [line for result in bad[:3] for line in terminal.conversation_lines(result)]
            why = terminal.one_line(bad[0].why) if bad else "Its agent does not load: see above."
            count = f" ({passed} of {trials} conversations passed)" * (trials > 1)
            pytest.fail(terminal.as_text(iter([(why + count, None), *lines])), pytrace=False)

    async def _play(self) -> list[Result]:
        player, case = self.parent.player, self._case
        player.roles([case], [case])
        plays = product(range(player.spec.trials), case.variants)
        jobs = [Job(0, case, trial, self._agent, variant) for trial, variant in plays]
        return [result for job in jobs if (result := await player.play(job))]

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
