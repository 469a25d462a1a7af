"""Check the options of an agent that has a `url` or a `command`, and hand them to its adapter."""

import json
import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import spec27
from spec27._endpoint import PLACEHOLDER
from spec27_host.records.errors import ConfigError
from spec27_host.runtime import environment

_KIT = os.path.dirname(os.path.realpath(spec27.__file__))
AGENT_FILE, COMMAND_FILE = f"{_KIT}/_endpoint/url_agent.py", f"{_KIT}/_adapters/command_agent.py"
PROTOCOLS = ("auto", "json", "openai", "a2a")
_ABOUT_HTTP = ("protocol", "model", "headers", "request", "reply", "session")
OPTIONS = ("url", *_ABOUT_HTTP, "command", "prompt")
_NEEDS_A_SHELL = re.compile(r"[|&;<>()$`*?~\n]|^\s*\w+=")

_MESSAGES = {"input", "messages"}
# For each protocol, the options that it does not take.
_UNUSED = {
    "json": ("model",),
    "openai": ("reply", "session"),
    "a2a": ("model", "request", "reply", "session"),
}


def is_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def built_in(path: str | os.PathLike[str]) -> str | None:
    """Return the built-in agent that a path names, which calls a URL or runs a command, or None.

    Another installation's copy counts too, because a stored run may hold its path.
    """
    files = (AGENT_FILE, COMMAND_FILE)
    return next((each for each in files if os.fspath(path).endswith(each[len(_KIT) :])), None)


def file_for(options: Mapping[str, Any]) -> str:
    """Return the built-in agent for options that come with no path. Raises ConfigError if none."""
    if not (options.keys() & {"command", "url"}):
        raise ConfigError("An agent needs a file, a URL or a command. Name one.")
    return COMMAND_FILE if "command" in options else AGENT_FILE


def words_of(command: str | list[str]) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else command


def name_for(options: Mapping[str, Any]) -> str | None:
    """Return the name of an agent that has no file of its own, or None for one that has."""
    if command := options.get("command"):
        return command if isinstance(command, str) else shlex.join(command)
    return url if (url := options.get("url")) and not url.startswith("/") else None


def port_of(url: str) -> int:
    return urlsplit(url).port or 80


def check_kind(path: Path, url: str | None, flags: Mapping[str, str]) -> None:
    """Raise ConfigError unless the options fit one kind of agent. `flags` has those in use."""
    if "command" in flags:
        if str(path) != COMMAND_FILE or "function" in flags:
            raise ConfigError("An agent is a file or a command, and not both. Leave one out.")
        if url and not re.match(
            r"http://(localhost|127\.0\.0\.1|\[::1\]|0\.0\.0\.0)([:/?]|$)", url
        ):
            raise ConfigError(
                "A command's url must be like http://localhost:3000/chat. Correct it."
            )
    elif url and url.startswith("/"):
        if built_in(path) or path.suffix != ".py":
            raise ConfigError(
                f"{url} is the route of a Python web app, so name that too, as in main.py:app. For "
                "any other server, give its command and its whole URL."
            )
    elif url and (flags.keys() & {"root", "function"} or not built_in(path)):
        raise ConfigError(
            "An agent that is given by its URL has no file, function or root. Give either the URL "
            "or those options. For a web app in a file, give only its route, such as /chat."
        )
    if stray := [flags[name] for name in _ABOUT_HTTP if name in flags and not url]:
        raise ConfigError(f"{stray[0]} is for an agent that is given by its URL. Leave it out.")
    if "prompt" in flags and (url or "command" not in flags):
        raise ConfigError("--prompt is for a command that has no url. Leave it out.")


def variable_for(settings: dict[str, Any], variables: Collection[str]) -> dict[str, str]:
    """Return the environment variable that carries these settings to the built-in agent.

    `variables` are the names of the agent's variables, which placeholders may use. Raises
    ConfigError if a setting is wrong.
    """
    if command := settings["command"]:
        _refuse_keys_in(words_of(command))
        is_a_script = isinstance(command, str) and _NEEDS_A_SHELL.search(command)
        settings["command"] = ["/bin/sh", "-c", command] if is_a_script else words_of(command)
    if settings["url"]:
        _check_the_request(settings, variables)
    return environment.checked({"SPEC27_ENDPOINT": json.dumps(settings)}, "The agent's request")


def _check_the_request(settings: dict[str, Any], variables: Collection[str]) -> None:
    url = settings["url"]
    _check_url(f"http://localhost{url}" if url.startswith("/") else url)
    protocol = settings["protocol"] = _protocol_of(settings)
    if unused := [name for name in _UNUSED[protocol] if settings[name]]:
        raise ConfigError(f"The {protocol} protocol does not take {unused[0]}. Leave it out.")
    if protocol == "openai" and not isinstance(settings["request"], dict | None):
        raise ConfigError("With the openai protocol, request must be a mapping of further fields.")
    _check_placeholders(settings, variables)
    _refuse_written_keys(settings)


def _refuse_keys_in(words: list[str]) -> None:
    for name, _, value in (word.rpartition("=") for word in words):
        is_named_so = environment.names_a_secret(name) and len(value) >= 6
        if (is_named_so or environment.starts_like_a_key(value)) and "$" not in value:
            raise ConfigError(
                "The command holds what looks like a key, which would be stored as it is. Put the "
                "key in a variable, pass that with --secret NAME, and write $NAME in its place."
            )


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
