"""What the framework adapters share: their packages, their model, and the errors of the SDKs under them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from nightforge.adapters.base import Host
from nightforge.adapters.providers import faults
from nightforge.adapters.providers.target import Target
from nightforge.agent import Task
from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.models import Request
from nightforge.money.prices import worst_case

MAX_TOKENS, THINKING_MAX_TOKENS = 4096, 16_384
"""The limit of each reply where MODEL_CONFIG sets none."""


def served(host: Host, target: Target, providers: tuple[str, ...] = ("anthropic", "openai", "azure")) -> Target:
    """Refuse a model that the framework has no client for."""
    if target.provider not in providers:
        raise BadInput(
            f"{shown(host.spec.path)}: {host.framework} cannot call {target}. "
            "Serve the model behind an OpenAI-compatible address, and name that in base_url."
        )
    return target


def model_call(host: Host, target: Target, task: Task) -> tuple[Target, Request]:
    """The call that a task stands for, with the spec's settings, fitted to what is known of the model."""
    config, target = task.spec.model_config, replace(target, options=task.spec.options)
    usual = (THINKING_MAX_TOKENS if target.thinks else MAX_TOKENS) + target.options.thinking_budget
    return host.quirks.fit(target, Request(task.system, task.messages, config.max_tokens or usual, config.temperature))


def one_call(target: Target, request: Request) -> float | None:
    """The most that a run of a single model call can cost."""
    priced = replace(request, schema=target.reply_schema(request))
    return worst_case(target.tariff, priced, model=target.name) if target.tariff else None


def require_chat(host: Host, target: Target) -> None:
    if target.openai_api == "responses":
        raise BadInput(
            f"{shown(host.spec.path)}: {target} needs the Responses API here, which {host.framework} cannot call. "
            "Choose another model, or the framework openai-sdk."
        )


@contextmanager
def provider_errors(target: Target) -> Iterator[None]:
    """Turn the errors of whichever SDK the framework has loaded into Nightforge's."""
    try:
        yield
    except Exception as error:
        if type(error) is ValueError and error.args and isinstance(body := error.args[0], dict) and "message" in body:
            raise faults.from_reply(target, body, None) from None  # how LangChain reports an error inside a 200
        for sdk in filter(None, map(sys.modules.get, ("anthropic", "openai"))):
            if isinstance(error, sdk.APIStatusError):
                raise faults.from_response(target, error.response) from None
            if isinstance(error, sdk.APIConnectionError):
                while isinstance(error.__cause__, sdk.APIConnectionError):  # LangChain raises its own from the SDK's
                    error = error.__cause__
                raise faults.from_transport(str(target), error) from None
        raise
