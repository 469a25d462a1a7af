"""A spec's `agent`, as people write it. Its keys are made from `Agent`'s options."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, create_model

from spec27_host.runtime import endpoint, options
from spec27_host.runtime.agent import OPTIONS, convert_paths
from spec27_host.runtime.entry_point import locate
from spec27_host.specs.documents import typed
from spec27_host.specs.forms import Form, Name, Positive, Text, Texts, Words
from spec27_host.specs.model import AgentChoice

_FIELDS: dict[type, tuple[Any, Any]] = {
    options.WholeNumber: (Annotated[int, Field(ge=1)] | None, None),
    options.Allowance: (Annotated[int, Field(ge=1)] | None, None),
    options.Number: (Positive | None, None),
    options.Rate: (Positive | None, None),
    options.Count: (Annotated[int, Field(ge=0, le=options.MAX_COUNT)] | None, None),
    options.Switch: (bool | None, None),
    options.File: (Words | None, None),
    options.FunctionName: (Words | None, None),
    options.Words: (Words | None, None),
    options.JsonData: (Annotated[dict[str, Any] | list[Any] | None, BeforeValidator(typed)], None),
    options.Variables: (dict[str, Text], {}),
    options.Several: (Texts, []),
}


class AgentFile(Form):
    shorthand = "path"

    path: Words | None = None
    name: Name | None = None


def _field(option: options.Option[Any, Any]) -> Any:
    if isinstance(option, options.Choice):
        return Literal[option.choices] | None, None
    return next(field for kind, field in _FIELDS.items() if isinstance(option, kind))


AgentForm: Any = create_model(
    "AgentForm",
    __base__=AgentFile,
    __doc__="An agent's file or URL, alone or with its options.",
    **{name: _field(option) for name, option in OPTIONS.items()},
)


def choice_of(form: AgentFile, folder: Path) -> AgentChoice:
    """The agent with its paths made absolute, from the spec's folder."""

    def beside(name: str) -> str:
        return os.path.abspath(folder / os.path.expanduser(name))

    written = form.model_dump(exclude_unset=True, exclude={"path", "name"})
    if not (target := form.path or written.get("url")):
        return AgentChoice(name=form.name or "", options=convert_paths(written, beside))
    path, implied = locate(target, folder, written.get("root"))
    if "url" in written:
        path = endpoint.AGENT_FILE  # Even a wrong URL is no file's name.
    return AgentChoice(
        name=form.name or target,
        path=os.path.abspath(path),
        options=convert_paths(implied | written, beside),
    )
