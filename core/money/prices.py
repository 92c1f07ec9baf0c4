"""What a call costs, and the most that it could cost."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, Protocol

from nightforge.models import Request, Usage
from nightforge.money.vision import most_tokens
from nightforge.spec.config import Price

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

TOKENS_PER_MESSAGE = 32
TOKENS_PER_SCHEMA = 1024
"""Room for what a provider wraps around each message, and for the instructions that it adds for a schema or tools."""
CACHE_WRITE_PREMIUM = 1.25
"""What Anthropic and OpenAI charge for writing to the prompt cache, as a multiple of the input price."""


class Tariff(Protocol):
    """One model's prices, in US dollars."""

    def __call__(self, usage: Usage) -> float:
        """The cost of this usage now."""

    def worst(self, usage: Usage) -> float:
        """Its cost at the dearest hour, in the dearest service tier."""


@dataclass(frozen=True)
class FlatTariff:
    """The price that the owner gave."""

    price: Price

    def __call__(self, usage: Usage) -> float:
        price, read, written = self.price, usage.cache_read_tokens, usage.cache_write_tokens
        return (
            max(0, usage.input_tokens - read - written) * price.input
            + read * (price.input if price.cache_read is None else price.cache_read)
            + written * (CACHE_WRITE_PREMIUM * price.input if price.cache_write is None else price.cache_write)
            + usage.output_tokens * price.output
        ) / 1e6

    def worst(self, usage: Usage) -> float:
        return max(self(usage), self(replace(usage, cache_write_tokens=0)))


class ListedTariff:
    """A model's entry in genai-prices' offline list, which may depend on the hour and on the service tier."""

    def __init__(self, provider: Provider, model: ModelInfo, premium: float) -> None:
        self._provider, self._model, self._premium = provider, model, premium
        self.provider_id, self.context_window = provider.id, model.context_window
        self._cost, self._rates = lru_cache(4096)(self._calculate), lru_cache(2)(self._distinct_rates)

    def __call__(self, usage: Usage) -> float:
        return self._cost(usage, datetime.now(UTC).replace(second=0, microsecond=0), usage.service_tier)

    def worst(self, usage: Usage) -> float:
        return max(self._cost(usage, moment, tier) for moment, tier in self._rates(datetime.now(UTC).date()))

    def has_tier(self, tier: str) -> bool:
        return any(variant.when == _price_context(tier) for variant in self._model.price_variants or ())

    def _distinct_rates(self, day: date) -> list[tuple[datetime, str | None]]:
        """A moment and a tier for each price that a call can meet on this day or the next."""
        moments = (datetime.combine(day, time(), UTC) + timedelta(minutes=30 * n) for n in range(96))
        distinct = {id(self._model.get_prices(moment)): moment for moment in moments}.values()
        tiers: set[Any] = {None, *(variant.when.get("service_tier") for variant in self._model.price_variants or ())}
        return [(moment, tier) for moment in distinct for tier in tiers]

    def _calculate(self, usage: Usage, moment: datetime, tier: str | None) -> float:
        import genai_prices

        price = self._model.calc_price(
            genai_prices.Usage(**usage.billed),
            self._provider,
            genai_request_timestamp=moment,
            price_context=_price_context(tier) if tier else None,
        )
        return self._premium * float(price.total_price)


def _price_context(tier: str) -> dict[str, str]:
    """The list has batches under a key of their own. As a `service_tier` they would get the full price."""
    return {"processing" if tier == "batch" else "service_tier": tier}


@cache
def listed(provider: str, model: str, base_url: str | None, premium: float = 1.0) -> Tariff | None:
    """The price in genai-prices' offline list: that of the host at `base_url` if it knows one, else the provider's."""
    import genai_prices

    hosts: list[dict[str, Any]] = [*([{"provider_api_url": base_url}] if base_url else []), {"provider_id": provider}]
    for host in hosts:
        with suppress(LookupError):
            found = genai_prices.calc_price(genai_prices.Usage(input_tokens=1000, output_tokens=1000), model, **host)
            if found.total_price > 0:  # an entry without token prices is unknown, not free
                return ListedTariff(found.provider, found.model, premium)
    return None


def worst_case(tariff: Tariff, request: Request, overrun: int = 0, model: str = "") -> float:
    """No tokenizer makes more tokens than bytes, and none costs more than when it is written to the cache.

    `overrun` is the output tokens that the server may add to the request's limit. `model` is the name that says
    how images are counted.
    """
    assert request.max_tokens is not None
    texts = [request.system, *(json.dumps(asdict(tool)) for tool in request.tools)]
    for message in request.messages:
        calls = message.native or [(call.id, call.name, dict(call.arguments)) for call in message.tool_calls]
        texts += [message.text + (json.dumps(calls) if calls else ""), *(c.result for c in message.tool_calls)]
    tokens = sum(len(text.encode()) + TOKENS_PER_MESSAGE for text in texts)
    tokens += sum(most_tokens(model, attachment) for attachment in request.attachments)
    if request.schema or request.tools:
        tokens += len(json.dumps(request.schema)) + TOKENS_PER_SCHEMA
    return tariff.worst(Usage(tokens, request.max_tokens + overrun, cache_write_tokens=tokens))
