"""What the models of one run share: connections and a token budget."""

import anyio
import msgspec

from spec27_host.engine.llm.budget import Budget
from spec27_host.engine.llm.clients import Clients
from spec27_host.engine.llm.model import Model
from spec27_host.engine.llm.settings import ModelSettings
from spec27_host.records.errors import ConfigError
from spec27_host.records.transcript import Usage


class Models:
    """The models of one run. `budget` is the number of tokens that they may use together."""

    def __init__(self, budget: int | None = None) -> None:
        self.budget = Budget(budget)
        self._models: dict[bytes, Model] = {}
        self._clients = Clients()
        self._checked: set[bytes] = set()

    def get(self, settings: ModelSettings) -> Model:
        """Return the model with these settings. Raises ConfigError if they cannot be used."""
        if (key := msgspec.json.encode(settings)) not in self._models:
            self._models[key] = Model(settings, self.budget, self._clients)
        return self._models[key]

    async def check(self, wanted: list[tuple[str, ModelSettings]]) -> dict[str, Usage]:
        """Send a test request to each distinct model at once, and return the usage by role.

        `wanted` pairs each role with its settings. Raises ConfigError if a model cannot be used.
        """
        usage: dict[str, Usage] = {}
        errors: list[str] = []
        distinct: dict[bytes, tuple[str, Model]] = {}
        for role, settings in wanted:
            model = self.get(settings)
            identity = (
                model.endpoint.url,
                model.endpoint.headers,
                settings.model,
                settings.request,
            )
            if (key := msgspec.json.encode(identity, order="sorted")) not in self._checked:
                self._checked.add(key)
                distinct[key] = (role, model)

        async def check(role: str, model: Model) -> None:
            try:
                await model.check(usage.setdefault(role, Usage()))
            except ConfigError as error:
                errors.append(f"The {role} cannot be used: {error}")

        async with anyio.create_task_group() as group:
            for role, model in distinct.values():
                group.start_soon(check, role, model)
        if errors:
            raise ConfigError(min(errors))
        return usage

    async def aclose(self) -> None:
        await self._clients.aclose()
