"""promptfoo's providers: which model each is, where it is served, and the settings that go with each call."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nightforge.errors import BadInput
from nightforge.files import MEGABYTE, shown
from nightforge.importers.documents import DOCUMENTS, read_document, read_plain
from nightforge.importers.draft import Draft, Entry, keyed, listed
from nightforge.spec.promptfoo_templates import FILE, is_code, is_template, map_texts, named_file

COMPATIBLE = {
    "cerebras": ("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    "deepseek": ("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    "fireworks": ("https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY"),
    "github": ("https://models.github.ai/inference", "GITHUB_TOKEN"),
    "google": ("https://generativelanguage.googleapis.com/v1beta/openai", "GOOGLE_API_KEY"),
    "groq": ("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "litellm": ("http://localhost:4000", "LITELLM_API_KEY"),
    "mistral": ("https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    "ollama": ("http://localhost:11434/v1", None),
    "openrouter": ("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "perplexity": ("https://api.perplexity.ai", "PERPLEXITY_API_KEY"),
    "togetherai": ("https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    "xai": ("https://api.x.ai/v1", "XAI_API_KEY"),
}
"""The services that are called through their OpenAI-compatible address, with the variable that holds their key."""
_MODEL = re.compile(r"([a-z]+):(?:(chat|responses|messages|completion|converse):)?(.+)")
_NO_MODEL = re.compile(
    r"(assistant|agents|embeddings?|image|realtime|moderation|video|chatkit|kb)(:|$)|codex-|claude-(agent|code)"
)
_REASONS = re.compile(r"(^|/)(o\d|gpt-[5-9])")
_THINKS = re.compile(r"claude-[a-z]+-[5-9](?!\d)")
_ENV = re.compile(r"\{\{\s*env\.(\w+)\s*(?:(?:\|\s*default\(|or )\s*['\"]([^'\"]*)['\"][^})]*\)?\s*)?\}\}")
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "num_predict")
_OPTIONS = ("temperature", "reasoning_effort", "thinking", "response_format")
_IN_BODY = str.split(
    "top_p top_k seed stop stop_sequences presence_penalty frequency_penalty logit_bias tools tool_choice "
    "parallel_tool_calls verbosity instructions user metadata"
)
_ABOUT_CALLING = str.split(
    "apiKey apiKeyEnvar apiKeyRequired apiBaseUrl apiHost apiVersion maxRetries cost omitDefaults showThinking "
    "keep_alive timeout maxConcurrency"
)
MODEL_SETTINGS = (*_LIMITS, *_OPTIONS, *_IN_BODY)
_HTTP = {"url", "method", "headers", "body", "queryParams", "transformResponse", "responseParser", "maxRetries"}


@dataclass(frozen=True)
class ConfigProvider:
    """One entry of `providers`, with its files read and its `{{env.NAME}}` filled in, except in keys and addresses."""

    id: str
    label: str = ""
    config: Entry = field(default_factory=dict)
    transform: str | None = None
    prompts: list[str] | None = None
    name: str = ""
    """Its label or its id as written, with its number where another has the same."""

    @property
    def kind(self) -> str | None:
        """`code`, `exec`, `http` or `echo` for a provider that is the project's own, and None for any other."""
        if self.id.startswith("exec:") or self.id == "echo":
            return self.id.partition(":")[0]
        if re.match(r"https?($|:)", self.id):
            return None if self.config.keys() & {"request", "transformRequest"} else "http"
        return "code" if is_code(self.id.removeprefix("python:")) else None

    @property
    def model(self) -> str | None:
        """As Nightforge names it. None for anything but a chat model that Nightforge can call."""
        if self.kind or is_template(self.id) or not (said := _MODEL.fullmatch(self.id)) or _NO_MODEL.match(said[3]):
            return None
        service, name = said[1].replace("azureopenai", "azure"), said[3]
        if service in ("bedrock", "vertex"):
            return f"{service}:{name}" if "claude" in name else None
        if service in ("openai", "anthropic", "azure"):
            return f"{service}:{name}"
        return f"openai:{name}" if service in COMPATIBLE else None

    def endpoint(self, env: Mapping[str, str]) -> Entry:
        """Its entry in `models`: empty for a model at its provider's usual address. A key itself is never copied."""
        service, config = self.id.partition(":")[0], self.config
        address, key_name = COMPATIBLE.get(service, (None, None))
        if service == "ollama" and (host := config.get("apiBaseUrl") or env.get("OLLAMA_BASE_URL")):
            address = f"{host.rstrip('/').removesuffix('/v1')}/v1"
        elif host := config.get("apiHost"):
            address = f"https://{host.removeprefix('https://')}{'/v1' * (service == 'openai')}"
        else:
            address = config.get("apiBaseUrl") or address
        if service == "google" and env.get("GEMINI_API_KEY") and not env.get("GOOGLE_API_KEY"):
            key_name = "GEMINI_API_KEY"
        if address and service in ("openai", "anthropic"):
            key_name = f"{service.upper()}_API_KEY"
        named = _ENV.search(str(config.get("apiKey")))
        entry = {
            "base_url": None if not address or is_template(address) else address,
            "api_key_env": config.get("apiKeyEnvar") or (named[1] if named else key_name),
            "openai_api": "responses" if ":responses:" in self.id else None,
            "price": {"input": 0, "output": 0} if service == "ollama" else None,
        }
        return {name: value for name, value in entry.items() if value}

    def settings(self, draft: Draft, prompt_config: Entry) -> Entry:
        """Its [MODEL_CONFIG], with the values that promptfoo sends when the config gives none."""
        if self.kind:
            for name in sorted(self.config.keys() - _HTTP) if self.kind == "http" else ():
                draft.leave_out(f"`{name}` of the provider {self.name}")
            return {}
        config, service = self.config | prompt_config, self.id.partition(":")[0]
        config |= config.pop("generationConfig", {})
        if isinstance(reasoning := config.get("reasoning"), dict) and "effort" in reasoning:
            config["reasoning_effort"] = config.pop("reasoning")["effort"]
        if (form := config.pop("format", None) or config.pop("responseMimeType", None)) is not None:
            schema = {"type": "json_schema", "json_schema": {"schema": form}}
            config["response_format"] = schema if isinstance(form, dict) else {"type": "json_object"}
        if isinstance(form := config.get("response_format"), dict) and "schema" in form:
            config["response_format"] = {"type": form.get("type"), "json_schema": _without(form, "type")}
        reasons = _REASONS.search((self.model or "").partition(":")[2])
        usual: Entry = {"max_tokens": 2048 if _THINKS.search(self.id) else 1024} | (
            {} if service == "anthropic" else {"temperature": 0}
        )
        settings = {} if reasons or config.get("omitDefaults") or service in ("ollama", "google") else usual
        if limits := [config[name] for name in _LIMITS[bool(reasons) :] if name in config]:
            settings["max_tokens"] = limits[0]
        settings |= {name: config[name] for name in _OPTIONS[bool(reasons) :] if name in config}
        if "thinking" in settings and not config.keys() & {*_LIMITS}:
            settings.pop("max_tokens", None)
        body = {name: config[name] for name in _IN_BODY if name in config} | (config.get("passthrough") or {})
        for name in sorted(config.keys() - {*MODEL_SETTINGS, *_ABOUT_CALLING, "passthrough"}):
            draft.leave_out(f"`{name}` of the provider {self.name}")
        if is_template(str(config.get("apiBaseUrl") or config.get("apiHost"))):
            draft.leave_out(f"the address of {self.name}, whose variable is not set: give `base_url` in AGENT.md")
        if "apiKey" in config and not _ENV.search(str(config["apiKey"])):
            draft.note(f"The apiKey of {self.name} is not copied. Set it in the environment or in .env.")
        return settings | ({"extra_body": body} if body else {})


def read_providers(config: Entry, file: Path, env: Mapping[str, str]) -> list[ConfigProvider]:
    top = keyed(config)
    providers = list(providers_in(top.get("providers") or top.get("targets"), file, env))
    times = Counter(one.name for one in providers)
    return [
        replace(one, name=one.name + f" #{number}" * (times[one.name] > 1)) for number, one in enumerate(providers, 1)
    ]


def providers_in(
    written: Any, file: Path, env: Mapping[str, str], may_include: bool = True
) -> Iterator[ConfigProvider]:
    def filled(text: str) -> str:
        return _ENV.sub(lambda found: env.get(found[1]) or found[2] or found[0], text)

    def loaded(text: str) -> Any:
        if not text.startswith(FILE) or is_code(text):
            return filled(text)
        path = named_file(text, file.parent)[0]
        return read_document(path) if path.suffix.lower() in DOCUMENTS else read_plain(path, MEGABYTE)

    for entry in listed(written):
        if isinstance(entry, dict) and len(entry) == 1 and isinstance(inner := next(iter(entry.values())), dict):
            entry = {"label": inner.get("id"), **inner, "id": next(iter(entry))}
        entry = keyed(entry) if isinstance(entry, dict) else {"id": entry}
        if not isinstance(name := entry.get("id"), str) or not isinstance(config := entry.get("config", {}), dict):
            raise BadInput(f"{shown(file)}: a provider needs an `id`, and keys and values as its `config`. Mend it.")
        path = named_file(name, file.parent)[0] if name.startswith(FILE) else Path()
        if may_include and path.suffix.lower() in DOCUMENTS:
            yield from providers_in(read_document(path), file, env, may_include=False)
            continue
        config = {key: value if key == "apiKey" else map_texts(value, loaded) for key, value in config.items()}
        config = {key: value for key, value in config.items() if value is not None}
        label = str(entry.get("label", ""))
        yield ConfigProvider(filled(name), label, config, entry.get("transform"), entry.get("prompts"), label or name)


def _without(entry: Entry, name: str) -> Entry:
    return {key: value for key, value in entry.items() if key != name}
