"""A spec's `services`, as people write them."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, create_model, model_validator

from spec27_host.records.errors import ConfigError
from spec27_host.runtime.agent import OPTIONS
from spec27_host.runtime.services import SERVICE_OPTIONS
from spec27_host.specs.documents import typed
from spec27_host.specs.forms import Form, Text, Words, many
from spec27_host.specs.option_fields import field_for


class ReplyForm(Form):
    """A fixed answer to the requests for a path, in which `*` matches anything."""

    method: Words | None = None
    path: Words = "*"
    status: Annotated[int, Field(ge=200, le=599)] = 200
    headers: dict[str, Text] = {}
    body_json: Annotated[Any, BeforeValidator(typed)] = Field(None, alias="json")
    text: Text | None = None


class _Service(Form):
    shorthand = "path"

    path: Words | None = None
    replies: Annotated[list[ReplyForm], many(ReplyForm)] = []

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> "_Service":
        if self.model_fields_set != {"replies"} and (self.replies or not self.path):
            raise ValueError("A service has a path with its options, or else only replies.")
        return self


ServiceForm: Any = create_model(
    "ServiceForm",
    __base__=_Service,
    __doc__="The file of an ASGI or WSGI app, alone or with its options; or else canned replies.",
    **{name: field_for(OPTIONS[name]) for name in SERVICE_OPTIONS},
)


def _checked(forms: dict[str, Any]) -> dict[str, Any]:
    written = {o: form.model_dump(exclude_unset=True, by_alias=True) for o, form in forms.items()}
    try:
        OPTIONS["services"].check(written)
    except ConfigError as error:
        raise ValueError(str(error)) from None
    return forms


Services = Annotated[dict[str, ServiceForm], AfterValidator(_checked)]
