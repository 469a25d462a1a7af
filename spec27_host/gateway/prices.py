"""What a call to a model cost, by the price list in `genai-prices`. Nothing is fetched."""

from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

import genai_prices

from spec27_host.gateway.formats.format import Tokens


def cost_of(model: str, url: str, tokens: Tokens) -> float | None:
    """In US dollars. None if the model has no known price."""
    if (provider := _provider_of(model, urlsplit(url).netloc)) is None:
        return None
    with suppress(LookupError, ValueError):  # A server's counts may contradict each other.
        usage = genai_prices.Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cache_read_tokens=tokens.cache_read,
            cache_write_tokens=tokens.cache_write,
        )
        return float(genai_prices.calc_price(usage, model, provider_id=provider).total_price)
    return None


@lru_cache(256)
def _provider_of(model: str, server: str) -> str | None:
    """The one at this server if it has the model, and otherwise the model's maker."""
    for url in (f"https://{server}", None):
        with suppress(LookupError):
            return genai_prices.calc_price(
                genai_prices.Usage(), model, provider_api_url=url
            ).provider.id
    return None
