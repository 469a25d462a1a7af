"""Test JSON data against a JSON Schema, which may fetch nothing and take only so long."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from jsonschema import SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.jsonschema import DRAFT202012

from spec27_host.engine.checks.check import Undecided
from spec27_host.engine.checks.patterns import search_now
from spec27_host.records.state import path_text

# Keywords that test nothing by themselves, or that another keyword reads.
_OTHER_KEYWORDS = (
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("definitions", "then", "else", "minContains", "maxContains", "id"),
    *("contentEncoding", "contentMediaType", "contentSchema"),
)


def violation(schema: Any, value: Any) -> str | None:
    """Say how a value breaks a schema, or return None if it is valid. Raises Undecided."""
    try:
        kind = validators.extend(validators.validator_for(schema), {"pattern": _pattern})  # type: ignore[no-untyped-call]
        kind.check_schema(schema)
        # With an empty registry, a $ref never fetches anything.
        error = best_match(kind(schema, registry=Registry()).iter_errors(value))
    except Exception as failure:
        raise Undecided(f"Its schema cannot be applied: {str(failure)[:200]}") from None
    return error and f"{path_text(['reply', *error.absolute_path])}: {error.message}."


def _pattern(_: Any, expression: str, value: Any, __: Any) -> Iterator[ValidationError]:
    """The `pattern` keyword, with a timeout, which jsonschema's own lacks."""
    if isinstance(value, str) and not search_now(value, expression):
        yield ValidationError(f"{value!r} does not match {expression!r}")


def schema_error(schema: dict[str, Any]) -> str | None:
    """Return why a schema cannot be used, or None if it can.

    JSON Schema ignores a keyword that it does not know, so a misspelt one would accept anything.
    """
    kind = validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        return f"This is not a JSON Schema: {error.message}."
    known, pending = [*kind.VALIDATORS, *_OTHER_KEYWORDS], [DRAFT202012.create_resource(schema)]
    while pending:
        part = pending.pop()
        if isinstance(part.contents, dict):
            for key in (
                k for k in part.contents if k not in known and not k.startswith(("$", "x-"))
            ):
                similar = get_close_matches(key, known, 1)
                advice = (
                    f"Did you mean {similar[0]}?" if similar else "Put fields under properties."
                )
                return f"JSON Schema has no keyword {key}, so it would test nothing. {advice}"
            pending += part.subresources()
    return None
