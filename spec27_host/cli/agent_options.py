"""The options that every command which runs an agent takes."""

import functools
import inspect
import os
import re
from collections.abc import Callable
from typing import Annotated, Any

import typer

from spec27_host.log import logger
from spec27_host.records.errors import ConfigError
from spec27_host.runtime.agent import OPTIONS

_FLAGS = {name: option for name, option in OPTIONS.items() if option.flag_type is not None}
_PREFIX = "agent_"  # A command may have a `model` of its own.


def with_agent_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the agent options to a command as flags.

    The command receives the flags that the user gave in one dict, `options`.
    """

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        taken = {name: arguments.pop(_PREFIX + name) for name in _FLAGS}
        given = {name: value for name, value in taken.items() if value is not None}
        if "request" in given:
            given["request"] = OPTIONS["request"].check(given["request"])
        if "headers" in given:
            given["headers"] = dict(map(_parse_header, given["headers"]))
        if "env" in given:
            given["env"] = dict(map(_parse_env, given["env"]))
        if "services" in given:
            given["services"] = dict(map(_parse_service, given["services"]))
        for path in given.get("hide", []):
            if not os.path.lexists(os.path.expanduser(path)):
                logger.warning("--hide %s: there is no such file or folder. Check the path.", path)
        command(**arguments, options=given)

    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]
    for name, option in _FLAGS.items():
        flag = typer.Option(
            option.flag,
            metavar=option.metavar,
            help=option.help,
            show_default=False,
            rich_help_panel="Agent options",
        )
        parameters.append(
            inspect.Parameter(
                _PREFIX + name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[option.flag_type | None, flag],
            )
        )
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _parse_env(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ConfigError(
            f"--env {text}: expected NAME=value. To pass a variable on, use --secret {text}."
        )
    return name, value


def _parse_service(text: str) -> tuple[str, str]:
    origin, _, path = text.partition("=")
    if not path:
        example = "https://orders.example.com=orders.py"
        raise ConfigError(f"--service {text}: expected ORIGIN=FILE, as in {example}.")
    return origin, path


def _parse_header(text: str) -> tuple[str, str]:
    """Split `NAME=value`, or `Name: value` as curl takes it, into the name and the value."""
    if not (parts := re.fullmatch(r"([^:=]+)[:=](.*)", text, re.S)):
        raise ConfigError("--header takes NAME=value. Add the value.")
    return parts[1].strip(), parts[2].strip()
