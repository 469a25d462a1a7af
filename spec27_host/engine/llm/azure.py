"""Recognise Azure OpenAI's addresses, and fill in the parts that people leave out."""

import os
import re
from collections.abc import Mapping
from urllib.parse import quote

_DEFAULT_API_VERSION = "2024-10-21"
_RESOURCE_HOST = re.compile(r".+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)")
_DEPLOYMENTS = "/openai/deployments/"
_V1 = "/openai/v1"


def is_azure(host: str, path: str, query: Mapping[str, str]) -> bool:
    """Whether a server may be Azure OpenAI, or a gateway with its paths under another host name."""
    has_its_path = _DEPLOYMENTS in path or f"{_V1}/" in f"{path}/"
    return has_its_path or "api-version" in query or bool(_RESOURCE_HOST.fullmatch(host))


def complete_path(path: str, query: Mapping[str, str], model: str) -> str:
    """Return the base path for `model` if the address names only a resource, or else `path`."""
    if path not in ("", "/openai"):
        return path
    # A dated version belongs to the older API, which has the deployment's name in the path.
    is_dated = query.get("api-version", "")[:4].isdigit()
    return _DEPLOYMENTS + quote(model, safe="") if is_dated else _V1


def default_query(path: str) -> dict[str, str]:
    """Return the API version to ask a deployment for. Azure answers 404 if none is named."""
    if _DEPLOYMENTS not in path:
        return {}
    return {"api-version": os.environ.get("OPENAI_API_VERSION") or _DEFAULT_API_VERSION}


def key_headers(key: str) -> dict[str, str]:
    """Return Azure's own header for a key. An Entra token, a JWT, is sent only as a bearer."""
    return {} if key.startswith("eyJ") else {"api-key": key}
