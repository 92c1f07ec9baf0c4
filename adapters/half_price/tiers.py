"""Which cheaper tier a model has."""

from typing import Literal, get_args

from nightforge.adapters.providers.target import Target
from nightforge.money.prices import ListedTariff

Tier = Literal["flex", "batch"]
PROVIDERS = ("openai", "anthropic")


def cheaper_tiers(target: Target) -> list[Tier]:
    """The tiers that the price list gives this model at OpenAI or Anthropic, the quickest first."""
    tariff = target.tariff
    if target.provider in PROVIDERS and isinstance(tariff, ListedTariff) and tariff.provider_id == target.provider:
        return [tier for tier in get_args(Tier) if tariff.has_tier(tier)]
    return []


def why_full_price(target: Target) -> str:
    if target.provider not in PROVIDERS:
        return "only models at OpenAI and Anthropic have a cheaper tier here"
    if target.price:
        return "its `price` in the front matter has no cheaper tier"
    return "the price list has no flex or batch price for it at its address"
