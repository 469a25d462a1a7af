"""A spec's `agent`, as people write it. Its keys are made from `Agent`'s options."""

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
from spec27_host.specs.world_form import Services


class AgentFile(Form):
    shorthand = "path"

    path: Words | None = None
    name: Name | None = None


AgentForm: Any = create_model(
    "AgentForm",
    __base__=AgentFile,
    __doc__="An agent's file or URL, alone or with its options.",
    services=(Services, {}),
    **{name: field_for(option) for name, option in OPTIONS.items() if name != "services"},
)


def choice_of(form: AgentFile, folder: Path) -> AgentChoice:
    """The agent with its paths made absolute, from the spec's folder."""

    written = form.model_dump(exclude_unset=True, by_alias=True, exclude={"path", "name"})
    if not (target := form.path or written.get("url")):
        return AgentChoice(name=form.name or "", options=beside(folder, written))
    path, implied = locate(target, folder, written.get("root"))
    if "url" in written:
        path = endpoint.AGENT_FILE  # Even a wrong URL is no file's name.
    return AgentChoice(
        name=form.name or target,
        path=os.path.abspath(path),
        options=beside(folder, implied | written),
    )


def beside(folder: Path, written: dict[str, Any]) -> dict[str, Any]:
    """An agent's options, with their paths made absolute from a spec's folder."""
    options = convert_paths(
        written, lambda name: os.path.abspath(folder / os.path.expanduser(name))
    )
    if "services" in options:
        options["services"] = OPTIONS["services"].check(options["services"])
    return options
