"""The options that every command which runs an agent takes."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Annotated, Any

import typer

from spec27_host.log import logger
from spec27_host.records.errors import ConfigError
from spec27_host.runtime.agent import OPTIONS


def with_agent_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options to a command, which gets those that were given as `options`."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        taken = {name: arguments.pop(name) for name in OPTIONS}
        given = {name: value for name, value in taken.items() if value is not None}
        if "env" in given:
            given["env"] = dict(map(_assignment, given["env"]))
        for path in given.get("hide", []):
            if not os.path.lexists(os.path.expanduser(path)):
                logger.warning("--hide %s: there is no such file or folder. Check the path.", path)
        command(**arguments, options=given)

    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]
    for name, option in OPTIONS.items():
        flag = typer.Option(
            option.flag, metavar=option.metavar, help=option.help, show_default=False
        )
        parameters.append(
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[option.flag_type | None, flag],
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
