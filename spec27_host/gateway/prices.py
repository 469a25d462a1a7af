"""What a call to a model cost, by the price list in `genai-prices`. Nothing is fetched."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from spec27_host.formats.usage import Charge

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, Provider, Usage

_DISCOUNTS = ("flex", "batch")


class Cost(NamedTuple):
    dollars: float | None
    is_whole: bool = False
    """False if the call may have cost more, since the list has no price for some of it."""


def price_list() -> DataSnapshot:
    """Return the list. Loading it takes a tenth of a second, so a run may do that ahead."""
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot()


def cost_of(model: str, url: str, charges: list[Charge]) -> Cost:
    """Return the list price of a call's charges."""
    parts = urlsplit(url)
    # A router such as Hugging Face's names the provider in the first part of its path.
    server = "/".join([f"https://{parts.netloc}", *parts.path.split("/")[1:2]])
    costs = [_cost_of(charge, charge.model or model, server) for charge in charges]
    known = [cost.dollars for cost in costs if cost.dollars is not None]
    return Cost(sum(known), all(cost.is_whole for cost in costs)) if known else Cost(None)


def _cost_of(charge: Charge, name: str, server: str) -> Cost:
    if (listed := _listing_of(name, server)) is None:
        return Cost(None)
    provider, model = listed
    fees = {unit: times for unit, times in charge.fees.items() if times}
    with suppress(Exception):  # The library raises errors of any kind for a usage of odd form.
        usage = _usage_in(charge, provider)
        for unit, times in fees.items():
            setattr(usage, unit, times)
        price = model.calc_price(usage, provider, price_context=charge.context)
        has_the_fees = all(vars(price.model_price).get(f"{unit}_kcount") for unit in fees)
        variants = {pair for each in model.price_variants or () for pair in each.when.items()}
        has_the_tier = all(
            (value in _DISCOUNTS) or ((key, value) in variants and model in provider.models)
            for key, value in charge.context.items()
        )
        return Cost(float(price.total_price), has_the_fees and has_the_tier)
    return Cost(None)


def _usage_in(charge: Charge, provider: Provider) -> Usage:
    """Read the usage as its provider gives it, or else as the maker of its API does."""
    maker, api = charge.api
    for flavor in (api, "default") if api != "default" else (maker, api):
        with suppress(ValueError):
            return provider.extract_usage(charge.response, api_flavor=flavor)[1]
    made_it = price_list().find_provider(None, maker, None)
    return made_it.extract_usage(charge.response, api_flavor=api)[1]


@lru_cache(256)
def _listing_of(model: str, server: str) -> tuple[Provider, ModelInfo] | None:
    """Return the model's entry for this server, or else that of the model's maker."""
    for url in (server, None):
        with suppress(LookupError):
            return price_list().find_provider_model(model, None, None, url)
    return None
