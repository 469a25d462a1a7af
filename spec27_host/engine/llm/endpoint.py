"""Work out the URL and the headers of a model's requests, from its settings and the environment."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlencode, urlunsplit

from spec27_host.engine.llm import azure
from spec27_host.engine.llm.parameters import REFERENCE, check_headers, check_query, holds_key
from spec27_host.engine.llm.settings import ModelSettings
from spec27_host.proxies import Proxy, proxy_for, split_url
from spec27_host.records.errors import ConfigError
from spec27_host.records.masking import MASK, Masker

_OPENAI_HOST = "api.openai.com"
_COMPLETIONS_PATH = "/chat/completions"
_ACCOUNT_HEADERS = {"OPENAI_ORG_ID": "openai-organization", "OPENAI_PROJECT_ID": "openai-project"}
# Shorter keys are dummies such as "ollama". Masking those would garble error messages.
_MIN_KEY_CHARACTERS = 8
_MIN_SECRET_CHARACTERS = 4


class Endpoint(NamedTuple):
    """Where a model's requests go. `url` and `headers` can hold keys, so never show them."""

    url: str
    headers: dict[str, str]
    """The names are in lower case."""
    proxy: Proxy | None
    origin: str
    """The scheme, host and port, which are safe to show."""
    mask: Masker
    """Hides this endpoint's keys in a message."""


def endpoint_of(settings: ModelSettings) -> Endpoint:
    """Build a model's endpoint. Raises ConfigError if a setting or a variable cannot be used."""
    base = _base_url(settings)
    secrets = [unquote(base.password or "")]
    written_query = dict(parse_qsl(base.query, keep_blank_values=True)) | settings.query
    try:
        query = _fill_in(written_query, "query parameter", secrets)
        own_headers = _fill_in(settings.headers, "header", secrets)
        check_query(query)
        check_headers(own_headers)
    except ValueError as error:
        raise ConfigError(f"The model {settings.model} cannot be used. {error}") from None
    own_headers = {name.lower(): value for name, value in own_headers.items()}

    key = _key(settings, base, own_headers)
    if len(key) >= _MIN_KEY_CHARACTERS:
        secrets.append(key)
    headers = {"authorization": f"Bearer {key}"} if key else {}
    if not settings.api_key_env:
        # These name the account of OPENAI_API_KEY. OpenAI refuses them with any other key.
        account = {header: _credential(name) for name, header in _ACCOUNT_HEADERS.items()}
        headers |= {header: value for header, value in account.items() if value}

    path = base.path.rstrip("/")
    if azure.is_azure(base.hostname or "", path, query):
        path = azure.complete_path(path, query, settings.model or "")
        query = azure.default_query(path) | query
        if key:
            # The bearer header stays, because other servers, such as Groq, have the same paths.
            headers |= azure.key_headers(key)
    path = path.removesuffix(_COMPLETIONS_PATH) + _COMPLETIONS_PATH

    if proxy := proxy_for(base):
        secrets.append(proxy.password)
    return Endpoint(
        url=urlunsplit((base.scheme, base.netloc, path, urlencode(query, quote_via=quote), "")),
        headers=headers | own_headers,
        proxy=proxy,
        origin=f"{base.scheme}://{base.netloc.rpartition('@')[2]}",
        mask=Masker(secret for secret in secrets if len(secret) >= _MIN_SECRET_CHARACTERS),
    )


def _base_url(settings: ModelSettings) -> SplitResult:
    written = settings.base_url or os.environ.get("OPENAI_BASE_URL") or f"https://{_OPENAI_HOST}/v1"
    base = split_url(written.strip())
    if base is None or base.scheme not in ("http", "https"):
        raise ConfigError(
            "A model's base_url, or OPENAI_BASE_URL, must be an address such as "
            "http://127.0.0.1:8000/v1."
        )
    return base


def _fill_in(written: Mapping[str, str], kind: str, secrets: list[str]) -> dict[str, str]:
    """Replace each `${NAME}` with its variable, and add the values to be masked to `secrets`.

    `kind` is what an error calls the entries: "header" or "query parameter".
    """
    filled = {}
    for name, value in written.items():
        if value == MASK:
            raise ValueError(
                f"Its {kind} {name} is {MASK}, because a run does not store a key that its spec "
                "wrote out. Run the spec file again, with the key in it. To let a stored run "
                "find the key, write ${NAME} in its place and set that variable."
            )
        for variable in REFERENCE.findall(value):
            if not (secret := os.environ.get(variable, "").strip()):
                raise ValueError(f"Its {kind} {name} needs {variable}, which is not set. Set it.")
            secrets += _parts(secret)
        if holds_key(name, value):
            secrets += _parts(value)
        filled[name] = REFERENCE.sub(lambda found: os.environ[found[1]].strip(), value).strip()
    return filled


def _parts(secret: str) -> list[str]:
    """Return a secret and its long parts, since a server may quote only the KEY of "Bearer KEY"."""
    parts = re.split(r"[\s;,=]+", secret)
    return [secret, *(part for part in parts if len(part) >= _MIN_KEY_CHARACTERS)]


def _key(settings: ModelSettings, base: SplitResult, own_headers: Mapping[str, str]) -> str:
    """Return the key to send, which is empty for a server that needs none."""
    if not settings.api_key_env and ("authorization" in own_headers or "api-key" in own_headers):
        return ""  # The spec brings its own key, so OPENAI_API_KEY is meant for another server.
    name = settings.api_key_env or "OPENAI_API_KEY"
    key = _credential(name)
    if not key and (settings.api_key_env or base.hostname == _OPENAI_HOST):
        raise ConfigError(
            f"The model {settings.model} needs a key, and {name} is not set. Set it, or set "
            "OPENAI_BASE_URL to a server that needs none."
        )
    return key


def _credential(variable: str) -> str:
    """Read a key or an id from the environment. Raises ConfigError if no header could hold it."""
    value = os.environ.get(variable, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise ConfigError(f"{variable} holds a character that no key or id has. Copy it again.")
    return value
