"""Score the conversations of one spec, with the models that it names."""

from collections.abc import Iterable

from msgspec.structs import replace

from spec27_host.llm.model import Model
from spec27_host.llm.models import Models
from spec27_host.llm.settings import ModelSettings
from spec27_host.records.errors import ConfigError
from spec27_host.records.results import Result
from spec27_host.records.transcript import Usage
from spec27_host.runtime.masking import Masker
from spec27_host.scoring.functions import Functions
from spec27_host.scoring.scorer import Scorer
from spec27_host.specs.model import Case, Spec


class Marker:
    """The part of a player that needs no agent."""

    def __init__(self, spec: Spec, mask: Masker) -> None:
        self.spec = spec
        self.mask = mask
        self.models = Models(spec.token_budget)
        self._functions = Functions(name for case in spec.cases for name in case.functions)

    def scorer(self, case: Case) -> Scorer:
        return Scorer(case, self._functions, self.mask)

    def roles(
        self, played: Iterable[Case], judged: Iterable[Case]
    ) -> list[tuple[str, ModelSettings]]:
        """The models that these cases need. Raises ConfigError if one is not named."""
        played = list(played)
        users = {p.model for case in played for p in case.phases if p.actor == "llm"}
        users |= {None for case in played if "paraphrase-1" in case.variants}
        wanted = [("simulator", self._settings("simulator", name)) for name in users]
        judged = list(judged)
        names: set[str | None] = {None for case in judged if case.is_judged}
        names |= {m for c in judged if c.scorecard for j in c.scorecard.judges for m in j.models}
        return wanted + [("judge", self._settings("judge", name)) for name in names]

    async def check_models(self, played: list[Case], judged: list[Case]) -> dict[str, Usage]:
        try:
            return await self.models.check(self.roles(played, judged))
        except BaseException:
            await self.models.aclose()
            raise

    def _settings(self, role: str, name: str | None = None) -> ModelSettings:
        settings: ModelSettings = getattr(self.spec, role) or ModelSettings()
        if not (name or settings.model):
            raise ConfigError(
                f"This needs a model as its {role}, and none is built in. Name one with "
                f"--model NAME, or in the spec with `{role}: {{model: NAME}}`."
            )
        return (
            settings
            if name in (None, settings.model)
            else replace(settings, model=name, price=None)
        )

    def simulator(self, name: str | None) -> Model:
        return self.models.get(self._settings("simulator", name))

    async def judge(self, scorer: Scorer, result: Result) -> None:
        if scorer.needs_judge(result):
            await scorer.judge(result, self._judge_named)

    def _judge_named(self, name: str | None, timeout: float | None) -> Model:
        settings = self._settings("judge", name)
        return self.models.get(replace(settings, timeout=timeout or settings.timeout))
