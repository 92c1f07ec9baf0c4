"""What a call costs, and the most that it could cost."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache, partial
from typing import Any

from nightforge.models import Request, Usage
from nightforge.spec.config import Price

Tariff = Callable[[Usage], float]
"""US dollars for some usage."""
TOKENS_PER_MESSAGE = 32
TOKENS_PER_SCHEMA = 1024
"""Room for what a provider wraps around each message, and for the instructions that it adds for a schema or tools."""


def flat(price: Price) -> Tariff:
    return lambda usage: (usage.input_tokens * price.input + usage.output_tokens * price.output) / 1e6


def listed(provider: str, model: str, base_url: str | None) -> Tariff | None:
    """The price in genai-prices' offline list: that of the host at `base_url` if it knows one, else the provider's."""
    import genai_prices

    def price(host: dict[str, Any], usage: Usage) -> float:
        return float(genai_prices.calc_price(genai_prices.Usage(**asdict(usage)), model, **host).total_price)

    for host in [*([{"provider_api_url": base_url}] if base_url else []), {"provider_id": provider}]:
        with suppress(LookupError):
            if price(host, Usage(1000, 1000)) > 0:  # an entry without token prices is unknown, not free
                return lru_cache(4096)(partial(price, host))
    return None


def worst_case(tariff: Tariff, request: Request) -> float:
    """No tokenizer makes more tokens than bytes, and none costs more than when it is written to the cache."""
    assert request.max_tokens is not None
    texts = [request.system, *(json.dumps(asdict(tool)) for tool in request.tools)]
    for message in request.messages:
        texts += [
            json.dumps(message.native) if message.native else message.text,
            *(c.result for c in message.tool_calls),
        ]
    tokens = sum(len(text.encode()) + TOKENS_PER_MESSAGE for text in texts)
    if request.schema or request.tools:
        tokens += len(json.dumps(request.schema)) + TOKENS_PER_SCHEMA
    return tariff(Usage(tokens, request.max_tokens, cache_write_tokens=tokens))
