"""The options that every command which runs an agent takes."""

import os
from typing import Any

from spec27_host.cli.flags import group, option
from spec27_host.log import logger
from spec27_host.runtime.agent import OPTIONS

_PREFIX = "agent_"  # A command may have a `model` of its own.
_PANEL = "Agent options"
_FLAGGED = {_PREFIX + name: each for name, each in OPTIONS.items() if each.flag_type is not None}
_Flags = type(
    "_Flags",
    (),
    {
        name: option(each.metavar, each.help, each.flag, rich_help_panel=_PANEL)
        for name, each in _FLAGGED.items()
    },
)
_Flags.__annotations__ = {name: each.flag_type | None for name, each in _FLAGGED.items()}


def _as_options(**given: Any) -> dict[str, Any]:
    for path in given.get(_PREFIX + "hide", []):
        if not os.path.lexists(os.path.expanduser(path)):
            logger.warning("--hide %s: there is no such file or folder. Check the path.", path)
    return {_FLAGGED[name].name: _FLAGGED[name].from_flag(typed) for name, typed in given.items()}


AGENT_OPTIONS = group(_Flags, _as_options)
"""Gives the options whose flags the user typed, as plain keywords of `Agent`."""
