"""Turn each kind of agent option into the field of a form."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from spec27_host.runtime import options
from spec27_host.specs.documents import typed
from spec27_host.specs.forms import Positive, Text, Texts, Words

_FIELDS: dict[type, tuple[Any, Any]] = {
    options.WholeNumber: (Annotated[int, Field(ge=1)] | None, None),
    options.Allowance: (Annotated[int, Field(ge=1)] | None, None),
    options.Number: (Positive | None, None),
    options.Rate: (Positive | None, None),
    options.Wait: (Annotated[float, Field(ge=0)] | None, None),
    options.Count: (Annotated[int, Field(ge=0, le=options.MAX_COUNT)] | None, None),
    options.Switch: (bool | None, None),
    options.File: (Words | None, None),
    options.FunctionName: (Words | None, None),
    options.Words: (Words | None, None),
    options.JsonData: (Annotated[dict[str, Any] | list[Any] | None, BeforeValidator(typed)], None),
    options.Command: (Words | list[Text] | None, None),
    options.Variables: (dict[str, Text], {}),
    options.Several: (Texts, []),
}


def field_for(option: options.Option[Any, Any]) -> Any:
    """Return the type and the default of an option's field, as `create_model` takes them."""
    if isinstance(option, options.Choice):
        return Literal[option.choices] | None, None
    return next(field for kind, field in _FIELDS.items() if isinstance(option, kind))
