"""Call a model directly, as the simulator and the judge do."""

import anyio

from model_server import Raw, completion
from spec27_host.engine.llm.model import Prompt
from spec27_host.engine.llm.models import Models
from spec27_host.engine.llm.settings import ModelSettings
from spec27_host.records.transcript import Usage

JUDGED = {"criteria": "Is kind", "cases": [{"turns": ["hi"]}]}
PROSE = "The parcel left our warehouse on Monday and should reach you soon. "


def using_models(action, models=None, backend="asyncio"):
    models = models or Models()

    async def main():
        try:
            return await action(models)
        finally:
            await models.aclose()

    return anyio.run(main, backend=backend)


def ask(text="hi", *, models=None, usage=None, backend="asyncio", **settings):
    def action(models):
        model = models.get(ModelSettings(model="m", **settings))
        return model.ask(Prompt("You judge.", text, {"title": "t"}), str, usage or Usage())

    return using_models(action, models, backend)


def check(*settings):
    wanted = [("judge", ModelSettings(model="m", **each)) for each in settings or [{}]]
    return using_models(lambda models: models.check(wanted))


def endpoint(**settings):
    """Where requests would go. Nothing is sent, so a test may name any host."""
    return Models().get(ModelSettings(model="m", **settings)).endpoint


def with_usage(**usage):
    return Raw(completion("fine").body | {"usage": usage})
