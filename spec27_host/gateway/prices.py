"""What a call to a model cost, by the price list in `genai-prices`. Nothing is fetched."""

import time
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

import genai_prices
from genai_prices.types import PriceCalculation, TieredPrices

from spec27_host.formats.codec import Tokens

_MILLION = 10**6


class _Price(NamedTuple):
    provider: str
    rates: tuple[float, ...] | None
    """The price of a call, then of an uncached, an output, a cache-read and a cache-write token.

    None if the price depends on the size of the call.
    """


def cost_of(model: str, url: str, tokens: Tokens) -> float | None:
    """Return a call's cost in US dollars, or None if the model has no known price."""
    # Some prices depend on the time of day, so the current minute is part of the cache's key.
    price = _price_of(model, urlsplit(url).netloc, int(time.time() // 60))
    uncached = tokens.input - tokens.cache_read - tokens.cache_write
    if price is None or uncached < 0:
        return None
    if price.rates is not None:
        amounts = (1, uncached, tokens.output, tokens.cache_read, tokens.cache_write)
        return sum(rate * amount for rate, amount in zip(price.rates, amounts, strict=True))
    with suppress(LookupError, ValueError):
        return float(_calculate(model, tokens, provider_id=price.provider).total_price)
    return None


@lru_cache(256)
def _price_of(model: str, server: str, minute: int) -> _Price | None:
    """Return the model's price at this server, or else the price that the model's maker asks.

    The library takes as long to price a call as the gateway takes to forward it, so the rates of a
    flat price are worked out once.
    """
    for url in (f"https://{server}", None):
        with suppress(LookupError, ValueError):
            empty = _calculate(model, Tokens(0, 0), provider_api_url=url)
            provider = empty.provider.id
            if any(isinstance(part, TieredPrices) for part in vars(empty.model_price).values()):
                return _Price(provider, None)
            samples = (
                Tokens(input=_MILLION, output=0),
                Tokens(input=0, output=_MILLION),
                Tokens(input=_MILLION, output=0, cache_read=_MILLION),
                Tokens(input=_MILLION, output=0, cache_write=_MILLION),
            )
            totals = [_calculate(model, each, provider_id=provider).total_price for each in samples]
            rates = [float(total - empty.total_price) / _MILLION for total in totals]
            return _Price(provider, (float(empty.total_price), *rates))
    return None


def _calculate(
    model: str, tokens: Tokens, provider_id: str | None = None, provider_api_url: str | None = None
) -> PriceCalculation:
    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )
    if provider_id is not None:
        return genai_prices.calc_price(usage, model, provider_id=provider_id)
    return genai_prices.calc_price(usage, model, provider_api_url=provider_api_url)
