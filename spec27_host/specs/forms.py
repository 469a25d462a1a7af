"""The base of the models that describe what people write, and their errors in plain words."""

from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from spec27_host.specs.documents import Bare, Document, Where, typed
from spec27_host.specs.problems import suggest


class Form(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    shorthand: ClassVar[str | None] = None
    """The key that a lone value stands for."""
    literal: ClassVar[bool] = False
    """Whether its values are all text to send or compare, so that even `null` is a word."""

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, data: Any) -> Any:
        if cls.shorthand and isinstance(data, str):
            return {cls.shorthand: data}
        if not isinstance(data, dict) or cls.literal:
            return data
        return {k: v for k, v in data.items() if k not in cls.model_fields or not _is_null(v)}

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: Any) -> Any:
        schema = handler(core_schema)
        if cls.shorthand:
            handler.resolve_ref_schema(schema)["type"] = ["object", "string", "number", "boolean"]
        return schema


def _is_null(value: object) -> bool:
    return value is None or (isinstance(value, Bare) and value in ("null", "~"))


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def many(item: Any) -> Any:
    """Marks a list that may be written as its only item."""
    return BeforeValidator(_as_list, json_schema_input_type=item | list[item])


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, (int, float)) else value


Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]
Words = Annotated[Text, Field(pattern=r"\S")]
Texts = Annotated[list[Words], many(Words)]
Name = Annotated[Text, Field(pattern=r"^[^\x00-\x1f]+$", max_length=200)]
Data = Annotated[dict[str, Any], BeforeValidator(typed)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]

F = TypeVar("F", bound=Form)

_PLAIN = {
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


def validate(
    form: type[F], data: Any, document: Document, where: Where = (), *, lenient: bool = False
) -> F | None:
    """Reports what is wrong, and returns the rest if that can stand alone."""
    extra: Literal["ignore"] | None = "ignore" if lenient else None
    try:
        return form.model_validate(data, extra=extra)
    except ValidationError as error:
        faults = error.errors(include_url=False)
    for fault in faults:
        document.complain([*where, *fault["loc"]], explain(form, fault))
    bad = {fault["loc"][0] for fault in faults if fault["loc"]}
    try:
        return (
            form.model_validate({k: v for k, v in data.items() if k not in bad}, extra=extra)
            if bad
            else None
        )
    except (ValidationError, AttributeError):
        return None


def explain(form: type[Form], fault: Any) -> str:
    kind, given = fault["type"], fault["input"]
    if kind == "extra_forbidden":
        *parents, key = fault["loc"]
        for step in parents:
            if isinstance(step, str) and step in form.model_fields:
                form = _form_in(form.model_fields[step].annotation) or form
        may_be_text = " " in key or "say" in form.model_fields
        quotes = " If the line is text, put quotes around it." if may_be_text else ""
        keys = [field.alias or name for name, field in form.model_fields.items()]
        return f"Unknown key. {suggest(key, keys)}{quotes}"
    if kind == "string_type" and isinstance(given, list) and len(given) > 1:
        return "Expected one text, not a list. Put quotes around text that starts with a bracket."
    if kind == "string_type" and isinstance(given, (dict, list)):
        return "Expected text. Put quotes around text that holds ': ' or starts with a bracket."
    if kind == "value_error":
        return str(fault["ctx"]["error"])
    message = _PLAIN.get(kind) or fault["msg"].replace("Input should", "It should") + "."
    return f"{message} Found {given[:40]!r}." if isinstance(given, str) and given else message


def _form_in(annotation: Any) -> type[Form] | None:
    if isinstance(annotation, type) and issubclass(annotation, Form):
        return annotation
    return next(filter(None, map(_form_in, get_args(annotation))), None)
