"""The forms of a spec's `services` and `database`."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, create_model, model_validator

from spec27_host.records.errors import ConfigError
from spec27_host.runtime.agent import OPTIONS
from spec27_host.runtime.worlds.services import SERVICE_OPTIONS
from spec27_host.specs.documents import typed
from spec27_host.specs.forms import Form, Text, Texts, Words, many
from spec27_host.specs.option_fields import field_for


class ReplyForm(Form):
    """A fixed answer that a service gives to the requests that match it."""

    method: Words | None = None
    """Answer only the requests that have this HTTP method. [default: any]"""
    path: Words = "*"
    """The path of the requests, with or without its query. `*` matches anything."""
    status: Annotated[int, Field(ge=200, le=599)] = 200
    """The HTTP status of the answer."""
    headers: dict[str, Text] = {}
    """The headers of the answer."""
    body_json: Annotated[Any, BeforeValidator(typed)] = Field(None, alias="json")
    """The body of the answer, as JSON data."""
    text: Text | None = None
    """The body of the answer, as plain text. Give either this or `json`."""


class _Service(Form):
    """The keys of a service, apart from the options that it shares with `Agent`."""

    shorthand = "path"
    descriptions = {
        "function": "The name of the app in the file, as in `FILE:NAME`. [default: app]",
        "root": "The folder that the service may read and imports from. [default: its folder]",
        "python": "The service's interpreter. [default: the agent's `python` if that is given, or "
        "else found as for an agent]",
        "env": "Environment variables to set for the service.",
        "timeout": "Seconds for one request, or for `state()`. [default: the agent's]",
        "load_timeout": "Seconds to load the service. [default: the agent's]",
        "memory": "MB of real memory for all the service's processes. [default: as for an agent]",
        "disk": "MB that the service may add to its scratch folder. [default: as for an agent]",
        "processes": "The most processes that it may have at once. [default: as for an agent]",
        "network": "Whether the service has the network. Its own requests are neither seen nor "
        "recorded. [default: none]",
        "allow_hosts": "The only hosts that the service may reach, each as `HOST:PORT`.",
        "allow_read": "Further files and folders that the service may read.",
        "hide": "Files and folders to hide from the service, even in its own folder.",
        "no_preload": "Start a new interpreter for each conversation. [default: the agent's]",
        "trace_reads": "Also record the reads that the service's sandbox denies.",
    }

    path: Words | None = None
    """The Python file of an ASGI or WSGI app, or `FILE:NAME` if the app is not named `app`."""
    replies: Annotated[list[ReplyForm], many(ReplyForm)] = []
    """Fixed answers, in place of an app. The first match is used, and a request with no match gets
    a 404."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> "_Service":
        if self.model_fields_set != {"replies"} and (self.replies or not self.path):
            raise ValueError("A service has a path with its options, or else only replies.")
        return self


ServiceForm: Any = create_model(
    "ServiceForm",
    __base__=_Service,
    __doc__="A backend that answers the agent's requests: a Python app, or else fixed replies.",
    **{name: field_for(OPTIONS[name]) for name in SERVICE_OPTIONS},
)


def _checked(forms: dict[str, Any]) -> dict[str, Any]:
    """Check the services as `Agent` will, so that an error gets its line in the spec."""
    written = {
        origin: form.model_dump(exclude_unset=True, by_alias=True) for origin, form in forms.items()
    }
    try:
        OPTIONS["services"].check(written)
    except ConfigError as error:
        raise ValueError(str(error)) from None
    return forms


Services = Annotated[dict[str, ServiceForm], AfterValidator(_checked)]


class DatabaseForm(Form):
    """A PostgreSQL database, of which each conversation gets a private copy."""

    shorthand = "url"

    url: Words | None = None
    """The original, such as `postgresql://localhost/shop`. [default: the value of `variable`]"""
    variable: Words = "DATABASE_URL"
    """The environment variable in which the agent gets the URL of its copy."""
    tables: Texts = []
    """The only tables to read into the state. [default: all]"""


def _usable(form: DatabaseForm) -> DatabaseForm:
    try:
        OPTIONS["database"].check(form.model_dump())
    except ConfigError as error:
        raise ValueError(str(error)) from None
    return form


Database = Annotated[DatabaseForm, AfterValidator(_usable)]
