"""A spec's `judge` and `simulator`, as people write them."""

import re
from typing import Annotated, Any

from pydantic import Field, field_validator

from spec27_host.llm.parameters import check_headers, check_query
from spec27_host.llm.settings import ModelSettings
from spec27_host.specs.forms import Data, Form, Positive, Text, Words

_REQUEST = [
    "temperature",
    "top_p",
    "seed",
    "max_tokens",
    "max_completion_tokens",
    "reasoning_effort",
]


class Price(Form):
    """Of a million tokens."""

    input: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    output: Annotated[float, Field(ge=0, allow_inf_nan=False)]


class ModelForm(Form):
    shorthand = "model"

    model: Words | None = None
    base_url: Words | None = None
    api_key_env: Words | None = None
    headers: dict[str, Text] = {}
    query: dict[str, Text] = {}
    temperature: Annotated[float, Field(ge=0, le=10)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    seed: int | None = None
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    reasoning_effort: Words | None = None
    extra_body: Data = {}
    timeout: Positive = 120
    retries: Annotated[int, Field(ge=0, le=20)] = 4
    price: Price | None = None

    @field_validator("base_url", "extra_body")
    @classmethod
    def _holds_no_key(cls, value: Any) -> Any:
        if re.search(r"://[^/]*@|'(api_?key|password|secret)':", str(value), re.I):
            raise ValueError("Runs store this, so it may not hold a key. Use api_key_env.")
        return value

    @field_validator("headers")
    @classmethod
    def _headers_can_be_sent(cls, headers: dict[str, str]) -> dict[str, str]:
        check_headers(headers)
        return headers

    @field_validator("query")
    @classmethod
    def _query_can_be_sent(cls, query: dict[str, str]) -> dict[str, str]:
        check_query(query)
        return query


class JudgeForm(ModelForm):
    votes: Annotated[int, Field(ge=1, le=15)] = 1
    guidance: Words | None = None


def settings_of(form: ModelForm | None) -> ModelSettings | None:
    """None if the role has no settings, and so borrows the other's. Guidance is not one."""
    if form is None or form.model_fields_set == {"guidance"}:
        return None
    chosen = {key: value for key in _REQUEST if (value := getattr(form, key)) is not None}
    return ModelSettings(
        model=form.model,
        base_url=form.base_url,
        api_key_env=form.api_key_env,
        headers=form.headers,
        query=form.query,
        request=chosen | form.extra_body,
        timeout=form.timeout,
        retries=form.retries,
        price=(form.price.input, form.price.output) if form.price else None,
        votes=getattr(form, "votes", 1),
    )
