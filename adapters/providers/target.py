"""From a model's name in a spec or an option to where it is served, with which key, at what price."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec

from nightforge.environment import Environment, keep_secret
from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.models import Model
from nightforge.money import prices
from nightforge.spec.config import PROVIDERS, Endpoint, Price
from nightforge.spec.document import Spec

DEFAULT_MODELS = {
    "anthropic": "claude-sonnet-4-6",
    "openai": "gpt-5.4-mini",
    "azure": "gpt-5.4-mini",
    "local": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
}
AZURE_API_VERSION = "2024-10-21"


@dataclass(frozen=True)
class Target:
    """Holds the key's name and never the key, so it can be stored and sent to workers."""

    provider: str
    name: str
    base_url: str | None = None
    key_name: str | None = None
    price: Price | None = None
    api_version: str | None = None

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}"

    @cached_property
    def tariff(self) -> prices.Tariff | None:
        if self.price or self.provider == "local":
            return prices.flat(self.price or Price(input=0, output=0))
        return prices.listed(self.provider, self.name, self.base_url)

    @property
    def identity(self) -> str:
        return f"{self}@{self.base_url or ''}"

    @property
    def service(self) -> str:
        """Equal for models that share a rate limit."""
        return f"{self.provider} {self.base_url}"

    @property
    def limit_name(self) -> str:
        """OpenAI's reasoning models refuse `max_tokens`, and some compatible servers ignore its newer name."""
        own = self.provider == "azure" or not self.base_url or re.match(r"gpt-(?!oss)|o\d|chatgpt|ft:", self.name)
        return "max_completion_tokens" if own else "max_tokens"

    def check(self, environment: Environment) -> None:
        """Refuse a model that cannot be called. A server of one's own may need no key."""
        if self.provider == "local" and not (find_spec("torch") and find_spec("transformers")):
            raise BadInput(f'{self} needs the extra `local`. In a clone of Nightforge, run: pip install ".[local]"')
        optional = self.provider == "openai" and self.base_url and self.key_name == "OPENAI_API_KEY"
        if self.key_name and not optional and not environment.get(self.key_name):
            raise BadInput(
                f"No key for {self.provider}. Set {self.key_name} in the environment or in .env, "
                "or try a local model: nightforge demo"
            )

    def open(self, environment: Environment, timeout: float) -> Model:
        """Imports only this provider's library."""
        key = environment.get(self.key_name) if self.key_name else None
        keep_secret(key)
        if self.provider == "anthropic":
            from nightforge.adapters.providers.anthropic_sdk import AnthropicModel

            return AnthropicModel(self, key, timeout)
        if self.provider in ("openai", "azure"):
            from nightforge.adapters.providers.openai_sdk import OpenAIModel

            return OpenAIModel(self, key, timeout)
        from nightforge.adapters.local import LocalModel

        return LocalModel(self.name)


def resolve(spec: Spec, environment: Environment, written: str | None = None) -> Target:
    """The model that a name stands for beside this spec; without a name, the agent's own."""
    usual = PROVIDERS.get(spec.config.framework) or _guess_provider(spec, environment)
    own_provider, own_name = _split(spec.model or DEFAULT_MODELS[usual], usual)
    provider, name = _split(written, own_provider) if written else (own_provider, own_name)
    if not name:
        raise BadInput(f"{shown(spec.path)}: the model {written or spec.model!r} has no name after the colon.")
    config = spec.config
    endpoint = config.models.get(f"{provider}:{name}") or config.models.get(name) or Endpoint()
    is_own = (provider, name) == (own_provider, own_name)
    price = endpoint.price or (config.price if is_own else None)
    if provider == "local":
        folder = spec.path.parent / name
        return Target(provider, str(folder.resolve()) if folder.is_dir() else name, price=price)
    if provider == "azure":
        address = config.azure_endpoint or environment.get("AZURE_OPENAI_ENDPOINT")
        if not address:
            raise BadInput(f"{shown(spec.path)}: Azure OpenAI needs azure_endpoint. Add it to the front matter.")
        key_name = endpoint.api_key_env or config.api_key_env or "AZURE_OPENAI_API_KEY"
        return Target(provider, name, address, key_name, price, config.azure_api_version or AZURE_API_VERSION)
    if not endpoint.base_url and not endpoint.api_key_env and (is_own or name == written):
        endpoint = config
    if endpoint.base_url:  # the provider's key goes to a spec's own address only when the spec asks for it
        return Target(provider, name, endpoint.base_url, endpoint.api_key_env, price)
    prefix = provider.upper()
    return Target(
        provider, name, environment.get(f"{prefix}_BASE_URL"), endpoint.api_key_env or f"{prefix}_API_KEY", price
    )


def keyed_provider(environment: Environment) -> str | None:
    """The first hosted provider whose key is set."""
    return next((name for name in ("anthropic", "openai") if environment.get(f"{name.upper()}_API_KEY")), None)


def _guess_provider(spec: Spec, environment: Environment) -> str:
    """For a framework that works with any: by the model's name or, without one, by the key that is set."""
    if spec.model:
        return "anthropic" if spec.model.startswith("claude") else "openai"
    return keyed_provider(environment) or "anthropic"


def _split(written: str, default: str) -> tuple[str, str]:
    """`llama3:8b` is a bare name: only a known provider counts as a prefix."""
    prefix, colon, rest = written.partition(":")
    return (prefix.lower(), rest.strip()) if colon and prefix.lower() in DEFAULT_MODELS else (default, written)
