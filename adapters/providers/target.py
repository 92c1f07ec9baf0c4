"""From a model's name in a spec or an option to where it is served, with which key, at what price."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from typing import Any

from nightforge.adapters.providers import catalog
from nightforge.adapters.providers.catalog import CATALOG, Provider
from nightforge.environment import Environment, keep_secret
from nightforge.errors import BadInput
from nightforge.files import digest, shown
from nightforge.models import Model, Request
from nightforge.money import prices
from nightforge.spec.config import PROVIDERS, Endpoint, ModelEntry, ModelOptions, Price
from nightforge.spec.document import Spec

DEFAULT_MODELS = {name: provider.default_model for name, provider in CATALOG.items()}


@dataclass(frozen=True)
class Target:
    """A model and how to call it. Holds the key's name and never the key, so it can be stored and sent to workers."""

    provider: str
    name: str
    base_url: str | None = None
    key_name: str | None = None
    price: Price | None = None
    api_version: str | None = None
    region: str | None = None
    openai_api: str | None = None
    """`chat` or `responses`. None is Chat Completions until the server refuses that."""
    options: ModelOptions = field(default=ModelOptions(), hash=False)
    max_tokens: int | None = None
    """The limit that the owner set for a judge or proposer."""
    refuses_max_tokens: bool = False

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}"

    @cached_property
    def tariff(self) -> prices.Tariff | None:
        if self.price or self.provider == "local":
            return prices.FlatTariff(self.price or Price(input=0, output=0))
        premium = self._about.regional_premium if self.region != "global" else 1.0
        return prices.listed(self._about.price_list, self.name, self.base_url, premium)

    @property
    def _about(self) -> Provider:
        """A coding CLI may use a provider that Nightforge only prices."""
        return CATALOG.get(self.provider) or Provider(None, self.name, self.provider)

    @property
    def sdk(self) -> str | None:
        return self._about.sdk

    @property
    def identity(self) -> str:
        """Equal for targets that answer alike."""
        tuning = f"#{digest(self.options.given, self.max_tokens)}" if self.options.given or self.max_tokens else ""
        return f"{self}@{self.base_url or ''}{tuning}"

    @property
    def service(self) -> str:
        """Equal for models that share a rate limit."""
        return f"{self.provider} {self.base_url}"

    @property
    def thinks(self) -> bool:
        """Whether its options or its name say that it thinks before it answers."""
        asked = self.options.asks_for_thinking
        return bool(catalog.THINKS_BY_DEFAULT.search(self.name)) if asked is None else asked

    @property
    def sees(self) -> bool:
        """Whether it may be sent images and PDFs."""
        return self.sdk != "local" and not catalog.TEXT_ONLY.search(self.name)

    def reply_schema(self, request: Request) -> Mapping[str, Any] | None:
        """The JSON schema that the reply has to follow: the request's, or else the spec's."""
        form = request.response_format or self.options.response_format or {}
        return request.schema or form.get("json_schema", {}).get("schema")

    @property
    def limit_name(self) -> str:
        """OpenAI's reasoning models refuse `max_tokens`, and some compatible servers ignore its newer name."""
        own = self.provider == "azure" or not self.base_url or catalog.OPENAI_MODEL.match(self.name)
        return "max_completion_tokens" if own or self.refuses_max_tokens else "max_tokens"

    @property
    def azure_version(self) -> str:
        usual = catalog.AZURE_RESPONSES_VERSION if self.openai_api == "responses" else catalog.AZURE_API_VERSION
        return self.api_version or usual

    @property
    def finds_credentials(self) -> bool:
        """Whether a cloud's SDK may look for credentials when no key is set. Never for a spec's own address."""
        about = self._about
        return bool(about.region_names) and self.key_name == about.key_name

    def check(self, environment: Environment) -> None:
        """Refuse a model that cannot be called. A server of one's own may need no key."""
        about = self._about
        if not all(map(find_spec, about.modules)):
            extra = self.provider
            raise BadInput(f'{self} needs the extra `{extra}`. In a clone of Nightforge, run: pip install ".[{extra}]"')
        for name in (*(() if self.region else about.region_names[:1]), *about.variables):
            if not environment.get(name):
                raise BadInput(f"{self} needs {name}. Set it in the environment or in .env.")
        optional = self.provider == "openai" and self.base_url and self.key_name == "OPENAI_API_KEY"
        if self.key_name and not optional and not self.finds_credentials and not environment.get(self.key_name):
            raise BadInput(
                f"No key for {self.provider}. Set {self.key_name} in the environment or in .env, "
                "or try a local model: nightforge demo"
            )
        if self.sdk != "openai" and (self.options.response_format or {}).get("type") == "json_object":
            raise BadInput(f"{self} takes a response_format only with a schema. Give it the type json_schema.")
        if self.sdk == "local" and (unsent := self.options.given.keys() - {"response_format"}):
            raise BadInput(f"{self} takes no {min(unsent)}. Remove that setting.")

    def open(self, environment: Environment, timeout: float) -> Model:
        """Imports only this provider's library."""
        key = environment.get(self.key_name) if self.key_name else None
        keep_secret(key)
        if self.sdk == "anthropic":
            from nightforge.adapters.providers.anthropic_sdk import AnthropicModel

            return AnthropicModel(self, key, environment, timeout)
        if self.sdk == "openai":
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
    endpoint: Endpoint = model_entry(spec, provider, name)
    is_own, about = (provider, name) == (own_provider, own_name), CATALOG[provider]
    price = endpoint.price or (config.price if is_own else None)
    if provider == "local":
        folder = spec.path.parent / name
        return Target(provider, str(folder.resolve()) if folder.is_dir() else name, price=price)
    api = endpoint.openai_api or (config.openai_api if is_own else None)
    if provider == "azure":
        address = config.azure_endpoint or environment.get(about.url_name)
        if not address:
            raise BadInput(f"{shown(spec.path)}: Azure OpenAI needs azure_endpoint. Add it to the front matter.")
        key_name = endpoint.api_key_env or config.api_key_env or about.key_name
        return Target(provider, name, address, key_name, price, config.azure_api_version, openai_api=api)
    if not endpoint.base_url and not endpoint.api_key_env and (is_own or name == written):
        endpoint = config
    # The provider's key goes to a spec's own address only when the spec asks for it.
    key_name = endpoint.api_key_env or (None if endpoint.base_url else about.key_name)
    region = next(filter(None, map(environment.get, about.region_names)), None)
    address = endpoint.base_url or environment.get(about.url_name)
    return Target(provider, name, address, key_name, price, region=region, openai_api=api)


def model_entry(spec: Spec, provider: str, name: str) -> ModelEntry:
    """What the spec's `models` says of a model."""
    return spec.config.models.get(f"{provider}:{name}") or spec.config.models.get(name) or ModelEntry()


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
