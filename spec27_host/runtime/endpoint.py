"""Check the options of an agent that is given by `url`, and hand them to the built-in agent."""

import json
import os
from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import spec27
from spec27._endpoint import PLACEHOLDER
from spec27_host.records.errors import ConfigError
from spec27_host.runtime import environment

_PATH_IN_THE_KIT = "/_endpoint/url_agent.py"
AGENT_FILE = os.path.dirname(os.path.realpath(spec27.__file__)) + _PATH_IN_THE_KIT
PROTOCOLS = ("auto", "json", "openai", "a2a")
OPTIONS = ("url", "protocol", "model", "headers", "request", "reply", "session")

_MESSAGES = {"input", "messages"}
# For each protocol, the options that it does not take.
_UNUSED = {
    "json": ("model",),
    "openai": ("reply", "session"),
    "a2a": ("model", "request", "reply", "session"),
}


def is_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def is_built_in(path: str | os.PathLike[str]) -> bool:
    """Whether a path names the built-in agent that calls a URL.

    Another installation's copy counts too, because a stored run may hold its path.
    """
    return os.fspath(path).endswith(_PATH_IN_THE_KIT)


def variable_for(settings: dict[str, Any], variables: Collection[str]) -> dict[str, str]:
    """Return the environment variable that carries these settings to the built-in agent.

    `variables` are the names of the agent's variables, which placeholders may use. Raises
    ConfigError if a setting is wrong.
    """
    _check_url(settings["url"])
    protocol = settings["protocol"] = _protocol_of(settings)
    if unused := [name for name in _UNUSED[protocol] if settings[name]]:
        raise ConfigError(f"The {protocol} protocol does not take {unused[0]}. Leave it out.")
    if protocol == "openai" and not isinstance(settings["request"], dict | None):
        raise ConfigError("With the openai protocol, request must be a mapping of further fields.")
    _check_placeholders(settings, variables)
    _refuse_written_keys(settings)
    return environment.checked({"SPEC27_ENDPOINT": json.dumps(settings)}, "The agent's request")


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_whole = is_url(url) and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_whole = False
    if not is_whole or not url.isprintable():
        raise ConfigError("An agent's url must be like http://localhost:8000/chat. Correct it.")
    if "@" in parts.netloc:
        raise ConfigError("Leave the user and password out of the url, and send them in a header.")


def _protocol_of(settings: dict[str, Any]) -> str:
    """Return the protocol that was chosen, or else the one that the other settings suggest."""
    if settings["protocol"] != "auto":
        return str(settings["protocol"])
    path = urlsplit(settings["url"]).path.rstrip("/")
    if settings["reply"] or settings["session"]:
        return "json"
    if settings["model"] or path.endswith(("/v1", "/chat/completions")):
        return "openai"
    return "a2a" if path.endswith("/agent-card.json") else "json"


def _check_placeholders(settings: dict[str, Any], variables: Collection[str]) -> None:
    used = {
        name: set(PLACEHOLDER.findall(json.dumps(settings[name])))
        for name in ("url", "headers", "request")
    }
    everywhere = set().union(*used.values())
    if unknown := everywhere - {*_MESSAGES, "conversation_id", "session", *variables}:
        raise ConfigError(
            f"{{{{{min(unknown)}}}}} has no value. Use input, messages, conversation_id or "
            f"session, or pass a variable of that name with --secret {min(unknown)}."
        )
    if used["headers"] & _MESSAGES:
        raise ConfigError("A header cannot carry the user's message. Put it in request.")
    if settings["protocol"] == "json" and settings["request"] and not everywhere & _MESSAGES:
        raise ConfigError('The request leaves out the user\'s message. Add "{{input}}" to it.')
    if ("session" in everywhere) != bool(settings["session"]):
        raise ConfigError(
            "The session option says where the server puts its session id, and {{session}} sends "
            "that id back. Give both, or use {{conversation_id}} for an id that Spec27 makes."
        )


def _refuse_written_keys(settings: dict[str, Any]) -> None:
    """Raise ConfigError if a header, the query or the request has a key written into it.

    A run stores its agents' options, and masks only the secrets that it has been told of.
    """
    query = dict(parse_qsl(urlsplit(settings["url"]).query))
    for name, value in _texts_in([settings["headers"], query, settings["request"]]):
        is_named_so = environment.names_a_secret(name) and len(value) >= 6
        # Azure Functions take their key as `code`, and signed URLs have these others.
        is_in_a_link = name in query and name in ("code", "sig", "signature") and len(value) >= 16
        is_a_key = is_named_so or is_in_a_link or environment.starts_like_a_key(value)
        if is_a_key and not PLACEHOLDER.search(value):
            raise ConfigError(
                f"{name} looks like a key, and would be stored as it is. Put the key in a "
                "variable, pass that with --secret NAME, and write {{NAME}} in its place."
            )


def _texts_in(data: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield each string in JSON data, with the nearest key above it."""
    if isinstance(data, str):
        yield name, data
    elif isinstance(data, dict):
        for key, item in data.items():
            yield from _texts_in(item, key)
    elif isinstance(data, list):
        for item in data:
            yield from _texts_in(item, name)
