"""How to reach the model that plays one role."""

import os
import re
from typing import Any

import msgspec

from spec27_host.records.errors import ConfigError

_DEFAULT_URL = "https://api.openai.com/v1"


class ModelSettings(msgspec.Struct, kw_only=True, omit_defaults=True):
    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    request: dict[str, Any] = {}
    """The fields that the user chose for each request. No others are sent."""
    timeout: float = 120
    retries: int = 4
    price: tuple[float, float] | None = None
    """Of a million input tokens, and of a million output tokens."""
    votes: int = 1

    def url(self) -> str:
        base = (self.base_url or os.environ.get("OPENAI_BASE_URL") or _DEFAULT_URL).strip()
        if not re.match(r"https?://[^\s/]+", base):
            raise ConfigError(
                "A model's base_url, or OPENAI_BASE_URL, must be an address such as "
                "http://127.0.0.1:8000/v1."
            )
        return base.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"

    def key(self) -> str:
        name = self.api_key_env or "OPENAI_API_KEY"
        key = os.environ.get(name, "").strip()
        if not key and (self.api_key_env or self.url().startswith(_DEFAULT_URL)):
            raise ConfigError(
                f"The model {self.model} needs a key, and {name} is not set. Set it, or set "
                "OPENAI_BASE_URL to a server that needs none."
            )
        if not (key.isascii() and key.isprintable()):
            raise ConfigError(f"{name} holds a character that no key has. Copy the key again.")
        return key
