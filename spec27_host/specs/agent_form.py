"""The form of a spec's `agent`. Its keys are made from the options of `Agent`."""

import os
from pathlib import Path
from typing import Any

from pydantic import create_model

from spec27_host.runtime import endpoint
from spec27_host.runtime.agent import OPTIONS, convert_paths
from spec27_host.runtime.entry_point import locate
from spec27_host.specs.forms import Form, Name, Words
from spec27_host.specs.model import AgentChoice
from spec27_host.specs.option_fields import field_for
from spec27_host.specs.world_form import Database, Services


class AgentFile(Form):
    """The keys of an agent that are not options of `Agent`."""

    shorthand = "path"
    descriptions = {name: option.help for name, option in OPTIONS.items()}

    path: Words | None = None
    """The agent's file, `FILE:NAME`, `MODULE:NAME` or a URL."""
    name: Name | None = None
    """The agent's name in reports. [default: its `path`, `command` or `url`, as written]"""


AgentForm: Any = create_model(
    "AgentForm",
    __base__=AgentFile,
    __doc__="The agent to test: its file, command or URL, alone or with its options.",
    services=(Services, {}),
    database=(Database | None, None),
    **{
        name: field_for(option)
        for name, option in OPTIONS.items()
        if name not in ("services", "database")
    },
)


def choice_of(form: AgentFile, folder: Path) -> AgentChoice:
    """Return the agent that a form names, with its paths resolved from the spec's folder."""
    written = form.model_dump(exclude_unset=True, by_alias=True, exclude={"path", "name"})
    if not (target := form.path or endpoint.name_for(written) or written.get("url")):
        return AgentChoice(name=form.name or "", options=with_absolute_paths(folder, written))
    path, implied = locate(form.path or endpoint.file_for(written), folder, written.get("root"))
    if written.get("command"):
        implied["root"] = "."
    return AgentChoice(
        name=form.name or target,
        path=os.path.abspath(path),
        options=with_absolute_paths(folder, implied | written),
    )


def with_absolute_paths(folder: Path, written: dict[str, Any]) -> dict[str, Any]:
    """Return an agent's options, with their paths resolved from the spec's folder."""
    options = convert_paths(
        written, lambda name: os.path.abspath(folder / os.path.expanduser(name))
    )
    for name in options.keys() & {"services", "database"}:
        options[name] = OPTIONS[name].check(options[name])
    return options
