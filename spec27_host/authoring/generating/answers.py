"""Read a model's answer into a record."""

from typing import Annotated, TypeVar

import msgspec

from spec27._msgpack import utf8
from spec27_host.engine.llm.model import Unusable
from spec27_host.engine.llm.parsing import json_objects
from spec27_host.specs.templates import map_texts

T = TypeVar("T")

Wording = Annotated[str, msgspec.Meta(pattern=r"\w", max_length=2000)]
"""Text with at least one word, which rules out the "..." of the example in the prompt."""


def read_answer(kind: type[T], reply: str) -> T:
    """Return the first JSON object in a reply that has the form `kind`, or raise Unusable."""
    problem = "held no JSON object"
    for value, _ in json_objects(reply):
        try:
            return msgspec.convert(map_texts(value, lambda text: utf8(text).decode()), kind)
        except msgspec.ValidationError as error:
            problem = f"did not have the form asked for ({error})"
    raise Unusable(problem)
