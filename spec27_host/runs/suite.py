"""The specs of one run, each with what plays and scores its conversations."""

import os
from collections.abc import Iterable, Sequence
from typing import Self

from spec27_host.records.masking import Masker
from spec27_host.records.results import total_usage
from spec27_host.records.transcript import Usage
from spec27_host.runs import answer_files
from spec27_host.runs.planning import Job, by_key
from spec27_host.runs.player import Player
from spec27_host.runs.resources import Evaluation, RunModels
from spec27_host.runtime.sessions.session import SessionHost
from spec27_host.specs.model import Spec, unshared

_SANDBOXES_STARTED_AHEAD = 100


class Suite:
    """The evaluation and the player of each of a run's specs.

    Both mappings are keyed by `Job.spec`. A suite that only scores has no players.
    """

    def __init__(
        self, evaluations: dict[str | None, Evaluation], players: dict[str | None, Player]
    ) -> None:
        self.evaluations = evaluations
        self.players = players
        self.specs = [evaluation.spec for evaluation in evaluations.values()]

    @classmethod
    def for_playing(cls, specs: Sequence[Spec], host: SessionHost, hide: Iterable[str]) -> Self:
        """Make a suite that plays the specs. Raises ConfigError if an agent cannot be run.

        `hide` lists files that agents must not read, besides the specs' own.
        """
        hidden = [*hide, *answer_files.of_other_specs(specs)]
        players = {
            key: Player(spec, host, [*hidden, *_answer_files_of_other_specs(spec, specs)], models)
            for (key, spec), models in zip(by_key(specs).items(), _model_pools(specs), strict=True)
        }
        return cls({key: player.evaluation for key, player in players.items()}, players)

    @classmethod
    def for_scoring(cls, specs: Sequence[Spec], masks: Sequence[Masker]) -> Self:
        """Make a suite that scores stored conversations. It loads no agent and no Python user."""
        each = zip(by_key(specs).items(), masks, _model_pools(specs), strict=True)
        evaluations = {
            key: Evaluation(spec, mask, models, plays=False) for (key, spec), mask, models in each
        }
        return cls(evaluations, {})

    def warm_up(self) -> None:
        """Have sandboxes started while the run does the rest of its preparing."""
        next(iter(self.players.values())).warm_up(_SANDBOXES_STARTED_AHEAD)

    async def check_models(
        self, to_play: Sequence[Job] | None = None, to_score: Sequence[Job] = ()
    ) -> dict[str, Usage]:
        """Make a trial call to each model that these jobs need, and return the usage.

        Without `to_play`, the models of every case are tried.
        """
        used = []
        try:
            for key, evaluation in self.evaluations.items():
                if to_play is None:
                    judged = evaluation.spec.checked_cases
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
        """Mask the secrets of every spec in the text."""
        for evaluation in self.evaluations.values():
            text = evaluation.mask(text)
        return text

    async def aclose(self) -> None:
        for models in {evaluation.models for evaluation in self.evaluations.values()}:
            await models.aclose()


def _model_pools(specs: Sequence[Spec]) -> list[RunModels]:
    """Return the `RunModels` of each spec, which keep to a token budget.

    A spec's own budget applies to that spec alone. The caller's budget applies to the whole run.
    """
    shared = RunModels(next((spec.token_budget for spec in specs if spec.shares_budget), None))
    return [
        RunModels(spec.token_budget) if spec.token_budget and not spec.shares_budget else shared
        for spec in specs
    ]


def _answer_files_of_other_specs(spec: Spec, specs: Sequence[Spec]) -> list[str]:
    """Return the files of the run's other specs that this spec's agents must not read."""
    own_agents = {os.path.realpath(agent.path or "") for agent in spec.agents}
    files: list[str] = []
    for other in (other for other in specs if other is not spec):
        files += other.files
        # Modules are hidden only from an agent that plays the other spec too. Any other agent may
        # need them, and gains nothing from the checks of cases that it never plays.
        for agent in other.agents:
            if os.path.realpath(agent.path or "") in own_agents:
                files += unshared(other.modules, agent.options)
    needed = {*own_agents, *map(os.path.realpath, spec.fixtures), *spec.files, *spec.modules}
    return [file for file in dict.fromkeys(files) if file not in needed]
