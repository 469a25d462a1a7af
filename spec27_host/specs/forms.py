"""The base of *forms*, the pydantic models of what people write, and their errors in words."""

from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from spec27_host.specs.documents import Bare, Reporter, typed
from spec27_host.specs.problems import suggest


class Form(BaseModel):
    """A mapping in a spec, whose fields are the keys that it may have.

    The docstring under a field describes that key in the JSON Schema and in the reference. If the
    code that reads the form supplies the default, the docstring ends in `[default: VALUE]`.
    """

    model_config = ConfigDict(extra="forbid", defer_build=True)

    shorthand: ClassVar[str | None] = None
    """The key that gets the value, if a lone value is written in place of the mapping."""
    literal: ClassVar[bool] = False
    """Whether all values are text to send or compare, so that even `null` is a word."""
    descriptions: ClassVar[dict[str, str]] = {}
    """The descriptions of fields that are generated, and so can have no docstring."""

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, data: Any) -> Any:
        """Turn a shorthand into its mapping, and drop the known keys whose value is null."""
        if cls.shorthand and isinstance(data, str):
            return {cls.shorthand: data}
        if not isinstance(data, dict) or cls.literal:
            return data
        return {
            key: value
            for key, value in data.items()
            if key not in cls.model_fields or not _is_null(value)
        }

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: Any) -> Any:
        """Add the shorthand's types and the description of each key to the JSON Schema."""
        from spec27_host.specs.descriptions import attribute_docstrings

        schema = handler(core_schema)
        definition = handler.resolve_ref_schema(schema)
        if cls.shorthand:
            definition["type"] = ["object", "string", "number", "boolean"]
        descriptions = cls.descriptions | attribute_docstrings(cls)
        for name, field in cls.model_fields.items():
            if descriptions.get(name):
                definition["properties"][field.alias or name]["description"] = descriptions[name]
        return schema


def _is_null(value: object) -> bool:
    return value is None or (isinstance(value, Bare) and value in ("null", "~"))


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def many(item: Any) -> Any:
    """Return the annotation for a list that may also be written as its only item."""
    return BeforeValidator(_as_list, json_schema_input_type=item | list[item])


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, (int, float)) else value


Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]
Words = Annotated[Text, Field(pattern=r"\S")]
"""Text that is not blank."""
Texts = Annotated[list[Words], many(Words)]
Name = Annotated[Text, Field(pattern=r"^[^\x00-\x1f]+$", max_length=200)]
Data = Annotated[dict[str, Any], BeforeValidator(typed)]
"""A mapping of any data, in which numbers and booleans keep their types."""
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]

F = TypeVar("F", bound=Form)

_PLAIN_MESSAGES = {
    "missing": "This is required.",
    "string_type": "Expected text.",
    "list_type": "Expected a list, with a dash before each item.",
    "dict_type": "Expected a mapping of keys to values.",
    "model_type": "Expected a mapping of keys to values.",
    "int_parsing": "Expected a whole number.",
    "float_parsing": "Expected a number.",
    "bool_parsing": "Expected true or false.",
    "string_pattern_mismatch": "This cannot be blank, and a name must be one line.",
    "too_short": "This cannot be empty.",
}


def validate(form: type[F], data: Any, report: Reporter, *, lenient: bool = False) -> F | None:
    """Validate data against a form, and report each error.

    After an error, return the form without its wrong keys, or None if the rest is not valid alone.
    With `lenient`, unknown keys are ignored.
    """
    extra: Literal["ignore"] | None = "ignore" if lenient else None
    try:
        return form.model_validate(data, extra=extra)
    except ValidationError as error:
        errors = error.errors(include_url=False)
    for each in errors:
        report.complain(each["loc"], _explain(form, each))
    wrong_keys = {each["loc"][0] for each in errors if each["loc"]}
    if not wrong_keys:
        return None
    try:
        rest = {key: value for key, value in data.items() if key not in wrong_keys}
        return form.model_validate(rest, extra=extra)
    except (ValidationError, AttributeError):
        return None


def _explain(form: type[Form], error: Any) -> str:
    """Put one of pydantic's errors for this form into plain words."""
    kind, given = error["type"], error["input"]
    if kind == "extra_forbidden":
        *parents, key = error["loc"]
        for step in parents:
            if isinstance(step, str) and step in form.model_fields:
                form = _form_in(form.model_fields[step].annotation) or form
        if parent := _key_that_takes(form, key):
            return f"Unknown key here. It belongs under {parent}, so indent it beneath that key."
        may_be_text = " " in key or "say" in form.model_fields
        quotes = " If the line is text, put quotes around it." if may_be_text else ""
        keys = [field.alias or name for name, field in form.model_fields.items()]
        return f"Unknown key. {suggest(key, keys)}{quotes}"
    if kind == "string_type" and isinstance(given, list) and len(given) > 1:
        return "Expected one text, not a list. Put quotes around text that starts with a bracket."
    if kind == "string_type" and isinstance(given, (dict, list)):
        return "Expected text. Put quotes around text that holds ': ' or starts with a bracket."
    if kind == "value_error":
        return str(error["ctx"]["error"])
    message = _PLAIN_MESSAGES.get(kind) or error["msg"].replace("Input should", "It should") + "."
    return f"{message} Found {given[:40]!r}." if isinstance(given, str) and given else message


def _key_that_takes(form: type[Form], key: str) -> str | None:
    """Return the key of this form, such as `expect`, under which the given key would be right."""
    for name in ("expect", "agent"):
        inner = name in form.model_fields and _form_in(form.model_fields[name].annotation)
        if inner and key in inner.model_fields:
            return name
    return None


def _form_in(annotation: Any) -> type[Form] | None:
    """Return the first form in a type, such as `TurnForm` in `list[TurnForm]`."""
    if isinstance(annotation, type) and issubclass(annotation, Form):
        return annotation
    return next(filter(None, map(_form_in, get_args(annotation))), None)
