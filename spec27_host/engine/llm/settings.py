"""How to reach the model that plays one role, as a spec gives it and a run stores it."""

from typing import Any

import msgspec
from msgspec.structs import replace

from spec27_host.engine.llm.parameters import mask_keys, mask_keys_in_url


class ModelSettings(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The settings of the simulator's or the judge's model."""

    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    headers: dict[str, str] = {}
    """Sent with each request. `${NAME}` in a value stands for an environment variable."""
    query: dict[str, str] = {}
    """Added to each request's URL. Its values may hold `${NAME}` too."""
    request: dict[str, Any] = {}
    """The fields that the user chose for each request. No others are sent."""
    timeout: float = 120
    retries: int = 4
    price: tuple[float, float] | None = None
    """The prices of a million input tokens and of a million output tokens."""
    votes: int = 1

    def server(self) -> "ModelSettings":
        """Return only the server's settings, for a role that uses the other role's server."""
        return ModelSettings(
            base_url=self.base_url,
            api_key_env=self.api_key_env,
            headers=dict(self.headers),
            query=dict(self.query),
        )

    def without_keys(self) -> "ModelSettings":
        """Return a copy that is safe to store: each key that the spec wrote out becomes `***`."""
        return replace(
            self,
            base_url=self.base_url and mask_keys_in_url(self.base_url),
            headers=mask_keys(self.headers),
            query=mask_keys(self.query),
        )
