"""The options that every command which runs an agent takes."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from spec27_host.records.errors import ConfigError

# Keyword of Agent: flag, type, what stands for its value, help.
_OPTIONS: dict[str, tuple[str, Any, str | None, str]] = {
    "timeout": ("--timeout", float, "S", "Seconds for each turn. [default: 60]"),
    "load_timeout": ("--load-timeout", float, "S", "Seconds to load the agent. [default: 60]"),
    "python": ("--python", str, "PATH", "The agent's interpreter. [default: its .venv]"),
    "node": ("--node", str, "PATH", "Node.js, for a JavaScript agent. [default: on the PATH]"),
    "secrets": ("--secret", list[str], "NAME", "Pass this variable on, and mask its value."),
    "env": ("--env", list[str], "K=V", "Set a variable."),
    "env_file": ("--env-file", str, "FILE", "Set the variables in a file, and mask its keys."),
    "memory": ("--memory", float, "MB", "Real memory, of all its processes. [default: 1024]"),
    "disk": ("--disk", float, "MB", "Room in its scratch folder. [default: 1024]"),
    "processes": ("--processes", int, "N", "Processes at once. [default: 64]"),
    "max_message": ("--max-message", float, "MB", "Largest message or reply. [default: 16]"),
    "network": ("--network", str, "open|none", "Whether it has the network. [default: open]"),
    "allow_hosts": ("--allow-host", list[str], "HOST:PORT", "Let it reach only these hosts."),
    "allow_read": ("--allow-read", list[str], "PATH", "Let it read this file or folder."),
    "allow_write": ("--allow-write", list[str], "PATH", "Let it write this file or folder."),
    "hide": ("--hide", list[str], "PATH", "Keep this from it, even in its own folder."),
    "isolation": ("--isolation", str, "auto|strict|process", "How to confine it. [default: auto]"),
    "no_preload": ("--no-preload", bool, None, "Start a new interpreter for each conversation."),
    "keep_scratch": ("--keep-scratch", bool, None, "Keep the files that the agent wrote."),
    "retries": ("--retries", int, "N", "Call a turn that raised again. [default: 0]"),
    "restarts": ("--restarts", int, "N", "Replay after a timeout or crash. [default: 0]"),
    "rate_limit": ("--rate-limit", float, "N", "Turns a minute, over all its conversations."),
}


def with_agent_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options to a command, which gets those that were given as `options`."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        taken = {name: arguments.pop(name) for name in _OPTIONS}
        given = {name: value for name, value in taken.items() if value is not None}
        if "env" in given:
            given["env"] = dict(map(_assignment, given["env"]))
        command(**arguments, options=given)

    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]
    for name, (flag, kind, metavar, text) in _OPTIONS.items():
        option = typer.Option(flag, metavar=metavar, help=text, show_default=False)
        parameters.append(
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[kind | None, option],
            )
        )
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ConfigError(
            f"--env {text}: expected NAME=value. To pass a variable on, use --secret {text}."
        )
    return name, value
