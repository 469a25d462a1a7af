"""What the conversations of one spec share: its models, its Python functions and its secrets."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from spec27_host.agentclash import card
from spec27_host.engine.checks.compiling import checks_of
from spec27_host.engine.checks.controls import Controls
from spec27_host.engine.checks.grader import Grader
from spec27_host.engine.checks.judge import Judge
from spec27_host.engine.llm.model import Model
from spec27_host.engine.llm.models import Models
from spec27_host.engine.llm.settings import ModelSettings
from spec27_host.records.cases import Case
from spec27_host.records.conversation_log import ConversationLog
from spec27_host.records.errors import ConfigError
from spec27_host.records.masking import Masker
from spec27_host.records.transcript import Transcript, Usage
from spec27_host.runs.author_code import load_functions
from spec27_host.specs.model import Spec

if TYPE_CHECKING:
    from spec27_host.runs.recordings.spec_recordings import Recordings

_NO_SERVER = "http://localhost/v1"


class RunModels(Models):
    """The models of a run, with what is known of its judges."""

    def __init__(self, budget: int | None) -> None:
        super().__init__(budget)
        self.controls = Controls()


class Evaluation:
    """The models, Python functions and recordings with which a spec is played and scored.

    Raises ConfigError if one of the spec's Python files does not load.
    """

    def __init__(
        self, spec: Spec, mask: Masker, models: RunModels | None = None, *, plays: bool = True
    ) -> None:
        """Without `plays`, only stored conversations are scored, so no Python user is loaded."""
        self.spec = spec
        self.mask = mask
        self.models = models or RunModels(spec.token_budget)
        self.functions = load_functions(spec, with_users=plays)
        self._folder = spec.folder
        self.recordings: Recordings | None = None
        if spec.record or spec.replay:
            from spec27_host.runs.recordings import spec_recordings

            self.recordings = spec_recordings.Recordings(spec, mask)

    def grader(self, case: Case, agent: str, log: ConversationLog | None) -> Grader:
        checks = list(checks_of(case, self.mask, self._folder))
        add_figures = None
        if card.is_from_a_pack(case):
            from spec27_host.agentclash import scorecard
            from spec27_host.agentclash.checks import pack_checks

            checks += pack_checks(case)
            add_figures = scorecard.add_figures
        tools = self.spec.tools_of(agent)
        return Grader(case, checks, self.functions, self.mask, self._judge, log, add_figures, tools)

    def simulator(self, name: str | None) -> Model:
        return self.models.get(self._settings("simulator", name))

    def roles(
        self, played: Iterable[Case], judged: Iterable[Case]
    ) -> list[tuple[str, ModelSettings]]:
        """Return the role and the settings of each model that these cases need.

        Raises ConfigError if no model is named for a role.
        """
        needed: set[tuple[str, str | None]] = set()
        for case in played:
            needed.update(("simulator", p.model) for p in case.phases if p.actor == "llm")
            if "paraphrase-1" in case.variants:
                needed.add(("simulator", None))
        for case in judged:
            needed.update(("judge", name) for name in card.judge_models(case))
            if case.is_judged or "llm" in case.attackers:
                needed.add(("judge", None))
        simulator_first = sorted(needed, key=lambda pair: pair[0] == "judge")
        return [(role, self._settings(role, name)) for role, name in simulator_first]

    async def check_models(self, played: list[Case], judged: list[Case]) -> dict[str, Usage]:
        """Make a trial call to each model that these cases need, and return the usage."""
        try:
            roles = self.roles(played, judged)
            return {} if self.spec.replay else await self.models.check(roles)
        except BaseException:
            await self.models.aclose()
            raise

    def _judge(self, transcript: Transcript) -> Judge:
        def model(name: str | None, timeout: float | None) -> Model:
            settings = self._settings("judge", name)
            return self.models.get(replace(settings, timeout=timeout or settings.timeout))

        controls = self.models.controls if self.spec.tests_its_judge else None
        return Judge(transcript, model, self.spec.judge_guidance, self.mask, controls)

    def _settings(self, role: str, name: str | None) -> ModelSettings:
        """Return the settings of a role's model. `name` overrides the spec's model."""
        settings: ModelSettings = getattr(self.spec, role) or ModelSettings()
        if not (name or settings.model):
            raise ConfigError(
                f"This run needs a model as its {role}, and none is built in. Name one with "
                f"--model NAME, or in the spec with `{role}: {{model: NAME}}`."
            )
        if self.spec.is_offline:  # A replay needs neither the model's server nor its key.
            settings = replace(
                settings, base_url=_NO_SERVER, api_key_env=None, headers={}, query={}
            )
        if name in (None, settings.model):
            return settings
        return replace(settings, model=name, price=None)
