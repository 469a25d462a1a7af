"""What a call to a model used, in the terms of any model API."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from spec27_host.formats.fields import get


class Tokens(NamedTuple):
    """The token counts of one call to a model."""

    input: int
    """Includes the tokens read from the cache and written to it."""
    output: int
    """Includes the reasoning tokens."""

    def with_total(self, total: int) -> "Tokens":
        """Count as output whatever else a server's total holds, such as Gemini's thinking."""
        return Tokens(self.input, max(self.output, total - self.input))


class Charge(NamedTuple):
    """One item on the bill for a call, in the form that the package `genai-prices` reads."""

    api: tuple[str, str]
    """The package's names for the maker of this API, and for the API itself."""
    response: Any
    """The response, or the part of it that has this item's usage."""
    model: str | None = None
    """The item's own model, if that may differ from the call's."""
    context: Mapping[str, str] = {}
    """What chooses among a model's prices, such as the service tier."""
    fees: Mapping[str, int] = {}
    """How often each tool ran that the provider charges for apart from tokens."""


def price_context(**given: Any) -> dict[str, str]:
    """Return those of a response's settings that are not the usual ones."""
    usual = ("", "default", "standard", "auto", "on_demand", "unspecified")
    lowered = {name: value.lower() for name, value in given.items() if isinstance(value, str)}
    return {name: value for name, value in lowered.items() if value not in usual}


def own_cost(usage: Any) -> float | None:
    """Return what a server says that a call cost, if it says."""
    cost = get(usage, "cost", "total_cost") or get(usage, "cost")
    # With one's own key, OpenRouter's cost is only its fee, and the provider bills the rest.
    upstream = get(usage, "cost_details", "upstream_inference_cost") if get(usage, "is_byok") else 0
    parts = [cost, upstream]
    is_known = all(isinstance(part, int | float) and 0 <= part < 1e12 for part in parts)
    return sum(parts) if is_known else None


def unknown_counts(usage: Any, known: Collection[str]) -> Iterator[str]:
    """Yield the name of each field of a usage that may count tokens which no known field does."""
    for name, value in usage.items() if isinstance(usage, dict) else ():
        is_new = name not in known and not name.endswith("etails")
        if is_new and value and "token" in f"{name} {value}".lower():
            yield name
