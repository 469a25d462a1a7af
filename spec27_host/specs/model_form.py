"""The forms of a spec's `judge` and `simulator`."""

import re
from typing import Annotated, Any

from pydantic import Field, field_validator

from spec27_host.engine.llm.parameters import check_headers, check_query
from spec27_host.engine.llm.settings import ModelSettings
from spec27_host.specs.forms import Data, Form, Positive, Text, Words


class Price(Form):
    """What a model costs, for a million tokens."""

    input: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    """The price of a million input tokens."""
    output: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    """The price of a million output tokens."""


class ModelForm(Form):
    """A model on an OpenAI-compatible server: its name, alone or with its settings."""

    shorthand = "model"

    model: Words | None = None
    """The model's name on the server. [default: the other role's model]"""
    base_url: Words | None = None
    """The server's URL. It may not hold a key. [default: `OPENAI_BASE_URL`, or else OpenAI]"""
    api_key_env: Words | None = None
    """The name of the environment variable that holds the key. [default: OPENAI_API_KEY]"""
    headers: dict[str, Text] = {}
    """Headers to add to each request. `${NAME}` stands for an environment variable."""
    query: dict[str, Text] = {}
    """Parameters to add to each request's URL. `${NAME}` stands for an environment variable."""
    temperature: Annotated[float, Field(ge=0, le=10)] | None = None
    """The sampling temperature. [default: 0 for a judge with one vote, and otherwise not sent]"""
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    """The probability mass to sample from. It is sent only if you give it."""
    seed: int | None = None
    """The seed for sampling. It is sent only if you give it."""
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    """The most tokens in one reply. It is sent only if you give it."""
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    """The same limit as `max_tokens`, for servers that want this name. It is sent only if you give
    it."""
    reasoning_effort: Words | None = None
    """How much a reasoning model should think, such as `low`. It is sent only if you give it."""
    extra_body: Data = {}
    """Further fields to send in each request. They may not hold a key."""
    timeout: Positive = 120
    """Seconds to wait for one request."""
    retries: Annotated[int, Field(ge=0, le=20)] = 4
    """How many times to retry a request after a temporary failure."""
    price: Price | None = None
    """What the model costs. [default: the cost that the server reports, if any]"""

    @field_validator("base_url", "extra_body")
    @classmethod
    def _holds_no_key(cls, value: Any) -> Any:
        if re.search(r"://[^/]*@|'(api_?key|password|secret)':", str(value), re.I):
            raise ValueError(
                "This is stored with each run, so it may not hold a key. Use api_key_env."
            )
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
    """The model that scores conversations: its name, alone or with its settings."""

    votes: Annotated[int, Field(ge=1, le=15)] = 1
    """How many times to ask the judge. A result needs more than half of the votes."""
    guidance: Words | None = None
    """Text to add to the judge's instructions, for every case."""
    controls: bool = True
    """Test the judge on a few conversations whose answers are known, and trust it only if it gets
    them right."""


def settings_of(form: ModelForm | None) -> ModelSettings | None:
    """Return the settings of the judge or the simulator.

    Return None if the role has no settings, and so uses those of the other role. `guidance` and
    `controls` do not count as settings.
    """
    others = {"guidance", "controls"}
    if form is None or (form.model_fields_set and form.model_fields_set <= others):
        return None
    given = {key: value for key, value in form if value is not None and key not in others}
    extra_body = given.pop("extra_body")
    if form.price:
        given["price"] = (form.price.input, form.price.output)
    settings = {key: given.pop(key) for key in ModelSettings.__struct_fields__ if key in given}
    # The keys that are left, such as `temperature`, are fields of each request.
    return ModelSettings(**settings, request=given | extra_body)
