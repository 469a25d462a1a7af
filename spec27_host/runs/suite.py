"""The specs of one run, each with what plays and scores its conversations."""

import os
from collections.abc import Iterable, Sequence
from typing import Self

from spec27_host.llm.models import Models
from spec27_host.records.results import total_usage
from spec27_host.records.transcript import Usage
from spec27_host.runs.evaluation import Evaluation
from spec27_host.runs.planning import Job, by_key
from spec27_host.runs.player import Player
from spec27_host.runtime.masking import Masker
from spec27_host.runtime.session import SessionHost
from spec27_host.specs.model import Spec, unshared

_SANDBOXES_STARTED_AHEAD = 100


class Suite:
    """Both mappings are keyed by `Job.spec`. A suite that only scores has no players."""

    def __init__(
        self, evaluations: dict[str | None, Evaluation], players: dict[str | None, Player]
    ) -> None:
        self.evaluations = evaluations
        self.players = players
        self.specs = [evaluation.spec for evaluation in evaluations.values()]

    @classmethod
    def for_playing(cls, specs: Sequence[Spec], host: SessionHost, hide: Iterable[str]) -> Self:
        """Raises ConfigError if an agent cannot be run. `hide` adds to the specs' own files."""
        hidden = list(hide)
        players = {
            key: Player(spec, host, [*hidden, *_answers_of_the_others(spec, specs)], models)
            for (key, spec), models in zip(by_key(specs).items(), _models(specs), strict=True)
        }
        return cls({key: player.evaluation for key, player in players.items()}, players)

    @classmethod
    def for_scoring(cls, specs: Sequence[Spec], masks: Sequence[Masker]) -> Self:
        """For stored conversations. It loads no agent and no Python user."""
        each = zip(by_key(specs).items(), masks, _models(specs), strict=True)
        evaluations = {
            key: Evaluation(spec, mask, models, plays=False) for (key, spec), mask, models in each
        }
        return cls(evaluations, {})

    def warm_up(self) -> None:
        """Have sandboxes started while the run does the rest of its preparing."""
        next(iter(self.players.values())).warm_up(_SANDBOXES_STARTED_AHEAD)

    def needs_models(self) -> bool:
        """Raises ConfigError if a model that a case needs is not named."""
        roles = [each.roles(each.spec.cases, each.spec.cases) for each in self.evaluations.values()]
        return any(roles)

    async def check_models(
        self, to_play: Sequence[Job] | None = None, to_score: Sequence[Job] = ()
    ) -> dict[str, Usage]:
        """Try each model that these jobs need, or else any case. Returns what that used."""
        used = []
        try:
            for key, evaluation in self.evaluations.items():
                if to_play is None:
                    judged = evaluation.spec.cases
                    played = judged if self.players else []
                else:
                    played = [job.case for job in to_play if job.spec == key]
                    judged = played + [job.case for job in to_score if job.spec == key]
                used.append(await evaluation.check_models(played, judged))
        except BaseException:
            await self.aclose()
            raise
        return total_usage(*used)

    def mask(self, text: str) -> str:
        """The text without the secrets of any spec."""
        for evaluation in self.evaluations.values():
            text = evaluation.mask(text)
        return text

    async def aclose(self) -> None:
        for models in {evaluation.models for evaluation in self.evaluations.values()}:
            await models.aclose()


def _models(specs: Sequence[Spec]) -> list[Models]:
    """A spec's own token budget is for that spec. The caller's budget is for the whole run."""
    shared = Models(next((spec.token_budget for spec in specs if spec.shares_budget), None))
    return [
        Models(spec.token_budget) if spec.token_budget and not spec.shares_budget else shared
        for spec in specs
    ]


def _answers_of_the_others(spec: Spec, specs: Sequence[Spec]) -> list[str]:
    """The files of the run's other specs that this one's agents may not read."""
    own_agents = {os.path.realpath(agent.path or "") for agent in spec.agents}
    answers: list[str] = []
    for other in (other for other in specs if other is not spec):
        answers += other.files
        # Another agent may need those modules, and cannot gain by answers to cases it never plays.
        for agent in other.agents:
            if os.path.realpath(agent.path or "") in own_agents:
                answers += unshared(other.modules, agent.options)
    needed = {*own_agents, *map(os.path.realpath, spec.fixtures), *spec.files, *spec.modules}
    return [file for file in dict.fromkeys(answers) if file not in needed]
